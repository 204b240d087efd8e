"""Cutting a part out of a model, for a reproduction that is smaller than the whole."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from gaudit.onnx_import.files import blaming, read_proto
from gaudit.onnx_import.program import Body, parse_graph
from gaudit.onnx_import.tensors import code_of, decode
from gaudit.records.dtypes import Array
from gaudit.records.errors import GauditError

_FIRST_IR_WITH_PRIVATE_WEIGHTS = 4  # Before it, every initializer had to be listed as an input too.
_LARGEST_SHAPE_CONSTANT = 64  # Shape inference needs the values of initializers up to this many elements.


def cut_model(path: Path, outputs: Sequence[str], inputs: Mapping[str, Array]) -> ModelProto:
    """Return the part of a model that computes `outputs`, in one file.

    Those of `inputs` that it reaches become its inputs, with the shapes of the arrays and the types that the model
    gives them. It also keeps the model's own inputs and the weights that it needs.
    """
    with blaming(path):
        whole = read_proto(path, ModelProto(), "model")
        body = parse_graph(whole.graph, path)
        positions, sources = _between(body, outputs, inputs)
        by_outputs = {tuple(node.output): node for node in whole.graph.node}
        nodes = [by_outputs[body.nodes[position].outputs] for position in positions]
        _embed_external_data(whole, path)

    declared = _declared_types(whole, body)
    new_inputs = [_input(name, inputs[name], declared) for name in inputs if name in sources]
    new_inputs += [declared[name] for name in body.inputs if name in sources and name not in inputs]
    kept = (name for name in body.initializers if name in sources and name not in inputs)
    weights = [numpy_helper.from_array(body.initializers[name], name) for name in kept]
    graph = helper.make_graph(nodes, "cut", new_inputs, [_output(name, declared) for name in outputs], weights)
    return _model_like(whole, graph)


def _between(body: Body, outputs: Sequence[str], inputs: Mapping[str, Array]) -> tuple[list[int], set[str]]:
    """Return the positions of the nodes that lead from `inputs` to `outputs`, and the values that they start from."""
    needed, positions = set(outputs), []
    for position in reversed(range(len(body.nodes))):
        node = body.nodes[position]
        if any(name in needed and name not in inputs for name in node.outputs):
            positions.append(position)
            needed = needed.difference(node.outputs) | node.reads
    if unknown := needed.difference(inputs, body.inputs, body.initializers):
        raise GauditError(f"the model has no value '{min(unknown)}'")
    return positions[::-1], needed


def _embed_external_data(whole: ModelProto, path: Path) -> None:
    """Read in the tensors that nodes hold. The main graph's initializers are copied from the parsed model."""
    in_functions = (node for function in whole.functions for node in function.node)
    for tensor in _tensors_in([*whole.graph.node, *in_functions]):
        if tensor.data_location == TensorProto.EXTERNAL:
            tensor.CopyFrom(numpy_helper.from_array(decode(tensor, path), tensor.name))


def _tensors_in(nodes: Iterable[NodeProto]) -> Iterator[TensorProto]:
    for node in nodes:
        for attribute in node.attribute:
            yield attribute.t
            yield from attribute.g.initializer
            yield from _tensors_in(attribute.g.node)


def _model_like(whole: ModelProto, graph: GraphProto) -> ModelProto:
    version = max(whole.ir_version, _FIRST_IR_WITH_PRIVATE_WEIGHTS)
    return helper.make_model(graph, opset_imports=whole.opset_import, functions=whole.functions, ir_version=version)


def _declared_types(whole: ModelProto, body: Body) -> dict[str, ValueInfoProto]:
    """Infer the type of each value, on a copy whose large weights are mere inputs."""
    inputs = [value for value in whole.graph.input if value.name in body.inputs]
    inputs += [_input(name, values, {}) for name, values in body.initializers.items()]
    small = [
        numpy_helper.from_array(values, name)
        for name, values in body.initializers.items()
        if values.size <= _LARGEST_SHAPE_CONSTANT
    ]
    own = whole.graph
    graph = helper.make_graph(own.node, "types", inputs, own.output, small, value_info=own.value_info)
    graph = onnx.shape_inference.infer_shapes(_model_like(whole, graph)).graph
    return {value.name: value for value in (*graph.value_info, *graph.output, *graph.input)}


def _input(name: str, values: Array, declared: Mapping[str, ValueInfoProto]) -> ValueInfoProto:
    known = declared[name].type.tensor_type.elem_type if name in declared else TensorProto.UNDEFINED
    return helper.make_tensor_value_info(name, known or code_of(values.dtype.name), values.shape)


def _output(name: str, declared: Mapping[str, ValueInfoProto]) -> ValueInfoProto:
    """Declare an output without its sizes, which follow from the new inputs."""
    value = ValueInfoProto(name=name, type=declared[name].type if name in declared else None)
    for dim in value.type.tensor_type.shape.dim:
        dim.Clear()
    return value
