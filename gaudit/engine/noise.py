"""What rounding does to a graph's values: by imitation, and by disturbing every arithmetic result."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from gaudit.engine.graph import Graph, Primitive, Role
from gaudit.engine.replay import FREE, Replay, Step
from gaudit.records.dtypes import Array, Precision, round_to

# Float64 cannot hold a disturbance as small as its own roundoff, so this one is used and the effect scaled.
DISTURBANCE = 2.0**-40
SAMPLES = 16
_SMALLEST_THAT_FLOAT64_HOLDS = 2.0**-50
# A real rounding is at most one roundoff, so choices are tried with operands off by a normal with this deviation.
_WAVERING = 1.5


def rounded(graph: Graph, watch: Callable[[int, Array], None] | None = None) -> Step:
    """A replay step that rounds at the boundaries of source operators, as real kernels do."""

    def step(index: int, primitive: Primitive, args: list[Array]) -> Array:
        result = primitive.kernel(*args, **graph.nodes[index].params)
        if index in graph.stored:
            result = round_to(result, graph.stored[index])
        if watch:
            watch(index, result)
        return result

    return step


class Disturbed:
    """Replays in which each arithmetic result is off by a random rounding error, with every choice held."""

    def __init__(
        self, graph: Graph, precision: Precision, batch: int, *, inputs_too: bool = False, seed: int = 0
    ) -> None:
        self.graph = graph
        self.precision = precision
        self.batch = min(1 << (batch.bit_length() - 1), SAMPLES)
        self.inputs_too = inputs_too  # For values that were worked out from the inputs before those were rounded.
        self.gain = precision.roundoff / DISTURBANCE
        self.random = np.random.default_rng(seed)

    def sample(self, wanted: Sequence[int], changes: Mapping[int, Array]) -> list[Array]:
        """Return one batch of disturbed values of the wanted nodes."""
        return Replay.of_everything(self.graph, wanted)(changes, self._step)

    def noise(self, wanted: Sequence[int], changes: Mapping[int, Array], samples: int = SAMPLES) -> list[Array]:
        """Return the RMS rounding error of each wanted node."""
        totals = [np.zeros(self.graph.values[index].shape) for index in wanted]
        count = 0
        for errors in self._errors(wanted, changes, samples):
            count += self.batch
            for total, error in zip(totals, errors, strict=True):
                np.hypot(total, np.hypot.reduce(error, 0, initial=0.0), out=total)
        return [total / math.sqrt(count) for total in totals]

    def wavering_choices(self, choices: Sequence[int], ties: Mapping[int, Array]) -> Iterator[dict[int, Array]]:
        """Yield batches of other outcomes that rounding could give to choices that are close, but no exact tie."""
        nodes, values = self.graph.nodes, self.graph.values
        operands = sorted({arg for index in choices for arg in nodes[index].args if values[arg].dtype.kind == "f"})
        thresholds = [arg for arg in operands if nodes[arg].primitive is None and arg not in self.graph.inputs]
        of_thresholds = {arg: round_to(values[arg], self.precision.name) - values[arg] for arg in thresholds}
        for errors in self._errors(operands, {}, SAMPLES):
            error_of = dict(zip(operands, errors, strict=True)) | of_thresholds
            for scale in (_WAVERING, -_WAVERING):
                moved = {
                    arg: values[arg] + scale * np.nan_to_num(error_of[arg], posinf=0, neginf=0) for arg in operands
                }
                outcomes = {}
                for index in choices:
                    primitive, args, params, _ = nodes[index]
                    assert primitive
                    outcome = primitive.kernel(*(moved.get(arg, values[arg]) for arg in args), **params)
                    outcome = np.where(ties.get(index, False), values[index], outcome)
                    if (outcome != values[index]).any():
                        outcomes[index] = outcome
                if outcomes:
                    yield outcomes

    def largest_free_change(self, wanted: Sequence[int]) -> list[Array]:
        """Return how far each wanted node moves at most under errors of their true size, with no choice held."""
        replay = Replay.of_everything(self.graph, wanted, FREE)
        step = partial(self._step, amplitude=max(self.precision.roundoff, _SMALLEST_THAT_FLOAT64_HOLDS))
        largest = [np.zeros(self.graph.values[index].shape) for index in wanted]
        for _ in range(0, SAMPLES, self.batch):
            for so_far, index, values in zip(largest, wanted, replay({}, step), strict=True):
                np.fmax(so_far, np.fmax.reduce(np.abs(values - self.graph.values[index])), out=so_far)
        return largest

    def _errors(self, wanted: Sequence[int], changes: Mapping[int, Array], samples: int) -> Iterator[list[Array]]:
        graph = self.graph
        replay = Replay.of_everything(graph, wanted)
        exact = Replay(graph, changes, wanted)(changes)
        for _ in range(0, samples, self.batch):
            inputs = dict(changes)
            for index in graph.inputs if self.inputs_too else ():
                if (values := inputs.get(index, graph.values[index])).dtype.kind == "f":
                    inputs[index] = self._disturb(values, np.abs(values))
            disturbed = replay(inputs, self._step)
            yield [(np.asarray(new, float) - old) * self.gain for new, old in zip(disturbed, exact, strict=True)]

    def _step(self, index: int, primitive: Primitive, args: list[Array], amplitude: float = DISTURBANCE) -> Array:
        params = self.graph.nodes[index].params
        if primitive.role is Role.FACTORS:
            matrix = args[0]
            size = matrix.shape[-1] * np.abs(matrix[:1]).max((-2, -1), keepdims=True, initial=0.0)
            args = [self._disturb(matrix, np.broadcast_to(size, matrix[:1].shape), amplitude), *args[1:]]
        result = primitive.kernel(*args, **params)
        if primitive.role not in (Role.ROUNDS, Role.SUMS, Role.FACTORS) or result.dtype.kind != "f":
            return result
        first = [arg[:1] for arg in args]
        magnitude = np.abs(result[:1])
        if primitive.role is Role.SUMS:
            size = magnitude + self._size_of_terms(primitive, first, params)
        else:
            size = primitive.size(result[:1], *first, **params) if primitive.size else magnitude
        return self._disturb(
            result, size + np.minimum(magnitude, self.precision.underflow) / self.precision.roundoff, amplitude
        )

    def _size_of_terms(self, primitive: Primitive, args: list[Array], params: Mapping[str, object]) -> Array:
        """Each term may be rounded once, and each partial sum again in the accumulator's type."""

        def total(transform: np.ufunc) -> Array:
            return primitive.kernel(*(transform(arg) if arg.dtype.kind == "f" else arg for arg in args), **params)

        magnitudes = np.abs(total(np.abs))
        length = np.fmin(np.sqrt(np.abs(total(np.square))), magnitudes)
        count = primitive.kernel(*((arg != 0) * 1.0 if arg.dtype.kind == "f" else arg for arg in args), **params)
        size: Array = length + magnitudes * np.sqrt(np.abs(count)) / 4 * self.precision.accumulator_share
        return size

    def _disturb(self, values: Array, size: Array, amplitude: float = DISTURBANCE) -> Array:
        normal = self.random.standard_normal((self.batch, *values.shape[1:]), np.float32)
        disturbed: Array = values + np.where(np.isfinite(size), size * amplitude, 0.0) * normal
        return disturbed
