"""Directions in which to difference a function. Each component belongs to at most one probe."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gaudit.checks.differentiable.base import Differentiable
from gaudit.checks.policy import (
    ELEMENTS_FOR_BANDS,
    FEWEST_BANDS,
    MOST_BANDS,
    OCTAVES_PER_BAND,
    QUICK_STEP,
    SINGLES_WHEN_COARSE,
    SINGLES_WHEN_FINE,
    Policy,
)
from gaudit.engine import buffers
from gaudit.problems.space import CHUNK, chunks
from gaudit.records.dtypes import FLOAT64, Array

_OCTAVES = 2049  # The exponents of float64, and a last place for "none".
_LARGE = 4_000_000  # From here on directions are kept in float32.


class Claims(NamedTuple):
    """What gradients predict for each probe, by input: arrays of shape (inputs, probes, upstreams)."""

    slopes: Array
    squares: Array  # Of the terms of each slope.
    strides: Array  # Shape (inputs, probes): the mean step that a component takes, or 0 where there is none.

    @property
    def total(self) -> Array:
        total: Array = self.slopes.sum(0)
        return total

    @property
    def weights(self) -> Array:
        """The Euclidean length of each probe's terms."""
        length = np.sqrt(self.squares.sum(0))
        weights: Array = np.maximum(np.where(length < np.inf, length, 0.0), np.abs(self.total))
        return weights


class Probes(NamedTuple):
    group: Array  # The probe of each component; `total` for none.
    direction: Array
    total: int

    def members(self, which: slice) -> Array:
        """A mask of the components of each of these probes."""
        masks: Array = self.group == np.arange(which.start, which.stop, dtype=self.group.dtype)[:, None]
        return masks

    def mask(self, is_chosen: Array) -> Array:
        """A mask of the components of all the chosen probes."""
        if is_chosen.all() or not is_chosen.any():
            return self.group < self.total if is_chosen.any() else np.zeros(len(self.group), bool)
        return np.append(is_chosen, False)[self.group]

    def walk(self, start: Array, point: Array, probe: int, offsets: Array) -> Iterator[Array]:
        """Move `point`, a copy of `start`, to each offset along one probe, and then back. The rest is not touched."""
        pieces: list[tuple[slice | Array, Array]] = []
        for chunk in chunks(slice(0, len(start))):
            is_member = self.group[chunk] == probe
            if 8 * np.count_nonzero(is_member) > len(is_member):
                pieces.append((chunk, self.direction[chunk] * is_member))
            elif (few := chunk.start + np.flatnonzero(is_member)).size:
                pieces.append((few, self.direction[few]))
        for offset in offsets:
            for where, direction in pieces:
                point[where] = start[where] + np.multiply(direction, offset, dtype=float)
            yield point
        for where, _ in pieces:
            point[where] = start[where]

    def moved(self, start: Array, probe: int, offset: float, part: slice) -> Array:
        """A part of `start`, moved along one probe."""
        if not (self.group[part] == probe).any():
            return start[part]
        point = buffers.empty([part.stop - part.start])
        for chunk in chunks(part):
            own = point[chunk.start - part.start : chunk.stop - part.start]
            np.multiply(self.direction[chunk] * (self.group[chunk] == probe), offset, out=own, dtype=float)
            own += start[chunk]
        return point

    def claims(self, function: Differentiable, gradients: Array) -> Claims:
        parts, bins, rows = function.domain.slices.values(), self.total + 1, len(gradients)
        sums = np.zeros((len(parts), 2 + 2 * rows, bins))
        for total, part in zip(sums, parts, strict=True):
            for chunk in chunks(part):
                group, columns = self.group[chunk], np.empty((2 + 2 * rows, chunk.stop - chunk.start))
                columns[0], columns[1] = 1, np.abs(self.direction[chunk])
                terms = np.multiply(gradients[:, chunk], self.direction[chunk], out=columns[2 : 2 + rows])
                np.square(terms, out=columns[2 + rows :])
                total += _sums_by_group(columns, group, bins)
        sums = sums[..., :-1].swapaxes(1, 2)
        return Claims(sums[..., 2 : 2 + rows], sums[..., 2 + rows :], sums[..., 1] / np.maximum(sums[..., 0], 1))


