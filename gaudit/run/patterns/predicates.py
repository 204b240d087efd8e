"""The plain statements about sweep variables from which a rule is built."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from gaudit.records.case import spell_value
from gaudit.records.dtypes import Array

Statement: TypeAlias = tuple[str, Array, int]  # Its words, where it holds, and its oddness.
_DIVISORS = (*range(3, 17), *(2**power for power in range(5, 13)))
_MOST_VALUES = 32  # Of one variable, that a predicate may name.
_MOST_PAIRED = 8  # Variables that are compared with one another.
_TILE_SIZES = (4, 8, 16, 32, 64)
_LARGEST_EXACT = 2**53


class Predicate(NamedTuple):
    text: str
    holds: int  # One bit for each case.
    oddness: int  # Of two rules that are equally long, the less odd is told.
    place: int  # In the sentence.


def bits(flags: npt.ArrayLike) -> int:
    return int.from_bytes(np.packbits(np.asarray(flags, bool), bitorder="little").tobytes(), "little")


def predicates(points: Sequence[Mapping[str, Any]], failing: Sequence[bool]) -> list[Predicate]:
    """Return the predicates that tell some points from others. Of those that say the same, the plainest is kept."""
    plainest: dict[int, Predicate] = {}
    for place, (text, flags, oddness) in enumerate(_statements(points, np.asarray(failing))):
        holds = bits(flags)
        if 0 < holds.bit_count() < len(points) and (holds not in plainest or oddness < plainest[holds].oddness):
            plainest[holds] = Predicate(text, holds, oddness, place)
    return list(plainest.values())


def _statements(points: Sequence[Mapping[str, Any]], failing: Array) -> Iterator[Statement]:
    numbers: dict[str, Array] = {}
    for name, values in _variables(points):
        if all(type(value) in (int, float) and abs(value) < _LARGEST_EXACT for value in values):
            numbers[name] = np.asarray(values)
            yield from _about_a_number(name, numbers[name], failing)
        else:
            spelt, codes = np.unique([spell_value(value) for value in values], return_inverse=True)
            for code in _telling_values(codes, failing):
                yield f"{name} == {spelt[code]}", codes == code, 1
                yield f"{name} != {spelt[code]}", codes != code, 2
    for (a, first), (b, second) in combinations(list(numbers.items())[:_MOST_PAIRED], 2):
        yield from _about_two_numbers(b, second, a, first)


def _variables(points: Sequence[Mapping[str, Any]]) -> Iterator[tuple[str, list[Any]]]:
    """Each variable that all the points have, and for one that holds shapes, their ranks and their outer sizes."""
    for name in points[0]:
        if all(name in point for point in points):
            values = [point[name] for point in points]
            yield name, values
            if all(isinstance(value, list | tuple) for value in values):
                yield f"len({name})", [len(value) for value in values]
                if all(values):
                    yield from ((f"{name}[{axis}]", [value[axis] for value in values]) for axis in (0, -1))


def _telling_values(values: Array, failing: Array) -> list[Any]:
    """All the values if they are few, and otherwise those next to a change in how the cases fare."""
    distinct, codes = np.unique(values, return_inverse=True)
    if len(distinct) <= _MOST_VALUES:
        return list(distinct.tolist())
    failures = np.bincount(codes, weights=failing)
    fate = np.sign(failures) + (failures == np.bincount(codes))  # None fails, some do, or all do.
    changes = np.flatnonzero(np.diff(fate))
    beside: list[Any] = distinct[np.union1d(changes, changes + 1)].tolist()
    half = _MOST_VALUES // 2
    return beside if len(beside) <= _MOST_VALUES else beside[:half] + beside[-half:]


def _about_a_number(name: str, values: Array, failing: Array) -> Iterator[Statement]:
    for value in _telling_values(values, failing):
        yield f"{name} >= {value}", values >= value, 2
        yield f"{name} <= {value}", values <= value, 2
        yield f"{name} == {value}", values == value, 1
        yield f"{name} != {value}", values != value, 3
    if values.dtype.kind != "i":
        return
    yield f"{name} even", values % 2 == 0, 2
    yield f"{name} odd", values % 2 == 1, 2
    for divisor in _DIVISORS:
        yield from _and_its_opposite(name, f"a multiple of {divisor}", values % divisor == 0, 3)
    yield from _and_its_opposite(name, "a power of two", (values > 0) & (values & (values - 1) == 0), 3)
    for divisor in _TILE_SIZES:  # One element past a whole number of vectors or tiles.
        yield f"{name} % {divisor} == 1", values % divisor == 1, 5


def _about_two_numbers(a: str, first: Array, b: str, second: Array) -> Iterator[Statement]:
    yield f"{a} == {b}", first == second, 2
    yield f"{a} != {b}", first != second, 2
    yield f"{a} > {b}", first > second, 3
    yield f"{a} < {b}", first < second, 3
    yield f"{a} >= {b}", first >= second, 3
    yield f"{a} <= {b}", first <= second, 3
    if first.dtype.kind == second.dtype.kind == "i":
        yield from _and_its_opposite(a, f"a multiple of {b}", _is_multiple(first, second), 4)
        yield from _and_its_opposite(b, f"a multiple of {a}", _is_multiple(second, first), 4)


def _is_multiple(values: Array, divisors: Array) -> Array:
    remainders = np.where(divisors == 0, values, values % np.where(divisors == 0, 1, divisors))
    return np.asarray(remainders == 0)


def _and_its_opposite(name: str, quality: str, flags: Array, oddness: int) -> Iterator[Statement]:
    yield f"{name} {quality}", flags, oddness
    yield f"{name} not {quality}", ~flags, oddness
