"""Saving a draft as a model file."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import onnx
from onnx import ModelProto, TensorProto, ValueInfoProto, helper, numpy_helper
from onnx.external_data_helper import set_external_data

from gaudit.onnx_export.wires import Draft, Port
from gaudit.onnx_import.files import MAX_FILE_SIZE, read_proto
from gaudit.onnx_import.tensors import code_of, numpy_type
from gaudit.records.dtypes import Array
from gaudit.records.errors import GauditError

OPSET, IR_VERSION = 21, 10
PRODUCER = "gaudit"
MOST_BYTES_INSIDE = MAX_FILE_SIZE - 2**27  # Of tensors. The rest is left for the nodes.
_SMALL = 1024  # Bytes. Shape inference must be able to read shapes and axes, so those stay in the model.


def data_file_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.data")


def is_written_by_gaudit(path: Path) -> bool:
    try:
        return read_proto(path, ModelProto(), "model").producer_name == PRODUCER
    except GauditError:
        return False


def save(draft: Draft, path: Path, inputs: Sequence[Port], weights: Sequence[Port], outputs: Sequence[Port]) -> None:
    """A weight that is among the `inputs` too may be fed, and has its stored value otherwise."""
    read = draft.prune(port.name for port in outputs)
    read.update(port.name for port in inputs)
    arrays = {port.name: port.tensor.value.astype(numpy_type(port.dtype)) for port in weights if port.name in read}
    arrays |= draft.constants
    nodes = [helper.make_node(*step[:3], step.outputs[-1], **step.attributes) for step in draft.steps]
    graph = helper.make_graph(nodes, "gradient", list(map(_declared, inputs)), list(map(_declared, outputs)))
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name=PRODUCER)
    model.graph.initializer.extend(_tensors(arrays, data_file_of(path)))
    path.write_bytes(model.SerializeToString())
    onnx.checker.check_model(path)


def _declared(port: Port) -> ValueInfoProto:
    return helper.make_tensor_value_info(port.name, code_of(port.dtype), port.dims or port.tensor.shape)


def _tensors(arrays: Mapping[str, Array], data_file: Path) -> Iterator[TensorProto]:
    """One at a time, so that no message passes protobuf's limit."""
    is_large = sum(values.nbytes for values in arrays.values()) > MOST_BYTES_INSIDE
    for name, values in arrays.items():
        tensor = numpy_helper.from_array(values, name)
        if is_large and values.nbytes > _SMALL:
            with data_file.open("ab") as file:
                set_external_data(tensor, data_file.name, file.tell(), file.write(tensor.raw_data))
            tensor.ClearField("raw_data")
        yield tensor