def _sums_by_group(columns: Array, group: Array, bins: int) -> Array:
    if bins * len(group) <= 8 * CHUNK:  # A product is the faster, but would carry a NaN into every group.
        sums: Array = columns @ (group == np.arange(bins, dtype=group.dtype)[:, None]).astype(float).T
        if np.isfinite(sums).all():
            return sums
    return np.array([np.bincount(group, column, bins) for column in columns])


def single_probes(components: Array, scale: Array) -> Probes:
    group = np.full(len(scale), len(components), np.int32)
    group[components] = np.arange(len(components))
    return Probes(group, _power_of_two(scale), len(components))


def plan_probes(
    function: Differentiable, gradients: Array, included: Array, scale: Array | None, policy: Policy
) -> Probes:
    """Probe small inputs component by component, and the rest in random directions.

    Those components are grouped by the size of their effect, so that large ones cannot drown small ones, and those
    claimed to be zero form a group of their own. With no `scale`, steps follow each input's typical magnitude.
    """
    domain = function.domain
    direction = np.zeros(domain.size, np.float64 if scale is not None or domain.size < _LARGE else np.float32)
    small, budget = SINGLES_WHEN_FINE if function.precision is FLOAT64 else SINGLES_WHEN_COARSE
    most = int(np.clip(ELEMENTS_FOR_BANDS / (6 * function.cost + 1), FEWEST_BANDS, MOST_BANDS))
    if policy.at_edge and function.precision is FLOAT64:
        small, most = 0, FEWEST_BANDS
    alone = np.empty(0, np.intp)
    grouped: list[slice] = []
    for name, part in domain.slices.items():
        members = int(np.count_nonzero(included[part]))
        for chunk in chunks(part) if members else ():
            size = np.maximum(np.abs(function.point[chunk]), function.typical[name]) if scale is None else scale[chunk]
            if scale is None and name in function.limits:  # A quick look then stays inside, on both sides.
                low, high = function.limits[name]
                room = np.minimum(function.point[chunk] - low, high - function.point[chunk])
                size = np.where(room > 0, np.minimum(size, room / (8 * QUICK_STEP)), size)
            np.copyto(direction[chunk], size, where=included[chunk])
        if members <= small and function.affords(members + len(alone), budget):
            alone = np.append(alone, part.start + np.flatnonzero(included[part]))
        elif members:
            grouped += chunks(part)
    direction[alone] = _power_of_two(direction[alone])

    group = np.full(domain.size, -1, np.int16)
    bands = _assign_bands(gradients, direction, grouped, group, most, policy.seed) if grouped else 0
    group[alone] = bands + np.arange(len(alone))
    group[group < 0] = bands + len(alone)
    return Probes(group, direction, bands + len(alone))


def _assign_bands(gradients: Array, direction: Array, pieces: list[slice], group: Array, most: int, seed: int) -> int:
    """In these pieces, make `direction` random and fill in `group`. Return the number of groups."""
    random = np.random.default_rng([seed, 2])
    present = np.zeros(_OCTAVES, bool)
    for chunk in pieces:
        size = direction[chunk]
        effect = np.abs(gradients[:, chunk]).max(0) * size
        # The exponent's bits, which are 0 for no effect; -1 for a component that takes no part.
        octave = np.where(size > 0, (effect.view(np.int64) >> 52) & 2047, -1)
        present[octave], group[chunk] = True, octave
        uniform = random.random(len(size), np.float32) - 0.5
        size *= uniform + np.copysign(np.float32(0.5), uniform)

    (octaves,) = np.nonzero(present[:-1])
    band = np.where(octaves > 0, np.minimum((octaves.max(initial=0) - octaves) // OCTAVES_PER_BAND, most - 1), most)
    used, numbers = np.unique(band, return_inverse=True)
    table = np.full(_OCTAVES, -1, np.int16)
    table[octaves] = numbers
    for chunk in pieces:
        group[chunk] = table.take(group[chunk])
    return len(used)


def _power_of_two(size: Array) -> Array:
    """Round down to powers of two, with which steps are exact. Zero stays zero."""
    mantissa, exponent = np.frexp(size)
    rounded: Array = np.ldexp(0.5 * (mantissa > 0), exponent)
    return rounded
