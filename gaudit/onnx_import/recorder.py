"""Running a model's nodes on tensors, which records them."""

import zlib
from collections import ChainMap
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from gaudit.engine import Graph, Origin, Tensor
from gaudit.engine.elementwise import to_float
from gaudit.onnx_import.axes import note_strides
from gaudit.onnx_import.branches import Branches
from gaudit.onnx_import.files import blaming
from gaudit.onnx_import.model import Model
from gaudit.onnx_import.numbers import as_kind, wrapped
from gaudit.onnx_import.program import Body, Function, Node, Opsets, Reference
from gaudit.onnx_import.registry import FIRST_OPSET, find
from gaudit.onnx_import.schemas import schema_of
from gaudit.onnx_import.values import Typed, Value, constant
from gaudit.onnx_import.widths import Wide, Widths
from gaudit.records.dtypes import PRECISIONS, Array, round_to
from gaudit.records.errors import GauditError, LimitExceeded, Location, Refusal

MAX_NODES_RUN = 250_000  # With every loop unrolled and every function expanded.
MAX_NESTING = 64

Watch: TypeAlias = Callable[[str, Tensor, Origin], None]


@dataclass(frozen=True)
class Scope:
    """Where a node runs."""

    values: ChainMap[str, Value]
    opsets: Opsets
    attributes: Mapping[str, Any]  # Those of the call, inside a function.
    path: str = ""  # The names of the nodes around it.
    depth: int = 0
    fused: Origin | None = None  # The standard operator whose body this is. To the user, that is one kernel.


@dataclass(frozen=True)
class Call:
    """A node as it runs: the `Context` of its operator."""

    recorder: "Recorder"
    node: Node
    scope: Scope
    origin: Origin

    @property
    def outputs(self) -> int:
        return len(self.node.outputs)

    def attributes(self) -> dict[str, Any]:
        """Return the node's attributes, with each reference replaced by what the function's caller gave."""
        resolved = {
            name: self.scope.attributes.get(value.name) if isinstance(value, Reference) else value
            for name, value in self.node.attributes.items()
        }
        return {name: value for name, value in resolved.items() if value is not None}

    def random(self) -> np.random.Generator:
        if self.recorder.graph:
            self.recorder.graph.settled.append((self.origin, None))
        name = f"{self.scope.path}{self.node.name} {self.node.outputs}"
        return np.random.default_rng([self.recorder.seed % 2**64, zlib.crc32(name.encode())])

    def run(self, body: Body, inputs: Sequence[Value], trip: int | None = None) -> list[Value]:
        if len(inputs) != len(body.inputs):
            raise Refusal(f"its subgraph has {len(body.inputs)} inputs, and is given {len(inputs)}")
        self.recorder.branches.taken.add(body)
        values = {name: constant(array) for name, array in body.initializers.items()}
        inner = self.scope.values.new_child({**values, **dict(zip(body.inputs, inputs, strict=True))})
        return self._enter(body, replace(self.scope, values=inner), "" if trip is None else f"[{trip}]")

    def run_function(
        self, function: Function, inputs: Sequence[Value], attributes: Mapping[str, Any], fused: Origin | None
    ) -> list[Value]:
        names = function.body.inputs
        if len(inputs) > len(names):
            raise Refusal(f"it has {len(inputs)} inputs, and its function takes {len(names)}")
        values = ChainMap(dict.fromkeys(names) | dict(zip(names, inputs, strict=False)), self.recorder.stored)
        scope = Scope(values, {**self.scope.opsets, **function.opsets}, {**function.defaults, **attributes})
        return self._enter(function.body, replace(scope, fused=fused))

    def _enter(self, body: Body, scope: Scope, suffix: str = "") -> list[Value]:
        if self.scope.depth >= MAX_NESTING:
            raise LimitExceeded(f"subgraphs and functions are nested more than {MAX_NESTING} deep")
        path = f"{self.scope.path}{self.node.name}{suffix} > "
        results = self.recorder.run(body, replace(scope, path=path, depth=self.scope.depth + 1))
        self.recorder.stamp(self.origin)
        return results


