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
_DIFFERENTIATED = 20  # As stored (4), in float64 (8), and those gradients that are smaller than their factors.
_COMPARED = 130  # Beside a second model: the gradients of both at nearby points, and the models of their rounding.
_CONSTANT = 12  # As stored, and in float64.
_ACTIVATION = 11  # What the graph keeps of both passes, a replay holds for the backward one, and tracing harm adds.
_LARGEST = 32  # The operands and results of the step that is under way.
_OUTPUT = 160  # The value, the upstreams, and six differences.
_PARTS = 4  # Until a model is read, its largest tensor is taken to be one of so many equal ones.


class Footprint(NamedTuple):
    """Counts of elements."""

    differentiated: Collection[int]  # Of each such tensor.
    constant: int
    is_compared: bool
    activations: Collection[int] = ()  # Of each node's result.
    outputs: int = 0

    @property
    def bytes(self) -> int:
        weights = (_DIFFERENTIATED + _COMPARED * self.is_compared) * sum(self.differentiated)
        each_model = _CONSTANT * self.constant + _ACTIVATION * sum(self.activations)
        largest = max([0, *self.activations, *self.differentiated])
        return weights + (1 + self.is_compared) * each_model + _LARGEST * largest + _OUTPUT * self.outputs

    def require(self) -> None:
        if not fits(self.bytes):
            raise self.refusal()

    def refusal(self, at_least: int = 0) -> OutOfMemory:
        error = exceeded("this model", max(self.bytes, at_least))
        error.hint = _HINT
        return error


def footprint_of(problem: Problem, recording: Recording) -> Footprint:
    graph, space = recording.graph, problem.space
    forward = (index for index in graph.stored.keys() - graph.inputs.keys() if not graph.nodes[index].origin.backward)
    return Footprint(
        space.sizes.values(),
        sum(each.values.size for each in problem.inputs.values()) - space.size,
        bool(problem.case.same_as),
        [graph.outlines[index].size for index in forward],
        sum(each.size for each in recording.outputs.values()),
    )


def footprint_of_tensors(case: Case, model: "Model", shapes: Mapping[str, Shape]) -> Footprint:
    """That of the weights, and of inputs of these shapes."""
    sizes = {name: math.prod(shape) for name, shape in shapes.items()}
    sizes |= {name: values.size for name, values in model.initializers.items()}
    floats = (name for name in sizes if "float" in model.dtypes.get(name, "") and name not in model.literals)
    varied = [sizes[name] for name in floats if any(matches(pattern, name) for pattern in case.wrt or ["*"])]
    return Footprint(varied, sum(sizes.values()) - sum(varied), bool(case.same_as))


def inferred_footprint(case: Case, model: "Model", shapes: Mapping[str, Shape]) -> Footprint:
    """For a model that is too large to be recorded."""
    from gaudit.onnx_import.sizes import inferred_sizes

    sizes = inferred_sizes(model, shapes)
    outputs = sum(sizes.get(name, 0) for name in model.outputs)
    return footprint_of_tensors(case, model, shapes)._replace(activations=sizes.values(), outputs=outputs)


def refusal_to_read(case: Case, error: OutOfMemory) -> OutOfMemory:
    """Reading asks for 8 bytes for each weight, which tells about how many there are."""
    weights = error.needed // 8
    if case.wrt:
        return Footprint((), weights, bool(case.same_as)).refusal()
    return Footprint([weights // _PARTS] * _PARTS, 0, bool(case.same_as)).refusal()
