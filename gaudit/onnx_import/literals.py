"""Telling the constants that exporters store like weights from the weights that are trained."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
from onnx import GraphProto

from gaudit.onnx_import.lifting import Lifted
from gaudit.onnx_import.program import Function, Node
from gaudit.onnx_import.registry import FIRST_OPSET, find
from gaudit.onnx_import.tensors import kind_of
from gaudit.records.dtypes import Array, widen

_SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
_FOLDED_FROM = "pkg.onnxscript.optimizer.folded_from"
_MASKING = -1e4  # The mildest number that models add to a score to mask it.
_RUNNING_STATISTICS = (3, 4)  # Among the inputs of BatchNormalization.
_PASSING_ON = ("Identity", "Cast", "CastLike", "Reshape", "Unsqueeze", "Expand")
# Exporters and optimizers name constants so. A parameter is named as in the source: `encoder.0.weight`.
_MADE_UP_NAME = re.compile(r"[/:]|^[\d_]|const|shared", re.IGNORECASE)

Use: TypeAlias = tuple[Node, int]  # A node, and the position of its input.


def literals(graph: GraphProto, lifted: Lifted) -> dict[str, bool]:
    """Return the stored floating-point tensors that look like constants, and for each whether it is known to be one."""
    main = lifted.main
    stored = main.body.initializers | lifted.tensors
    floats = {name: values for name, values in stored.items() if kind_of(values.dtype.name) == "float"}
    has_initializers = any(values.size > 1 and name not in lifted.from_nodes for name, values in floats.items())
    trained, uses = _parameters(graph), defaultdict[str, list[Use]](list)
    for function in (main, *lifted.functions.values()):
        for _, node in function.body.walk():
            for position, name in enumerate(node.inputs):
                if function is main or name in function.body.captured:
                    uses[name].append((node, position))

    found = {}
    for name, values in floats.items():
        is_made_up = bool(_MADE_UP_NAME.search(lifted.from_nodes.get(name, name)))
        if uses[name] and all(_is_setting(main, *use) for use in uses[name]):
            found[name] = True
        elif trained is not None and name in trained:
            continue
        elif (
            _is_mask(values)
            or _is_discrete(values, _final_uses(name, uses))
            or (trained is not None and values.size == 1)
        ):
            found[name] = trained is not None or is_made_up
        elif name in lifted.from_nodes:
            # Some exporters put their weights in Constant nodes, and all of them put the numbers of the source there.
            if not values.size or (values.size == 1 and is_made_up):
                found[name] = True
            elif not values.ndim or (is_made_up and has_initializers):
                found[name] = False
    return found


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


def _final_uses(name: str, uses: Mapping[str, Sequence[Use]]) -> list[Use]:
    """The uses of a value, and of the casts and views that only pass it on."""
    found, pending, seen = [], [name], {name}
    while pending:
        for node, position in uses.get(pending.pop(), ()):
            if node.op_type not in _PASSING_ON or position:
                found.append((node, position))
            else:
                pending += set(node.outputs) - seen
                seen.update(node.outputs)
    return found


def _is_discrete(values: Array, uses: Sequence[Use]) -> bool:
    """Whether these whole numbers serve only as exponents, or to be tested for equality."""
    are_discrete = (node.op_type == "Equal" or (node.op_type, position) == ("Pow", 1) for node, position in uses)
    return bool(uses) and all(are_discrete) and bool((widen(values) % 1 == 0).all())


def _is_setting(main: Function, node: Node, position: int) -> bool:
    """Whether an input is only read to set the operator up, as the scales of a Resize are."""
    if node.op_type == "BatchNormalization":
        return position in _RUNNING_STATISTICS and len(node.outputs) > 1  # In training, they are only updated.
    operator = find(node.domain, node.op_type, main.opsets.get(node.domain, FIRST_OPSET))
    return operator is not None and operator.reads_once(position)


def signature_of(graph: GraphProto) -> str | None:
    """The list of inputs, parameters and buffers that PyTorch's dynamo exporter leaves in a model."""
    signature = next((entry.value for entry in graph.metadata_props if entry.key == _SIGNATURE), None)
    return signature if isinstance(signature, str) else None


def _parameters(graph: GraphProto) -> set[str] | None:
    """The values that come from a parameter, where PyTorch's exporter has recorded which do."""
    if (signature := signature_of(graph)) is None:
        return None
    parameters = set(re.findall(r"PARAMETER target='(.*)'", signature))
    for value in graph.value_info:  # In the order of their computation.
        sources = " ".join(str(entry.value) for entry in value.metadata_props if entry.key == _FOLDED_FROM)
        if parameters.intersection(re.findall(r"'(.*?)'", sources)):
            parameters.add(value.name)
    return parameters