class Recorder:
    """One run of a model. With no `graph`, its values are only computed."""

    def __init__(
        self, model: Model, graph: Graph | None, seed: int, widths: Widths, watch: Watch | None, branches: Branches
    ) -> None:
        self.model = model
        self.graph = graph
        self.seed = seed
        self.widths = widths
        self.watch = watch
        self.branches = branches
        self.stored: dict[str, Value] = {}  # The inputs, weights and constants, which every graph can read.
        self._nodes_run = 0
        self._joined: dict[tuple[Tensor, str], Tensor] = {}

    def run(self, body: Body, scope: Scope) -> list[Value]:
        for node in body.nodes:
            origin = scope.fused or Origin(node.op_type, scope.path + node.name)
            inputs = [scope.values[name] if name else None for name in node.inputs]
            try:
                results = self._run_node(Call(self, node, scope, origin), inputs)
            except GauditError as error:
                raise self._naming(origin, error) from None
            except (ArithmeticError, LookupError, MemoryError, TypeError, ValueError) as error:
                # NumPy and Python know best what is wrong with the shapes and attributes of a malformed node.
                shapes = ", ".join(str(list(value.tensor.shape)) for value in inputs if isinstance(value, Typed))
                reason = f"its attributes do not fit inputs of shapes {shapes or 'none'} ({error})"
                raise self._naming(origin, Refusal(reason)) from error
            for name, result in zip(node.outputs, results, strict=False):
                scope.values[name] = result
                if name and self.watch and not scope.depth and isinstance(result, Typed):
                    self.watch(name, result.tensor, origin)
        # The body of a standard operator leaves out the optional outputs that its call does not ask for.
        return [scope.values.get(name) for name in body.outputs]

    def stamp(self, origin: Origin) -> None:
        if self.graph:
            self.graph.origin = origin

    def _naming(self, origin: Origin, error: GauditError) -> GauditError:
        """Put the node in front of an error's message, unless a node inside it has been named already."""
        if error.location is None:
            error.message = f"node '{origin.name}' ({origin.operator}): {error.message}"
            error.args, error.location = (error.message,), Location(str(self.model.path))
        return error

    def _run_node(self, call: Call, inputs: list[Value]) -> list[Value]:
        self._nodes_run += 1
        if self._nodes_run > MAX_NODES_RUN:
            raise LimitExceeded(f"with its loops and functions unrolled, the model runs over {MAX_NODES_RUN:,} nodes")
        self.stamp(call.origin)
        if not (fused := call.scope.fused):
            self.branches.meet(call.node, call.origin)
        wide = self.widths.of_node(call.node, inputs)
        results = self._apply(call, inputs if fused else self._join_constants(call, inputs, wide))
        if any(call.node.outputs[len(results) :]):
            raise Refusal(f"it has {call.outputs} outputs, and gives {len(results)}")
        if self.graph and not fused:
            for position, result in enumerate(results):
                if isinstance(result, Typed) and result.dtype in PRECISIONS:
                    result, own = self.widths.follow(call.node, inputs, result, wide)
                    self.graph.store(result.tensor, self.widths.stored_as(call.origin.name, result.dtype, own))
                    results[position] = result
        return results

    def _apply(self, call: Call, inputs: list[Value]) -> list[Value]:
        """Run a node as the model's own function, else as a registered operator, else as the standard's body."""
        node, scope = call.node, call.scope
        attributes = call.attributes()
        if function := self.model.functions.get(node.key):
            return call.run_function(function, inputs, attributes, scope.fused)

        if "strides" in attributes and node.op_type != "ConvTranspose" and isinstance(inputs[0], Typed):
            note_strides(inputs[0].tensor.shape[2:], attributes["strides"])
        opset = scope.opsets.get(node.domain, FIRST_OPSET)
        schema = schema_of(node.domain, node.op_type, opset)
        dtypes = schema.output_dtypes(inputs) if schema else [None]
        if found := find(node.domain, node.op_type, opset):
            last_given = max((position for position, name in enumerate(node.inputs) if name), default=-1)
            results = found(inputs[: last_given + 1], attributes, call)[: call.outputs]
            dtypes += dtypes[-1:] * len(results)  # The last formal output may stand for many.
            return [_typed(result, dtype, inputs) for result, dtype in zip(results, dtypes, strict=False)]
        if schema and schema.has_body:
            function = schema.expand(node, attributes, inputs)
            return call.run_function(function, inputs, attributes, call.origin)[: call.outputs]
        raise Refusal(f"it needs the operator {node.op_type}, which gaudit does not support")

    def _join_constants(self, call: Call, inputs: list[Value], wide: Wide | None) -> list[Value]:
        """Record the constants that their type cannot hold, where they meet recorded values.

        A run in that type then rounds them too: an epsilon that float16 flushes to zero is a common cause of NaN.
        """
        if not self.graph or not any(isinstance(value, Typed) and value.tensor.graph for value in inputs):
            return inputs
        return [
            self._joined_to(self.graph, value, self.widths.stored_as(call.origin.name, value.dtype, wide))
            if isinstance(value, Typed) and not value.tensor.graph and value.dtype in PRECISIONS
            else value
            for value in inputs
        ]

    def _joined_to(self, graph: Graph, value: Typed, dtype: str) -> Typed:
        tensor = value.tensor
        if (key := (tensor, dtype)) not in self._joined:
            self._joined[key] = tensor if _is_exact_in(tensor.batched, dtype) else to_float(graph.adopt(tensor))
            graph.store(self._joined[key], dtype)
        return Typed(self._joined[key], value.dtype)


