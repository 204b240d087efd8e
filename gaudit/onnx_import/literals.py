"""Telling the constants that exporters store as initializers from the weights that are trained."""

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from onnx import GraphProto

from gaudit.onnx_import.program import Function, Node
from gaudit.onnx_import.registry import FIRST_OPSET, find
from gaudit.onnx_import.tensors import kind_of
from gaudit.records.dtypes import Array, widen

_SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
_FOLDED_FROM = "pkg.onnxscript.optimizer.folded_from"
_MASKING = -1e4  # The mildest number that models add to a score to mask it.
_RUNNING_STATISTICS = (3, 4)  # Among the inputs of BatchNormalization.


def literals(graph: GraphProto, main: Function) -> frozenset[str]:
    """Return the floating-point initializers that nobody means to differentiate."""
    floats = {name: values for name, values in main.body.initializers.items() if kind_of(values.dtype.name) == "float"}
    masks = {name for name, values in floats.items() if _is_mask(values)}
    numbers = {name for name in _untrained(graph) if name in floats and floats[name].size == 1}
    return frozenset(masks | numbers | (floats.keys() & _settings(main)))


def _is_mask(values: Array) -> bool:
    """Whether this is a value to mask scores with, or a causal mask in one of its usual spellings."""
    if values.size == 1:
        return bool(np.abs(widen(values)) >= 2.0**100)
    if values.ndim < 2 or not values.size or not 2 < values.shape[-1] == values.shape[-2]:
        return False
    past, future = float(values.flat[0]), float(values.flat[1])
    if {past, future} != {0, 1} and not (past == 0 and future <= _MASKING):
        return False
    return bool((widen(values) == np.where(np.tri(values.shape[-1]), past, future)).all())


def _untrained(graph: GraphProto) -> Iterator[str]:
    """The initializers that come from no parameter, where PyTorch's exporter has recorded which do."""
    signature = next((entry.value for entry in graph.metadata_props if entry.key == _SIGNATURE), None)
    if not isinstance(signature, str):
        return
    parameters = set(re.findall(r"PARAMETER target='(.*)'", signature))
    for value in graph.value_info:  # In the order of their computation.
        sources = " ".join(str(entry.value) for entry in value.metadata_props if entry.key == _FOLDED_FROM)
        if parameters.intersection(re.findall(r"'(.*?)'", sources)):
            parameters.add(value.name)
    yield from (tensor.name for tensor in graph.initializer if tensor.name not in parameters)


def _settings(main: Function) -> set[str]:
    """The values that are only ever read to set an operator up, such as the scales of a Resize."""
    uses = defaultdict(list)
    for _, node in main.body.walk():
        for position, name in enumerate(node.inputs):
            uses[name].append((node, position))

    def is_setting(node: Node, position: int) -> bool:
        if node.op_type == "BatchNormalization":
            return position in _RUNNING_STATISTICS and len(node.outputs) > 1  # In training, they are only updated.
        operator = find(node.domain, node.op_type, main.opsets.get(node.domain, FIRST_OPSET))
        return operator is not None and operator.reads_once(position)

    return {name for name in main.body.initializers if uses[name] and all(is_setting(*use) for use in uses[name])}
