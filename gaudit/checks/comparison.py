"""Values beside the ones that they should equal, and what that shows."""

import math
from typing import NamedTuple

import numpy as np

from gaudit.checks.policy import SAFETY, SAFETY_IN_FLOAT64
from gaudit.problems.space import Space
from gaudit.records.case import Tolerance
from gaudit.records.dtypes import FLOAT64, Array, Precision, Shape
from gaudit.records.findings import Component
from gaudit.records.pairs import is_complex
from gaudit.records.results import Picture

_WORST_SHOWN = 5
_PICTURE_SIDE = 48


def rounding_bound(reference: Array | float, noise: Array | float, precision: Precision) -> Array:
    """How far an honest result may be off, given a model of its rounding error."""
    safety = SAFETY_IN_FLOAT64 if precision is FLOAT64 else SAFETY
    bound: Array = safety * (noise + precision.roundoff * np.abs(reference) + precision.underflow)
    return np.where(np.isnan(bound), np.inf, bound)


def stated_bound(reference: Array, tolerance: Tolerance) -> Array:
    bound: Array = tolerance.atol + tolerance.rtol * np.abs(reference)
    return bound


def finite(values: Array) -> Array:
    """The values, with 0 in place of those that are not finite."""
    return np.where(np.isfinite(values), values, 0.0)


def length(values: Array) -> float:
    """The Euclidean length, free of overflow and underflow."""
    if 1e-140 < (plain := float(np.linalg.norm(values))) < 1e140:
        return plain
    largest = float(np.abs(values).max(initial=0.0))
    return largest * float(np.linalg.norm(values / largest)) if 0 < largest < math.inf else largest


def rms(values: Array) -> float:
    """The root mean square, with what is not finite counted as 0."""
    return length(finite(values)) / math.sqrt(max(values.size, 1))


def typical_sizes(space: Space, values: Array) -> Array:
    """Each component's magnitude plus the RMS of its tensor over all rows, which cancellation may leave behind."""
    sizes = np.abs(finite(values))
    for part in space.slices.values():
        sizes[..., part] += rms(sizes[..., part])
    return sizes


class Comparison(NamedTuple):
    """Arrays of shape (rows, components), with a row for each upstream."""

    actual: Array
    reference: Array
    bound: Array
    judged: Array

    @classmethod
    def of(cls, actual: Array, reference: Array, bound: Array | float, judged: Array | bool = True) -> "Comparison":
        return cls(*np.broadcast_arrays(np.atleast_2d(actual), reference, bound, judged))

    @property
    def error(self) -> Array:
        """The distance between the two: 0 where they are the same infinity or both NaN, and infinite at a lone NaN."""
        distance: Array = np.subtract(self.actual, self.reference, dtype=float)
        if np.abs(distance, out=distance).max(initial=0.0) < np.inf:
            return distance if self.judged.all() else np.multiply(distance, self.judged, out=distance)
        is_same = (self.actual == self.reference) | (np.isnan(self.actual) & np.isnan(self.reference))
        return np.where(is_same | ~self.judged, 0.0, np.where(np.isnan(distance), np.inf, distance))

    @property
    def wrong(self) -> Array:
        error = self.error
        wrong: Array = (error > self.bound) | (error == np.inf)
        return wrong

    @property
    def excess(self) -> Array:
        error = self.error
        return np.where(error == 0, 0.0, np.where(error == np.inf, np.inf, error / self.bound))

    def part(self, components: slice | Array, rows: slice = slice(None)) -> "Comparison":
        return Comparison(*(array[rows, components] for array in self))

    def row(self, row: int) -> "Comparison":
        return self.part(slice(None), slice(row, row + 1))

    def widened(self, allowance: Array) -> "Comparison":
        return self._replace(bound=self.bound + allowance)

    def detectable(self) -> tuple[float, float]:
        """The negative control of a pass: the smallest relative error, and the absolute one, that would have failed."""
        magnitudes = np.where(self.judged & np.isfinite(self.reference), np.abs(self.reference), 0.0)
        relative = np.min((self.bound + self.error) / magnitudes, initial=np.inf, where=magnitudes > 0)
        return float(relative), float(self.bound.max(initial=0.0, where=self.judged))

    @property
    def relative_error(self) -> float:
        """The norm of the error, as a share of the reference's."""
        return float(np.divide(length(self.error), length(np.where(self.judged, finite(self.reference), 0.0))))

    def worst_row(self) -> int:
        """The first row that is wrong, as that is the case's own upstream if any is."""
        return int(self.wrong.any(1).argmax())

    def worst(self, shape: Shape) -> tuple[Component, ...]:
        row = self.row(self.worst_row())
        (wrong,) = np.nonzero(row.wrong[0])
        order = np.lexsort((-row.error[0, wrong], -row.excess[0, wrong]))
        if is_complex(shape):
            return row._whole_numbers(wrong[order[: 2 * _WORST_SHOWN]], shape)
        return tuple(
            Component(tuple(map(int, np.unravel_index(at, shape))), *(float(array[0, at]) for array in row[:3]))
            for at in wrong[order[:_WORST_SHOWN]]
        )

    def _whole_numbers(self, parts: Array, shape: Shape) -> tuple[Component, ...]:
        """The complex numbers to which these parts belong, each with the bound of the first of its parts."""
        firsts: dict[int, int] = {}
        for part in parts.tolist():
            firsts.setdefault(part // 2, part)
        return tuple(
            Component(
                tuple(map(int, np.unravel_index(at, shape[:-1]))),
                complex(*self.actual[0, 2 * at : 2 * at + 2]),
                complex(*self.reference[0, 2 * at : 2 * at + 2]),
                float(self.bound[0, part]),
            )
            for at, part in list(firsts.items())[:_WORST_SHOWN]
        )

    def picture(self, shape: Shape) -> Picture:
        """Each cell shows its worst component. One that was not judged ranks at -1, and padding at -2."""
        if is_complex(shape):  # Of each number, the part that is worse.
            is_imaginary = np.diff(self.excess[self.worst_row()].reshape(-1, 2)).ravel() > 0
            return self.part(2 * np.arange(len(is_imaginary)) + is_imaginary).picture(shape[:-1])
        row, width = self.worst_row(), shape[-1] if shape else 1
        excess = np.where(self.judged[row], self.excess[row], -1.0).reshape(-1, width)
        cells = [math.ceil(size / _PICTURE_SIDE) for size in excess.shape]  # What one cell covers, down and across.
        padding = [(0, -size % cell) for size, cell in zip(excess.shape, cells, strict=True)]

        def by_cell(matrix: Array) -> Array:
            padded = np.pad(matrix.reshape(excess.shape).astype(float), padding, constant_values=-2.0)
            grid = padded.reshape(len(padded) // cells[0], cells[0], -1, cells[1]).swapaxes(1, 2)
            return grid.reshape(*grid.shape[:2], -1)

        worst = by_cell(excess).argmax(-1, keepdims=True)
        actual, reference, shown = (
            np.take_along_axis(by_cell(matrix), worst, -1)[..., 0]
            for matrix in (self.actual[row], self.reference[row], excess)
        )
        return Picture(actual.tolist(), reference.tolist(), np.where(shown < 0, np.nan, shown).tolist(), shape)