def _is_exact_in(values: Array, dtype: str) -> bool:
    without_repeats = values[tuple(slice(None if stride else 1) for stride in values.strides)]  # Of a broadcast.
    return np.array_equal(round_to(without_repeats, dtype), without_repeats, equal_nan=True)


def _typed(result: Tensor | Value, dtype: str | None, inputs: Sequence[Value]) -> Value:
    """Give an operator's result its type. Where no schema tells it, that is the type of the first input."""
    if not isinstance(result, Tensor):
        return result
    dtype = dtype or next((value.dtype for value in inputs if isinstance(value, Typed)), "float32")
    return Typed(wrapped(as_kind(result, dtype), dtype), dtype)


def record_model(
    model: Model,
    tensors: Mapping[str, Tensor],
    graph: Graph | None,
    *,
    seed: int,
    dtype: str | None = None,
    wide: Collection[str] = (),
    watch: Watch | None = None,
    branches: Branches | None = None,
) -> dict[str, Tensor]:
    """Run a model on `tensors`, which hold every input and initializer, and return its outputs.

    Each result is marked in `graph.stored` with its own floating-point type, or with `dtype` in its place, unless
    a Cast keeps it wide, or its node is among the globs `wide`.
    `watch` sees each tensor of the main graph as it is computed. A sequence is returned as `NAME[0]`, `NAME[1]`...
    """
    with blaming(model.path), np.errstate(all="ignore"):
        if missing := [name for name in model.dtypes if name not in tensors]:
            raise GauditError(f"the model's input '{missing[0]}' has no value")
        weights = [
            tensors[name] for name, each in model.initializers.items() if each.size > 1 and name not in model.literals
        ]
        recorder = Recorder(model, graph, seed, Widths(dtype, wide, weights), watch, branches or Branches())
        recorder.stored |= {name: constant(values) for name, values in model.constants.items()}
        recorder.stored |= {name: Typed(as_kind(tensors[name], own), own) for name, own in model.dtypes.items()}
        results = recorder.run(model.main.body, Scope(ChainMap({}, recorder.stored), model.main.opsets, {}))
    outputs: dict[str, Tensor] = {}
    for name, result in zip(model.outputs, results, strict=True):
        if isinstance(result, list):
            outputs |= {f"{name}[{position}]": item.tensor for position, item in enumerate(result)}
        elif result:
            outputs[name] = result.tensor
    return outputs
