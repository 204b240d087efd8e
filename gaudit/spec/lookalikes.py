"""`x: [3, 4]` is two values, and is often meant as a shape."""

from collections.abc import Mapping

from gaudit.records.findings import Finding
from gaudit.spec.nodes import Node

_MOST_AXES = 4


def notes_on_shapes(given: Mapping[str, Node]) -> tuple[Finding, ...]:
    """Someone who states a result, or writes any input in another way, has chosen the values."""
    inputs = given["inputs"].value if "inputs" in given else {}
    if "expect" in given or "upstream" in given or not all(map(_looks_like_a_shape, inputs.values())):
        return ()
    return tuple(_note(name, node) for name, node in inputs.items())


def _looks_like_a_shape(node: Node) -> bool:
    if not (node.document and isinstance(node.value, list) and 0 < len(node.value) <= _MOST_AXES):
        return False
    return all(type(item.value) is int and item.value > 0 for item in node.value)


def _note(name: str, node: Node) -> Finding:
    sizes = node.plain()
    count = "one value" if len(sizes) == 1 else f"{len(sizes)} values"
    hint = f"for a tensor of that shape, write {name}: {{shape: {sizes}}}\nto keep the values, write {{value: {sizes}}}"
    return Finding(
        "not-a-shape", "note", f"{name} is {count}, {sizes}, and not a shape", name, None, node.location, hint
    )
