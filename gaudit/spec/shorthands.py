"""Short ways to state a sweep and its sizes: a list under `dtype`, and `dims` in a case with no model."""

import re
from collections.abc import Iterator, Mapping

from gaudit.records.errors import GauditError, Location
from gaudit.records.options import Options
from gaudit.spec import keys
from gaudit.spec.nodes import Node, quote
from gaudit.spec.sweeps import Point, Sweep


def with_dtypes_swept(given: Mapping[str, Node], sweep: Sweep) -> tuple[dict[str, Node], Sweep]:
    """Turn each list of dtypes into a variable: `dtype` for the case's, and `NAME_dtype` for that of an input."""

    def swept(holder: Mapping[str, Node], variable: str) -> dict[str, Node]:
        nonlocal sweep
        node = holder.get("dtype")
        if node is None or not isinstance(node.value, list):
            return dict(holder)
        if variable in sweep.variables:
            message = f"a list of dtypes is the sweep variable {quote(variable)}, which 'sweep' has too"
            raise node.error(message, "rename that one")
        sweep = sweep.extended(variable, node)
        return {**holder, "dtype": node.beside(variable)}

    changed = swept(given, "dtype")
    if (inputs := given.get("inputs")) and isinstance(inputs.value, dict):
        changed["inputs"] = inputs.holding(
            {
                name: each.holding(swept(each.value, f"{name}_dtype")) if isinstance(each.value, dict) else each
                for name, each in inputs.value.items()
            }
        )
    return changed, sweep


def named_sizes(given: Mapping[str, Node], sweep: Sweep, options: Options) -> dict[str, Node]:
    """Return the sizes that `dims` names, which `--dim` beats. Those of a model are its own affair."""
    if "dims" not in given or "onnx" in given or not isinstance(given["dims"].value, dict):
        return {}
    dims = given["dims"]
    sizes = {name: node for name, node in dims.mapping().items() if keys.is_given(node)}
    for name, node in sizes.items():
        if name in sweep.variables and node.text != name:
            raise dims.key(name).error(f"{quote(name)} names both a size and a sweep variable", "keep one")
    return sizes | {name: sizes[name].beside(size) for name, size in options.dims.items() if name in sizes}


def check_sizes_are_used(given: Mapping[str, Node], sizes: Mapping[str, Node], place: Location | None) -> None:
    words = {word for name, node in given.items() if name != "dims" for word in _words_in(node)}
    if words.isdisjoint(sizes):
        message = "'dims' needs an 'onnx' model, or a shape that names one of its sizes"
        raise GauditError(message, place, f"write a shape as in {{shape: [{', '.join(sizes)}]}}")


def _words_in(node: Node) -> Iterator[str]:
    if isinstance(node.value, str):
        yield from re.findall(r"\w+", node.value)
    elif isinstance(node.value, list | dict):
        for item in node.value.values() if isinstance(node.value, dict) else node.value:
            yield from _words_in(item)


def with_sizes(point: Point, sizes: Mapping[str, Node]) -> Point:
    """A size may itself be a variable of the sweep."""
    return {**point, **{name: point.get(node.text or "", node) for name, node in sizes.items()}} if sizes else point
