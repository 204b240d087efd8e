"""What exporters do to weights: they merge those that are equal, and split one that is tied."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from itertools import combinations

import numpy as np
from onnx import GraphProto

from gaudit.onnx_import.literals import signature_of
from gaudit.onnx_import.program import Body
from gaudit.records.dtypes import Array

_CALL = "pkg.torch.onnx.fx_node"


def merged_weights(graph: GraphProto, body: Body) -> dict[str, list[str]]:
    """Return, for each initializer that stands for further parameters, the names of those."""
    found = defaultdict[str, dict[str, None]](dict)
    for kept, lost in (*_renamed_by_identity(body), *_read_in_place_of_others(graph, body)):
        found[kept][lost] = None
    return {name: list(others) for name, others in found.items()}


def _renamed_by_identity(body: Body) -> Iterator[tuple[str, str]]:
    """PyTorch's older exporter leaves an Identity node for each parameter that it drops, and calls it Identity_N."""
    for node in body.nodes:
        if re.fullmatch(r"Identity_\d+", node.name) and node.inputs and node.inputs[0] in body.initializers:
            yield from ((node.inputs[0], name) for name in node.outputs if name not in body.outputs)


def _read_in_place_of_others(graph: GraphProto, body: Body) -> Iterator[tuple[str, str]]:
    """The dynamo exporter notes, on each node, the parameters that the call in the source had."""
    targets = dict(re.findall(r"(\w+): (?:PARAMETER|BUFFER) target='(.*?)'", signature_of(graph) or ""))
    parameters = body.initializers.keys() & targets.values()
    for node in graph.node:
        call = next((str(entry.value) for entry in node.metadata_props if entry.key == _CALL), "")
        called = [targets[each] for each in re.findall(r"%(\w+)", call) if each in targets]
        lost = [name for name in called if name not in parameters]
        for kept in sorted(parameters.intersection(node.input).difference(called)) if lost else ():
            alike = [name for name in lost if name.rpartition(".")[2] == kept.rpartition(".")[2]]
            yield kept, " or ".join(alike or lost)


def split_weights(initializers: Mapping[str, Array], names: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yield the pairs of matrices of which one is the transpose of the other."""
    alike = defaultdict(list)
    for name in names:
        values = initializers.get(name)
        if values is not None and values.ndim == 2 and min(values.shape) > 1:
            alike[*sorted(values.shape), float(values[0, 0]), float(values[-1, -1])].append(name)
    for group in alike.values():
        for a, b in combinations(group, 2):
            # Two matrices of zeros, or two identities, are each other's transpose by chance.
            if np.array_equal(initializers[a], initializers[b].T) and len(np.unique(initializers[a][:8])) > 2:
                yield a, b
