"""A graph that is written as a list of `nodes`, as in ONNX. It is refused, with the spec that says the same."""

from collections.abc import Iterator, Mapping
from typing import Any

from gaudit.spec.nodes import Node

_FUNCTION = ("op", "op_type", "type", "function", "fn")
_OPERANDS = ("inputs", "input", "in", "args")
_RESULTS = ("outputs", "output", "out", "name", "id")
_SETTINGS = ("attrs", "attributes", "kwargs", "params")
_MOST_LINES = 12
_ANY_GRAPH = ("h = matmul(x, w)", "y = relu(h)")


def lists_nodes(case: Mapping[str, Node]) -> bool:
    """Pipelines have `inputs` and `nodes` too, but their inputs are not tensors and their nodes have no `op`."""
    if not ("inputs" in case and "nodes" in case and isinstance(case["nodes"].value, list)):
        return False
    parts = [*_mappings(case["inputs"]), *_mappings(case["nodes"])]
    return any(key in part for part in parts for key in ("op", "op_type", "shape"))


def refuse_a_list_of_nodes(case: Node) -> None:
    if not (isinstance(case.value, dict) and "nodes" in case.value and isinstance(case.value["nodes"].value, list)):
        return
    given = case.plain()
    lines = ["the same as a spec:", *_inputs(given.get("inputs")), "graph: |", *(f"  {line}" for line in _graph(given))]
    raise case.key("nodes").error("a spec has a 'graph' of expressions, and no list of 'nodes'", "\n  ".join(lines))


def _mappings(node: Node) -> list[dict[str, Node]]:
    items = node.value.values() if isinstance(node.value, dict) else node.value if isinstance(node.value, list) else ()
    return [item.value for item in items if isinstance(item.value, dict)]


def _inputs(inputs: Any) -> Iterator[str]:
    """Inputs that are a mapping already can stay as they are."""
    if not isinstance(inputs, list):
        return
    yield "inputs:"
    for each in inputs[:_MOST_LINES]:
        keys = dict(each) if isinstance(each, dict) else {"name": each, "shape": [2, 3]}
        name = keys.pop("name", "x")
        yield f"  {name}: {{{', '.join(f'{key}: {value}' for key, value in keys.items())}}}"


def _graph(given: Mapping[str, Any]) -> list[str]:
    nodes = given["nodes"]
    if not nodes or not all(isinstance(node, dict) and _first(node, _FUNCTION) for node in nodes):
        return list(_ANY_GRAPH)
    lines = [_line(node) for node in nodes[:_MOST_LINES]]
    if len(nodes) > _MOST_LINES:
        return [*lines, "..."]
    outputs = _names(given.get("outputs"))
    return lines if outputs in ([], _names(_first(nodes[-1], _RESULTS))) else [*lines, ", ".join(outputs)]


def _line(node: Mapping[str, Any]) -> str:
    settings = {key: value for key, value in node.items() if key not in (*_FUNCTION, *_OPERANDS, *_RESULTS, *_SETTINGS)}
    for key in (*_SETTINGS, "args"):
        settings |= node[key] if isinstance(node.get(key), dict) else {}
    arguments = [*_names(_first(node, _OPERANDS)), *(f"{key}={value!r}" for key, value in settings.items())]
    call = f"{str(_first(node, _FUNCTION)).lower()}({', '.join(arguments)})"
    results = _names(_first(node, _RESULTS))
    return f"{', '.join(results)} = {call}" if results else call


def _first(node: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    return next((node[key] for key in keys if node.get(key) and not isinstance(node[key], dict)), None)


def _names(value: Any) -> list[str]:
    items = value if isinstance(value, list) else [] if value is None else [value]
    return [str(item.get("name") if isinstance(item, dict) else item) for item in items]
