"""Checks of a whole model before any of it runs."""

import graphlib
from collections import defaultdict
from collections.abc import Iterator, Mapping

from gaudit.onnx_import.program import Body, Function, FunctionKey, Node, Opsets
from gaudit.onnx_import.registry import FIRST_OPSET, find
from gaudit.onnx_import.schemas import NEWEST_OPSET, schema_of
from gaudit.records.errors import GauditError

_NODES_LISTED = 3


class UnsupportedOperators(GauditError):
    code = "unsupported-operator"


def validate(main: Function, functions: Mapping[FunctionKey, Function]) -> None:
    """Refuse a model that is malformed, and list all the operators that it would need."""
    unsupported: dict[str, list[str]] = defaultdict(list)
    for path, function in _in_use(main, functions):
        _check_opset(function.opsets)
        _check_names(function.body)
        for name, node in function.body.walk(path):
            if node.key not in functions and (lacking := _lacking(node, function.opsets)):
                unsupported[lacking].append(name)
    if unsupported:
        listed = "; ".join(f"{operator} at {_nodes(names)}" for operator, names in unsupported.items())
        raise UnsupportedOperators(
            f"the model uses operators that gaudit does not support: {listed}",
            hint="'gaudit ops' lists those that it does",
        )


def _in_use(main: Function, functions: Mapping[FunctionKey, Function]) -> Iterator[tuple[str, Function]]:
    """Yield the main graph and each function that it calls, with the path of the first call."""
    calls: dict[FunctionKey | None, set[FunctionKey]] = {None: set()}  # None is the main graph.
    pending: list[tuple[str, FunctionKey | None]] = [("", None)]
    for path, key in pending:
        function = functions[key] if key else main
        yield path, function
        for name, node in function.body.walk(path):
            if node.key in functions:
                calls[key].add(node.key)
                if node.key not in calls:
                    calls[node.key] = set()
                    pending.append((f"{name} > ", node.key))
    try:
        graphlib.TopologicalSorter(calls).prepare()
    except graphlib.CycleError as error:
        _, cycle = error.args
        _, name, _ = cycle[0]
        raise GauditError(f"the model's function '{name}' calls itself") from None


def _check_opset(opsets: Opsets) -> None:
    version = opsets.get("", FIRST_OPSET)
    if not FIRST_OPSET <= version <= NEWEST_OPSET:
        raise GauditError(
            f"the model has opset {version}, and opsets {FIRST_OPSET} to {NEWEST_OPSET} are supported",
            hint="upgrade the onnx package" if version > NEWEST_OPSET else "convert it with onnx.version_converter",
        )


def _check_names(body: Body) -> None:
    if body.captured:
        name = min(body.captured)
        reader = next((str(node) for node in body.nodes if name in node.reads), "an output")
        raise GauditError(f"{reader} needs the value '{name}', which nothing in the model defines")


def _lacking(node: Node, opsets: Opsets) -> str | None:
    """Check a node, and name what it needs that is not supported."""
    opset = opsets.get(node.domain, FIRST_OPSET)
    schema, found = schema_of(node.domain, node.op_type, opset), find(node.domain, node.op_type, opset)
    name = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
    if schema:
        schema.check(node)
    if found:
        unknown = found.unknown(node.attributes)
        return f"{name} with the attribute '{unknown[0]}'" if unknown else None
    return None if schema and schema.has_body else name


def _nodes(names: list[str]) -> str:
    more = f" and {len(names) - _NODES_LISTED} more" if len(names) > _NODES_LISTED else ""
    return f"node{'s' * (len(names) > 1)} {', '.join(map(repr, names[:_NODES_LISTED]))}{more}"
