"""Each row, head and column of a gradient, held to its own size.

The bounds of a whole tensor grant each component the rounding of the largest one. A dropped tail of small values, or
garbage where a slice should be empty, hides under that.
"""

from typing import NamedTuple

import numpy as np

from gaudit.checks import policy as limits
from gaudit.checks.errors import slice_norms
from gaudit.checks.rounding.standing import Standing
from gaudit.records.dtypes import Array, Shape
from gaudit.records.pairs import natural_shape


class Slices(NamedTuple):
    """Some slices along one axis."""

    axis: int | None  # None for the rows of a tensor with more than two axes, counted through.
    positions: Array
    components: Array  # A row for each slice: where its components lie in the tensor.
    bound: Array  # Of the norm of each one's error, with a row for each upstream.

    def norms(self, values: Array) -> Array:
        """Of values that have a last axis of all these components."""
        return np.asarray(np.linalg.norm(values.reshape(*values.shape[:-1], *self.components.shape), axis=-1))

    def beyond(self, norms: Array, more: Array) -> "Slices":
        """Widen the bounds, and keep the slices that are still beyond them under some upstream."""
        bound = self.bound + np.where(np.isnan(more), np.inf, more)
        bound = np.where(norms > bound, bound, np.inf)
        kept = (bound < np.inf).any(0)
        return Slices(self.axis, self.positions[kept], self.components[kept], bound[:, kept])


def suspect_slices(standing: Standing, shape: Shape, upstreams: Array) -> list[Slices]:
    """For each axis, the slices that are furthest beyond the rounding of their own values."""
    policy, size, found = standing.policy, standing.errors.components, []
    is_safe = 1e-140 < standing.largest.max() < 1e140  # To square.
    if len(shape) < 2 or policy.tolerance or policy.at_edge or not is_safe:
        return []
    floor = limits.ROUNDINGS_UNDER_A_SLICE * policy.precision.accumulator_roundoff * standing.largest
    measured = slice_norms(standing.pair, shape)
    for axis in (*range(len(natural_shape(shape))), *[None] * (len(shape) > 2)):
        errors, norms = measured[-1 if axis is None else axis]
        if (count := errors.shape[-1]) < 2 or (length := size // count) < limits.SHORTEST_SLICE:
            continue
        bound = limits.SHARES_FOR_A_SLICE * policy.share * np.maximum(norms, upstreams * norms[-1])
        bound += (floor + policy.precision.underflow) * length**0.5
        excess = (errors / bound).max(0)
        if most := min(np.count_nonzero(excess > 1), max(1, limits.COMPONENTS_OF_SLICES // length)):
            positions = np.sort(np.argsort(-excess)[:most])
            found.append(Slices(axis, positions, _components(shape, axis, positions), bound[:, positions]))
    return found


def _components(shape: Shape, axis: int | None, positions: Array) -> Array:
    if axis is None:
        return np.asarray(positions[:, None] * shape[-1] + np.arange(shape[-1]))
    before, after = (int(np.prod(each)) for each in (shape[:axis], shape[axis + 1 :]))
    first = (np.arange(before)[:, None] * shape[axis] * after + np.arange(after)).ravel()
    return np.asarray(positions[:, None] * after + first)
