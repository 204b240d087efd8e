"""From the nodes of a recorded graph to those of a model."""

from collections.abc import Collection, Sequence

from gaudit.engine import Graph, Origin
from gaudit.onnx_export.lowerings import LOWERINGS
from gaudit.onnx_export.wires import Draft, Port, Step, Wire
from gaudit.records.dtypes import DTYPES
from gaudit.records.errors import GauditError, Refusal

_TYPES = (*DTYPES, "int4", "uint4", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz")


class Unwritable(GauditError):
    code = "unwritable"


def lower(graph: Graph, inputs: Sequence[Port], weights: Sequence[Port], outputs: Sequence[Port]) -> Draft:
    """Return the nodes that compute the outputs. If the graph folds, so does what no input or weight affects.

    The model will be run at other `inputs`, so nothing that was settled while recording may depend on those.
    """
    _refuse_what_was_settled(graph, _dependents(graph, inputs))
    given = [*inputs, *weights]
    for port in (*given, *outputs):
        if port.dtype not in _TYPES:
            raise Unwritable(f"'{port.name}' cannot be written as ONNX: its type is {port.dtype}")
    wanted = [graph.adopt(port.tensor).index for port in outputs]
    varying = sorted(_dependents(graph, given) & graph.ancestors(wanted))
    # Half-precision kernels compute in float32, and so does the whole model between its inputs and its outputs.
    is_double = "float64" in {*(port.dtype for port in (*given, *outputs)), *map(graph.stored.get, varying)}
    draft = Draft("float64" if is_double else "float32", (port.name for port in (*given, *outputs)), shares=graph.folds)
    wires = {port.tensor.index: _entering(draft, port) for port in given if port.tensor.size}

    def wire(index: int) -> Wire:
        return wires.get(index) or draft.constant(graph.values[index][0])

    for index in varying if graph.folds else sorted(graph.ancestors(wanted)):
        primitive, args, params, origin = graph.nodes[index]
        if (
            primitive is None
            or not (recorded := graph.outlines[index]).size
            or (graph.folds and not wires.keys() & args)
        ):
            continue
        draft.scope, draft.origin = _scope(origin), origin
        try:
            if primitive.name not in LOWERINGS:
                raise Refusal(f"the standard has no operator for its step '{primitive.name}'")
            result = LOWERINGS[primitive.name](*map(wire, args), **params)
        except Refusal as error:
            if index not in varying:
                continue
            raise _unwritable(origin, error.message, error.hint) from None
        wires[index] = result.to(recorded.dtype.kind).shaped(recorded.shape[1:])
    for port, index in zip(outputs, wanted, strict=True):
        _leave(wire(index), port)
    draft.prune(port.name for port in outputs)
    return draft


def _dependents(graph: Graph, ports: Sequence[Port]) -> set[int]:
    found = {port.tensor.index for port in ports}
    for index, node in enumerate(graph.nodes):
        if not found.isdisjoint(node.args):
            found.add(index)
    return found


def _refuse_what_was_settled(graph: Graph, varying: Collection[int]) -> None:
    for origin, index in graph.settled:
        if index is None:
            hint = "export the model in evaluation mode, or make the random numbers an input"
            raise _unwritable(origin, "it draws random numbers, and the file would hold a single draw", hint)
        if index in varying:
            names = ", ".join(graph.inputs[each] for each in sorted(graph.ancestors([index]) & graph.inputs.keys())[:3])
            reason = f"its path, shape or setting depends on the values of {names}, so it would hold only at these"
            raise _unwritable(origin, reason, "make that a constant, or select with a mask, which keeps all shapes")


def _unwritable(origin: Origin, reason: str, hint: str | None) -> Unwritable:
    return Unwritable(f"{origin} cannot be written as ONNX: {reason}", origin.location, hint)


def _scope(origin: Origin) -> str:
    name = origin.name or (f"line_{origin.location.line}/{origin.operator}" if origin.location else origin.operator)
    return f"{name}/backward" if origin.backward else name


def _entering(draft: Draft, port: Port) -> Wire:
    draft.scope = port.name
    wire = Wire(draft, port.name, port.tensor.outline.dtype.kind, port.tensor.shape)
    return wire if port.dtype == draft.dtypes[wire.kind] else wire.back()


def _leave(wire: Wire, port: Port) -> None:
    draft = wire.draft
    draft.scope = port.name
    typed = wire if port.dtype == draft.dtypes[wire.kind] else wire.cast(port.dtype)
    draft.steps.append(Step("Identity", (typed.name,), (port.name,), {}, draft.origin))
