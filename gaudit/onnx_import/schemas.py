"""What the standard says of each operator: its attributes, its types, and the function body that defines it."""

import re
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from onnx import FunctionProto, TensorProto, TypeProto, defs, helper, numpy_helper
from onnx.shape_inference import InferenceError

from gaudit.onnx_import.program import Function, Node, Reference, parse_attribute, parse_function
from gaudit.onnx_import.tensors import code_of, dtype_of, kind_of
from gaudit.onnx_import.values import Typed, Value
from gaudit.records.errors import GauditError, Refusal

NEWEST_OPSET: int = defs.onnx_opset_version()
_KIND_NAMES = {"float": "floating-point numbers", "int": "integers", "bool": "booleans"}


class Schema:
    """One version of a standard operator. It keeps what is asked at each node, as onnx's bindings are slow."""

    def __init__(self, schema: Any, opset: int) -> None:  # onnx's type stubs lack half of an OpSchema.
        self._schema = schema
        self._opset = opset
        self._input_types = [formal.type_str for formal in schema.inputs]  # Type variables, such as `T`.
        self._output_types = [formal.type_str for formal in schema.outputs]
        self._required_inputs = {
            position: formal.name for position, formal in enumerate(schema.inputs) if formal.option.name == "Single"
        }
        self._attribute_types = {name: int(found.type) for name, found in schema.attributes.items()}
        self._required_attributes = [name for name, found in schema.attributes.items() if found.required]
        self.has_body: bool = schema.has_function or schema.has_context_dependent_function

    def check(self, node: Node) -> None:
        """Refuse a node that has the wrong attributes, or the wrong number of inputs or outputs."""
        self._check_counts(node)
        self._check_attributes(node)

    def _check_counts(self, node: Node) -> None:
        schema = self._schema
        for kind, count, least, most in (
            ("inputs", len(node.inputs), schema.min_input, schema.max_input),
            ("outputs", len(node.outputs), schema.min_output, schema.max_output),
        ):
            if not least <= count <= most:
                limit = f"at least {least}" if count < least else f"at most {most}"
                raise GauditError(f"{node} has {count} {kind}, and takes {limit} at opset {self._opset}")
        for position, name in enumerate(node.inputs):
            if not name and position in self._required_inputs:
                raise GauditError(f"{node} lacks its input '{self._required_inputs[position]}'")

    def _check_attributes(self, node: Node) -> None:
        for name, found in node.attribute_types.items():
            if name not in self._attribute_types:
                raise GauditError(f"{node} has the attribute '{name}', which it does not take at opset {self._opset}")
            if found != self._attribute_types[name] and not isinstance(node.attributes[name], Reference):
                raise GauditError(f"the attribute '{name}' of {node} has the wrong type")
        for name in self._required_attributes:
            if name not in node.attributes:
                raise GauditError(f"{node} lacks the attribute '{name}'")

    @cached_property
    def _allowed(self) -> dict[str, set[str]]:
        """The element types of each type variable that ties tensors together."""
        formals = (*self._schema.inputs, *self._schema.outputs)
        return {formal.type_str: _dtypes(formal.types) for formal in formals if formal.is_homogeneous}

    @cached_property
    def _kinds(self) -> dict[str, set[str]]:
        return {variable: set(map(kind_of, dtypes)) for variable, dtypes in self._allowed.items() if dtypes}

    def output_dtypes(self, inputs: Sequence[Value]) -> list[str | None]:
        """Check the kinds of the inputs, and return the type of each output that follows from theirs.

        Widths are not checked: exporters write bfloat16 where the standard does not allow it, and it does no harm.
        """
        bound: dict[str, str] = {}
        for position, value in enumerate(inputs):
            variable = self._input_types[min(position, len(self._input_types) - 1)]
            if isinstance(value, Typed) and variable in self._kinds:
                kind, first = kind_of(value.dtype), bound.setdefault(variable, value.dtype)
                if kind not in self._kinds[variable]:
                    wanted = " or ".join(_KIND_NAMES[name] for name in sorted(self._kinds[variable]))
                    raise Refusal(f"its input {position} must hold {wanted}, not {value.dtype}")
                if kind != kind_of(first):
                    raise Refusal(f"its inputs must have one type, not {first} and {value.dtype}")
        return [bound.get(variable) or _only(self._allowed.get(variable, set())) for variable in self._output_types]

    def expand(self, node: Node, attributes: Mapping[str, Any], inputs: Sequence[Value]) -> Function:
        """Return the function that defines this node."""
        schema = self._schema
        fixed, dependent = schema.function_opset_versions, schema.context_dependent_function_opset_versions
        versions = [*fixed, *dependent]
        version = max((found for found in versions if found <= self._opset), default=min(versions))
        try:
            if version in fixed:
                serialized = schema.get_function_with_opset_version(version)
            else:
                types = [_type_proto(value).SerializeToString() for value in inputs]
                call = self._node_proto(node, attributes)
                serialized = schema.get_context_dependent_function_with_opset_version(version, call, types)
        except (InferenceError, RuntimeError, defs.SchemaError) as error:
            raise Refusal(f"the standard rejects its attributes or inputs: {error}") from None
        function = parse_function(FunctionProto.FromString(serialized), Path())
        if not function.body.nodes:
            raise Refusal("the standard does not define it for these attributes and inputs")
        defaults = {name: parse_attribute(found.default_value, Path()) for name, found in schema.attributes.items()}
        return function._replace(defaults=defaults)

    def _node_proto(self, node: Node, attributes: Mapping[str, Any]) -> bytes:
        proto = helper.make_node(node.op_type, node.inputs, node.outputs)
        for name, value in attributes.items():
            stored = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            proto.attribute.append(helper.make_attribute(name, stored, attr_type=self._attribute_types[name]))
        return proto.SerializeToString()


@cache
def schema_of(domain: str, name: str, opset: int) -> Schema | None:
    """Return the schema in force, or else the first one: runtimes had some operators before the standard did."""
    if domain or not defs.has(name):
        return None
    first = next(version for version in range(opset, NEWEST_OPSET + 1) if defs.has(name, version))
    return Schema(defs.get_schema(name, first), first)


def _dtypes(type_names: set[str]) -> set[str]:
    """Return the real element types of the tensors among names such as `tensor(float)` and `seq(tensor(int8))`."""
    elements = {match[1].upper() for name in type_names if (match := re.fullmatch(r"tensor\((\w+)\)", name))}
    real = elements - {"STRING", "COMPLEX64", "COMPLEX128"}
    return {dtype_of(TensorProto.DataType.Value(element)) for element in real}


def _only(dtypes: set[str]) -> str | None:
    return next(iter(dtypes)) if len(dtypes) == 1 else None


def _type_proto(value: Value) -> TypeProto:
    if not isinstance(value, Typed):
        return TypeProto()
    return helper.make_tensor_type_proto(code_of(value.dtype), value.tensor.shape)
