"""Inputs that are valid and often not what was meant: `x: [3, 4]` for a shape, and a `range` without its end."""

import re
from collections.abc import Mapping

from gaudit.records.case import Case
from gaudit.records.errors import Refusal, SubjectError
from gaudit.records.findings import Finding
from gaudit.spec.nodes import Node

_MOST_AXES = 4
_OUT_OF_RANGE = re.compile(r"(\d+) (?:is )?out of (?:range|bounds)")


def notes_on_shapes(given: Mapping[str, Node]) -> tuple[Finding, ...]:
    """Someone who states a result, or writes any input in another way, has chosen the values."""
    inputs = given["inputs"].value if "inputs" in given else {}
    if "expect" in given or "upstream" in given or not all(map(_looks_like_a_shape, inputs.values())):
        return ()
    return tuple(_note(name, node) for name, node in inputs.items())


def _looks_like_a_shape(node: Node) -> bool:
    if not (node.document and isinstance(node.value, list) and 0 < len(node.value) <= _MOST_AXES):
        return False
    sizes = [item.value for item in node.value]
    counts_up = sizes == list(range(1, len(sizes) + 1))  # As in [1, 2, 3], which are everybody's first values.
    return not counts_up and all(type(size) is int and size > 0 for size in sizes)


def _note(name: str, node: Node) -> Finding:
    sizes = node.plain()
    message = f"{name} is {'one value' if len(sizes) == 1 else f'{len(sizes)} values'}, {sizes}, and not a shape"
    remedy = f"write {{shape: {sizes}}} for the shape, or {{value: {sizes}}} to keep the values"
    return Finding("not-a-shape", "note", f"{message}: {remedy}", name, location=node.location)


def with_hint_on_range(finding: Finding, case: Case) -> Finding:
    """Where the index that was refused is the end of an input's range, say that the end is included."""
    if finding.code not in (Refusal.code, SubjectError.code) or not (found := _OUT_OF_RANGE.search(finding.message)):
        return finding
    for name, spec in case.inputs.items():
        if spec and spec.range and spec.range[0] < spec.range[1] == float(found[1]):
            hint = f"'range' includes its end: for {name}, write range: [{spec.range[0]:.0f}, {spec.range[1] - 1:.0f}]"
            return finding._replace(hint="\n".join(filter(None, (hint, finding.hint))))
    return finding
