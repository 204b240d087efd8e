"""Numbers and tables that differ between recordings of one model, as formulas in the sizes of its dynamic axes."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import combinations_with_replacement
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gaudit.records.dtypes import Array

Linear: TypeAlias = tuple[int, ...]  # A constant, and a factor for each axis.

_MOST_FACTORS, _MOST_KINDS_OF_FACTOR = 4, 12
_MOST_LISTED = 64  # Elements that each get a formula of their own.


class NoFormula(Exception):
    pass


class Formula(NamedTuple):
    """`scale * product(factors) + offset`."""

    scale: int
    factors: tuple[Linear, ...] = ()
    offset: int = 0

    def at(self, sizes: Sequence[Any]) -> Any:
        """The sizes may be numbers, arrays or wires."""
        terms = [_plus(_total(each[1:], sizes), each[0]) for each in self.factors]
        return _plus(_times(reduce(lambda a, b: a * b, terms), self.scale) if terms else self.scale, self.offset)


class Listed(NamedTuple):
    """A small tensor of one shape, with a formula for each element."""

    shape: tuple[int, ...]
    elements: list[Formula]


class Ramp(NamedTuple):
    """A tensor whose elements rise by a fixed step along each axis, as positions and offsets do."""

    shape: list[Formula]
    first: Formula
    steps: list[Formula]


def _times(value: Any, factor: int) -> Any:
    return value if factor == 1 else value * factor


def _plus(value: Any, number: int) -> Any:
    return value + number if number else value


def _total(factors: Sequence[int], sizes: Sequence[Any]) -> Any:
    return reduce(lambda a, b: a + b, (_times(size, each) for each, size in zip(factors, sizes, strict=True) if each))


class Fitter:
    """`samples` has the sizes of the axes in each recording. The one at `1 + axis` has that axis larger by 1.

    Those determine a linear formula, and the others must bear it out. `lengths` are numbers that may be factors.
    """

    def __init__(self, samples: Sequence[Sequence[int]], lengths: Iterable[tuple[int, ...]]) -> None:
        self.samples = samples
        own = (self._linear(each) for each in (*zip(*samples, strict=True), *dict.fromkeys(lengths)))
        reduced = (tuple(number // math.gcd(*each) for number in each) for each in own if each and any(each[1:]))
        self._factors = list(dict.fromkeys(reduced))[:_MOST_KINDS_OF_FACTOR]
        self._known: dict[tuple[int, ...], Formula | None] = {}

    def number(self, values: Iterable[int]) -> Formula:
        """Return the formula that gives these values in the recordings."""
        if (key := tuple(map(int, values))) not in self._known:
            fitting = (each for each in self._candidates(key) if tuple(map(each.at, self.samples)) == key)
            self._known[key] = next(fitting, None)
        if (formula := self._known[key]) is None:
            raise NoFormula
        return formula

    def tensor(self, arrays: Sequence[Array]) -> Listed | Ramp:
        first = arrays[0]
        is_whole = all(np.isfinite(each).all() and (each == np.trunc(each * 1.0)).all() for each in arrays)
        if first.dtype.kind == "b" or not is_whole or any(each.ndim != first.ndim or not each.size for each in arrays):
            raise NoFormula
        if first.size <= _MOST_LISTED and all(each.shape == first.shape for each in arrays):
            return Listed(first.shape, list(map(self.number, zip(*map(np.ravel, arrays), strict=True))))
        ramps = [_ramp_of(each.astype(np.int64)) for each in arrays]
        start, *steps = map(self.number, zip(*ramps, strict=True))
        return Ramp(list(map(self.number, zip(*(each.shape for each in arrays), strict=True))), start, steps)

    def _linear(self, values: Sequence[int]) -> Linear | None:
        factors = [values[1 + axis] - values[0] for axis in range(len(self.samples[0]))]
        rests = {value - sum(map(int.__mul__, factors, at)) for value, at in zip(values, self.samples, strict=True)}
        return (*rests, *factors) if len(rests) == 1 else None

    def _candidates(self, values: tuple[int, ...]) -> Iterator[Formula]:
        if linear := self._linear(values):
            yield Formula(1, (linear,)) if any(linear[1:]) else Formula(values[0])
        for count in range(2, _MOST_FACTORS + 1):
            for factors in combinations_with_replacement(self._factors, count):
                first, last = (Formula(1, factors).at(self.samples[at]) for at in (0, -1))
                if first != last:
                    scale = (values[-1] - values[0]) // (last - first)
                    yield Formula(scale, factors, values[0] - scale * first)


def _ramp_of(values: Array) -> list[int]:
    """Its first element, and its step along each axis."""
    first = int(values.flat[0])
    steps = [int(values.take(min(1, size - 1), axis).flat[0]) - first for axis, size in enumerate(values.shape)]
    rises = np.ix_(*(step * np.arange(size) for step, size in zip(steps, values.shape, strict=True)))
    if not np.array_equal(values, sum(rises, np.array(first))):
        raise NoFormula
    return [first, *steps]
