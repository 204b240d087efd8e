"""Directions in which to difference a function. Each component belongs to at most one probe."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gaudit.checks.differentiable import Differentiable
from gaudit.records.dtypes import FLOAT64, Array

# Each component gets a probe of its own in an input up to this size, while one evaluation each costs so many elements.
_SINGLES_WHEN_FINE = (32, 3e5)
_SINGLES_WHEN_COARSE = (128, 3e6)  # In a narrow dtype, a random direction drowns in rounding.
_OCTAVES_PER_BAND = 10
_MOST_BANDS, _FEWEST_BANDS, _ELEMENTS_FOR_BANDS = 24, 3, 1.5e8
_CHUNK = 1 << 16
_NO_EFFECT = -2000  # Below the exponent of any float.


def chunks(part: slice) -> Iterator[slice]:
    """Pieces that fit the cache, so that a pass over a large vector needs no large temporaries."""
    return (slice(start, min(start + _CHUNK, part.stop)) for start in range(part.start, part.stop, _CHUNK))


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
    group: Array  # The probe of each component; `count` for none.
    direction: Array
    count: int

    def directions(self, which: Array) -> Array:
        rows: Array = self.direction * (self.group == which[:, None])
        return rows

    def claims(self, function: Differentiable, gradients: Array) -> Claims:
        parts, bins = function.domain.slices.values(), self.count + 1
        slopes, squares = np.zeros((2, len(parts), bins, len(gradients)))
        lengths, members = np.zeros((2, len(parts), bins))
        for position, part in enumerate(parts):
            for chunk in chunks(part):
                group, direction = self.group[chunk].astype(np.intp), self.direction[chunk].astype(float)
                lengths[position] += np.bincount(group, np.abs(direction), bins)
                members[position] += np.bincount(group, minlength=bins)
                for row, terms in enumerate(gradients[:, chunk] * direction):
                    slopes[position, :, row] += np.bincount(group, terms, bins)
                    squares[position, :, row] += np.bincount(group, terms * terms, bins)
        return Claims(slopes[:, :-1], squares[:, :-1], (lengths / np.maximum(members, 1))[:, :-1])


def single_probes(components: Array, scale: Array) -> Probes:
    group = np.full(len(scale), len(components), np.int32)
    group[components] = np.arange(len(components))
    return Probes(group, _power_of_two(scale), len(components))


def plan_probes(function: Differentiable, gradients: Array, included: Array, scale: Array | None, seed: int) -> Probes:
    """Probe small inputs component by component, and the rest in random directions.

    Those components are grouped by the size of their effect, so that large ones cannot drown small ones, and those
    claimed to be zero form a group of their own. With no `scale`, steps follow each input's typical magnitude.
    """
    domain, random = function.domain, np.random.default_rng([seed, 2])
    direction = np.empty(domain.size, np.float64 if scale is not None or domain.size < _CHUNK else np.float32)
    octave = np.empty(domain.size, np.int16)
    singles: list[Array] = []
    top = _NO_EFFECT
    small, budget = _SINGLES_WHEN_FINE if function.precision is FLOAT64 else _SINGLES_WHEN_COARSE
    for name, part in domain.slices.items():
        members = int(np.count_nonzero(included[part]))
        is_small = members <= small and function.affords(members + sum(map(len, singles)), budget)
        for chunk in chunks(part):
            size = np.maximum(np.abs(function.point[chunk]), function.typical[name]) if scale is None else scale[chunk]
            size = np.where(included[chunk], size, 0.0)
            if is_small:
                direction[chunk], octave[chunk] = _power_of_two(size), _NO_EFFECT
                continue
            uniform = random.random(len(size), np.float32) - 0.5
            direction[chunk] = size * (uniform + np.copysign(np.float32(0.5), uniform))
            effect = np.abs(gradients[:, chunk]).max(0) * size
            octave[chunk] = np.where(effect > 0, np.frexp(effect)[1], _NO_EFFECT)
            top = max(top, int(octave[chunk].max()))
        if is_small:
            singles.append(part.start + np.flatnonzero(included[part]))

    alone = np.concatenate(singles) if singles else np.empty(0, np.intp)
    group = octave  # Overwritten in place, chunk by chunk.
    bands = int(np.clip(_ELEMENTS_FOR_BANDS / (6 * function.cost + 1), _FEWEST_BANDS, _MOST_BANDS))
    used = np.zeros(bands + 2, bool)
    grouped = included.copy()
    grouped[alone] = False
    for chunk in chunks(slice(0, domain.size)):
        band = np.where(
            octave[chunk] == _NO_EFFECT, bands, np.minimum((top - octave[chunk]) // _OCTAVES_PER_BAND, bands - 1)
        )
        group[chunk] = np.where(grouped[chunk], band, bands + 1)
        used |= np.bincount(group[chunk], minlength=len(used)) > 0
    first_single = int(used[:-1].sum())
    renumbered = np.append(np.cumsum(used[:-1]) - 1, first_single + len(alone)).astype(np.int16)
    for chunk in chunks(slice(0, domain.size)):
        group[chunk] = renumbered[group[chunk]]
    group[alone] = first_single + np.arange(len(alone))
    return Probes(group, direction, first_single + len(alone))


def _power_of_two(size: Array) -> Array:
    """Round down to powers of two, with which steps are exact. Zero stays zero."""
    mantissa, exponent = np.frexp(size)
    rounded: Array = np.ldexp(0.5 * (mantissa > 0), exponent)
    return rounded
