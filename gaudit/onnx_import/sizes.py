"""The sizes of a model's values, without running it."""

import math
from collections.abc import Mapping

from onnx import NodeProto, checker, helper, numpy_helper, shape_inference

from gaudit.onnx_import.model import Model
from gaudit.onnx_import.program import Body, Node
from gaudit.onnx_import.tensors import code_of
from gaudit.records.dtypes import Array, Shape

_LARGEST_SHAPE_CONSTANT = 64  # Shape inference needs the values of tensors up to this many elements.


def inferred_sizes(model: Model, shapes: Mapping[str, Shape]) -> dict[str, int]:
    """Return the elements of each node's result, where ONNX can infer them from these shapes of the inputs."""
    body, stored = model.main.body, {**model.initializers, **model.constants}
    small = {name: values for name, values in stored.items() if values.size <= _LARGEST_SHAPE_CONSTANT}
    given = [(each.name, each.dtype, shapes.get(each.name)) for each in model.inputs]
    given += [(name, values.dtype.name, values.shape) for name, values in stored.items() if name not in small]
    try:
        graph = helper.make_graph(
            [_proto(node) for node in body.nodes if not any(isinstance(at, Body) for at in node.attributes.values())],
            "sizes",
            [helper.make_tensor_value_info(name, code_of(dtype), shape) for name, dtype, shape in given],
            [],
            [numpy_helper.from_array(values, name) for name, values in small.items()],
        )
        opsets = [helper.make_opsetid(*each) for each in model.main.opsets.items()]
        graph = shape_inference.infer_shapes(helper.make_model(graph, opset_imports=opsets), data_prop=True).graph
    except (shape_inference.InferenceError, checker.ValidationError, TypeError, ValueError):
        return {}
    return {
        value.name: math.prod(dim.dim_value or 1 for dim in value.type.tensor_type.shape.dim)
        for value in graph.value_info
    }


def _proto(node: Node) -> NodeProto:
    def held(value: Array | object) -> object:
        return numpy_helper.from_array(value) if hasattr(value, "dtype") else value  # type: ignore[arg-type]

    proto = helper.make_node(node.op_type, node.inputs, node.outputs, domain=node.domain)
    for name, value in node.attributes.items():
        if value is not None and not (isinstance(value, list) and not value):
            proto.attribute.append(helper.make_attribute(name, held(value)))
    return proto
