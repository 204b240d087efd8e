"""How much memory the audit of a model needs in all."""

import math
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, NamedTuple

from gaudit.engine.memory import OutOfMemory, exceeded, fits
from gaudit.problems.problem import Problem, matches
from gaudit.problems.recording import Recording
from gaudit.records.case import Case
from gaudit.records.dtypes import Shape

if TYPE_CHECKING:
    from gaudit.onnx_import import Model

_HINT = "audit fewer weights with --wrt GLOB, give smaller sizes with --dim NAME=N, or raise --max-memory"

# Bytes for each element.
_DIFFERENTIATED = 38  # As stored (4), in float64 (8), under two upstreams (16), and a probe's direction and masks.
_CONSTANT = 12  # As stored, and in float64.
_ACTIVATION = 8  # What the graph keeps of both passes, and a replay holds for the backward one.
_LARGEST = 48  # The operands and results of the step that is under way.
_OUTPUT = 160  # The value, the upstreams, and six differences.


class Footprint(NamedTuple):
    """Counts of elements."""

    differentiated: int
    constant: int
    activations: Collection[int] = ()  # Of each node's result.
    outputs: int = 0

    @property
    def bytes(self) -> int:
        weights = _DIFFERENTIATED * self.differentiated + _CONSTANT * self.constant
        activations = _ACTIVATION * sum(self.activations) + _LARGEST * max(self.activations, default=0)
        return weights + activations + _OUTPUT * self.outputs

    def require(self) -> None:
        if not fits(self.bytes):
            raise self.refusal()

    def refusal(self, at_least: int = 0) -> OutOfMemory:
        error = exceeded("this model", max(self.bytes, at_least))
        error.hint = _HINT
        return error


def footprint_of(problem: Problem, recording: Recording) -> Footprint:
    graph, size = recording.graph, problem.space.size
    forward = (index for index in graph.stored.keys() - graph.inputs.keys() if not graph.nodes[index].origin.backward)
    return Footprint(
        size,
        sum(each.values.size for each in problem.inputs.values()) - size,
        [graph.outlines[index].size for index in forward],
        sum(each.size for each in recording.outputs.values()),
    )


def footprint_of_tensors(case: Case, model: "Model", shapes: Mapping[str, Shape]) -> Footprint:
    """That of the weights, and of inputs of these shapes."""
    sizes = {name: math.prod(shape) for name, shape in shapes.items()}
    sizes |= {name: values.size for name, values in model.initializers.items()}
    floats = (name for name in sizes if "float" in model.dtypes.get(name, "") and name not in model.literals)
    size = sum(sizes[name] for name in floats if any(matches(pattern, name) for pattern in case.wrt or ["*"]))
    return Footprint(size, sum(sizes.values()) - size)


def inferred_footprint(case: Case, model: "Model", shapes: Mapping[str, Shape]) -> Footprint:
    """For a model that is too large to be recorded."""
    from gaudit.onnx_import.sizes import inferred_sizes

    sizes = inferred_sizes(model, shapes)
    outputs = sum(sizes.get(name, 0) for name in model.outputs)
    return footprint_of_tensors(case, model, shapes)._replace(activations=sizes.values(), outputs=outputs)


def refusal_to_read(case: Case, error: OutOfMemory) -> OutOfMemory:
    """Reading asks for 8 bytes for each weight, which tells about how many there are."""
    weights = error.needed // 8
    return (Footprint(0, weights) if case.wrt else Footprint(weights, 0)).refusal()
