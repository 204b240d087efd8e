"""Loading a model file."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from onnx import ModelProto, TensorProto, TensorShapeProto, ValueInfoProto

from gaudit.engine.memory import reserve_vectors
from gaudit.onnx_import.files import blaming, read_proto
from gaudit.onnx_import.lifting import Lifted
from gaudit.onnx_import.literals import literals
from gaudit.onnx_import.program import (
    Body,
    Function,
    FunctionKey,
    function_key,
    parse_function,
    parse_graph,
    parse_opsets,
)
from gaudit.onnx_import.sharing import merged_weights
from gaudit.onnx_import.tensors import dtype_of
from gaudit.onnx_import.validation import validate
from gaudit.records.dtypes import PRECISIONS, Array
from gaudit.records.errors import GauditError, Refusal
from gaudit.records.other_models import refuse_other_models

_OF_QUANTIZED_OPERATORS = ("uantizeLinear", "Integer", "QLinear", "NBits", "Quantized")
_UNNAMED = ("", "?", "-1", "None")  # What converters call an axis that has no name. Two such need not agree.


class ModelInput(NamedTuple):
    name: str
    dtype: str
    dims: tuple[int | str | None, ...] | None  # A size, the name of a dynamic axis, or None for what is not stated.


@dataclass(frozen=True, eq=False)
class Model:
    path: Path
    inputs: list[ModelInput]  # Those that have no initializer.
    main: Function
    functions: Mapping[FunctionKey, Function]
    literals: Mapping[str, bool]  # The initializers that look like constants, and whether each is known to be one.
    merged: Mapping[str, list[str]]  # The further parameters that an initializer stands for.
    constants: Mapping[str, Array]  # What Constant nodes and subgraphs hold that is known not to be trained.

    @property
    def initializers(self) -> dict[str, Array]:
        """The weights, wherever the file stores them: read-only, and in their own dtypes."""
        return self.main.body.initializers

    @property
    def weights(self) -> list[str]:
        """The floating-point initializers that are not known to be constants."""
        floats = (name for name, values in self.initializers.items() if values.dtype.name in PRECISIONS)
        return [name for name in floats if not self.literals.get(name)]

    @property
    def outputs(self) -> list[str]:
        return list(self.main.body.outputs)

    @cached_property
    def dtypes(self) -> dict[str, str]:
        """The element type of each input and initializer."""
        weights = {name: values.dtype.name for name, values in self.initializers.items()}
        return {found.name: found.dtype for found in self.inputs} | weights

    @property
    def narrowest_float(self) -> str | None:
        """The floating-point type with the fewest digits among the inputs, initializers and casts."""
        floats = PRECISIONS.keys() & {*self.dtypes.values(), *self._cast_targets()}
        return max(floats, key=lambda dtype: PRECISIONS[dtype].roundoff, default=None)

    @property
    def is_quantized(self) -> bool:
        return any(word in node.op_type for _, node in self.main.body.walk() for word in _OF_QUANTIZED_OPERATORS)

    def giving(self, names: Collection[str]) -> "Model":
        """Return the model with those of its outputs alone, and without the nodes that they do not need."""
        return replace(self, main=self.main._replace(body=self.main.body.giving(names)))

    def read_by(self, body: Body) -> set[str]:
        """The values from outside that a subgraph reads, itself or through the functions that it calls."""
        bodies = [body]
        for each in bodies:
            called = {self.functions[node.key].body for _, node in each.walk() if node.key in self.functions}
            bodies += called.difference(bodies)
        return set().union(*(each.captured for each in bodies))

    def _cast_targets(self) -> Iterator[str]:
        for function in (self.main, *self.functions.values()):
            for _, node in function.body.walk():
                if node.op_type == "Cast" and isinstance(code := node.attributes.get("to"), int):
                    with suppress(Refusal):  # Recording refuses it, and names the node.
                        yield dtype_of(code)


def load_model(path: Path, choose: Callable[[list[str]], Collection[str]] | None = None) -> Model:
    """Read and check a model, with its external data. With `choose`, keep only what the chosen outputs need."""
    with blaming(path):
        return _parse_model(read_proto(path, ModelProto(), "model"), path, choose)


def _parse_model(proto: ModelProto, path: Path, choose: Callable[[list[str]], Collection[str]] | None) -> Model:
    if not proto.HasField("graph") or not proto.opset_import:
        refuse_other_models(path)
        lacking = "opset" if proto.HasField("graph") else "graph"
        raise GauditError(f"the file is truncated or not an ONNX model: it has no {lacking}")
    if not proto.graph.output:
        raise GauditError("the model has no outputs")
    external = (each for each in proto.graph.initializer if each.data_location == TensorProto.EXTERNAL)
    reserve_vectors(1, sum(math.prod(each.dims) for each in external))
    body = parse_graph(proto.graph, path)
    main = Function(body.giving(choose(list(body.outputs))) if choose else body, parse_opsets(proto.opset_import), {})
    functions = {function_key(function): parse_function(function, path) for function in proto.functions}
    functions = {key: found._replace(opsets={**main.opsets, **found.opsets}) for key, found in functions.items()}
    validate(main, functions)
    inputs = {value.name: _model_input(value) for value in proto.graph.input if value.name in main.body.inputs}
    lifted = Lifted(main, functions)
    found = literals(proto.graph, lifted)
    constants = {name: values for name, values in lifted.tensors.items() if found.get(name)}
    found = {name: is_known for name, is_known in found.items() if name not in constants}
    weights = {name: values for name, values in lifted.tensors.items() if name not in constants}
    main = main._replace(body=replace(lifted.main.body, initializers=lifted.main.body.initializers | weights))
    merged = merged_weights(proto.graph, main.body)
    return Model(path, list(inputs.values()), main, lifted.functions, found, merged, constants)


def _model_input(value: ValueInfoProto) -> ModelInput:
    declared = value.type.optional_type.elem_type if value.type.HasField("optional_type") else value.type
    if not declared.HasField("tensor_type"):
        raise GauditError(f"the input '{value.name}' is not a tensor, and only tensors can be given to a model")
    tensor = declared.tensor_type
    dtype = dtype_of(tensor.elem_type, f"the input '{value.name}'")
    dims = tuple(map(_size_or_name, tensor.shape.dim)) if tensor.HasField("shape") else None
    return ModelInput(value.name, dtype, dims)


def _size_or_name(dim: TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value") and dim.dim_value >= 0:  # Some converters write -1 for a dynamic axis.
        return dim.dim_value
    return None if dim.dim_param in _UNNAMED else str(dim.dim_param)
