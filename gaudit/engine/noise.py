"""What rounding does to a graph's values: by imitation, and by disturbing every arithmetic result."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from gaudit.engine import buffers
from gaudit.engine.graph import Graph, Primitive, Role
from gaudit.engine.replay import Replay, Step
from gaudit.records.dtypes import Array, Precision, round_to

# Float64 cannot hold a disturbance as small as its own roundoff, so this one is used and the effect scaled.
DISTURBANCE = 2.0**-40
SAMPLES = 16
_MOST_DRAWN = 131_071  # A prime, so that the period fits no axis.


def rounded(graph: Graph) -> Step:
    """A replay step that rounds at the boundaries of source operators, as real kernels do."""

    def step(index: int, primitive: Primitive, args: list[Array]) -> Array:
        result = primitive.kernel(*args, **graph.nodes[index].params)
        if (dtype := graph.stored.get(index, "float64")) == "float64":
            return result
        if result.size < buffers.SMALLEST or dtype == "bfloat16" or not result.flags.c_contiguous:
            return round_to(result, dtype)
        with np.errstate(all="ignore"):  # A ufunc converts in small pieces, so it needs no narrow copy.
            return np.asarray(np.positive(result, out=buffers.empty(result.shape), dtype=dtype))

    return step


class Disturbed:
    """Replays in which each arithmetic result is off by a random rounding error, with every choice held."""

    def __init__(self, graph: Graph, precision: Precision, batch: int, *, inputs_too: bool = False) -> None:
        self.graph = graph
        self.precision = precision
        self.batch = min(1 << (batch.bit_length() - 1), SAMPLES)
        self.inputs_too = inputs_too  # For values that were worked out from the inputs before those were rounded.
        self.gain = precision.roundoff / DISTURBANCE
        self.random = np.random.default_rng(0)

    def noise(self, wanted: Sequence[int], changes: Mapping[int, Array], samples: int = SAMPLES) -> list[Array]:
        """Return the RMS rounding error of each wanted node."""
        # The modulus of a complex number is several times quicker than `hypot`, and as safe from overflow.
        totals = [np.zeros(self.graph.outlines[index].shape, complex) for index in wanted]
        count = 0
        for errors in self._errors(wanted, changes, samples):
            count += self.batch
            for total, error in zip(totals, errors, strict=True):
                total.imag = error if len(error) == 1 else np.hypot.reduce(error, 0)
                total.real = np.abs(total)
        return [total.real / math.sqrt(count) for total in totals]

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

    def _step(self, index: int, primitive: Primitive, args: list[Array]) -> Array:
        params = self.graph.nodes[index].params
        if primitive.role is Role.FACTORS:
            matrix = args[0]
            size = matrix.shape[-1] * np.abs(matrix[:1]).max((-2, -1), keepdims=True, initial=0.0)
            args = [self._disturb(matrix, np.broadcast_to(size, matrix[:1].shape)), *args[1:]]
        result = primitive.kernel(*args, **params)
        if primitive.role not in (Role.ROUNDS, Role.SUMS, Role.FACTORS) or result.dtype.kind != "f":
            return result
        first = [arg[:1] for arg in args]
        magnitude = np.abs(result[:1])
        if primitive.name in ("add", "sub") and all(np.isin(arg, (0, 1)).all() for arg in args):
            return result  # Arithmetic on a mask is exact, and `(1 - mask) * -3.4e38` would blow up any error in it.
        if primitive.role is Role.SUMS:
            size = magnitude + self._size_of_terms(primitive, first, params)
        else:
            size = primitive.size(result[:1], *first, **params) if primitive.size else magnitude
        return self._disturb(result, size + np.minimum(magnitude, self.precision.underflow) / self.precision.roundoff)

    def _size_of_terms(self, primitive: Primitive, args: list[Array], params: Mapping[str, object]) -> Array:
        """Each term may be rounded once, and each partial sum again in the accumulator's type."""

        def total(transform: np.ufunc) -> Array:
            return primitive.kernel(*(transform(arg) if arg.dtype.kind == "f" else arg for arg in args), **params)

        magnitudes = np.abs(total(np.abs))
        length = np.fmin(np.sqrt(np.abs(total(np.square))), magnitudes)
        if not self.precision.accumulator_share:
            return np.asarray(length)
        count = primitive.kernel(*((arg != 0) * 1.0 if arg.dtype.kind == "f" else arg for arg in args), **params)
        size: Array = length + magnitudes * np.sqrt(np.abs(count)) / 4 * self.precision.accumulator_share
        return size

    def _disturb(self, values: Array, size: Array) -> Array:
        shape = (self.batch, *values.shape[1:])
        count = math.prod(shape)
        # Drawing costs more than all else here, so in a large array the numbers repeat, each time with a fresh sign.
        normal = self.random.standard_normal(min(count, _MOST_DRAWN), np.float32)
        signs = self.random.choice((-1.0, 1.0), count // _MOST_DRAWN + 1) if count > _MOST_DRAWN else np.ones(1)
        disturbed: Array = np.outer(DISTURBANCE * signs, normal).reshape(-1)[:count].reshape(shape)
        disturbed *= size if np.isfinite(size.max(initial=0.0)) else np.where(np.isfinite(size), size, 0.0)
        disturbed += values
        return disturbed
