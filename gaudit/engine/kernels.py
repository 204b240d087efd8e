"""Numba loops. Each fills the outputs from `start` to `stop`, adding in the same order as its NumPy twin."""

import math
from collections.abc import Callable

import numba

from gaudit.records.dtypes import Array


def _compiled(loop: Callable[..., None]) -> Callable[..., None]:
    try:
        kernel: Callable[..., None] = numba.njit(nogil=True, cache=True)(loop)
    except RuntimeError:  # Neither the install nor the user's cache folder can be written.
        kernel = numba.njit(nogil=True)(loop)
    return kernel


@_compiled
def scan(start: int, stop: int, factors: Array, terms: Array, result: Array) -> None:
    for row in range(start, stop):
        carried = result[row, 0] = terms[row, 0]
        for t in range(1, terms.shape[1]):
            carried = result[row, t] = factors[row, t - 1] * carried + terms[row, t]


@_compiled
def take_rows(start: int, stop: int, table: Array, ids: Array, result: Array) -> None:
    if table.shape[1] == 1:  # Setting up a vector loop would cost more than the copy.
        for position in range(start, stop):
            result[position, 0] = table[ids[position], 0]
        return
    for position in range(start, stop):
        row = ids[position]
        for column in range(table.shape[1]):
            result[position, column] = table[row, column]


@_compiled
def add_rows(start: int, stop: int, rows: Array, ids: Array, result: Array) -> None:
    result[start:stop] = 0
    width = rows.shape[1]
    for position in range(len(ids)):
        row = ids[position]
        if not start <= row < stop:
            continue
        if width == 1:
            result[row, 0] += rows[position, 0]
        else:
            for column in range(width):
                result[row, column] += rows[position, column]


@_compiled
def fold(start: int, stop: int, windows: Array, corners: Array, taps: Array, result: Array) -> None:
    for plane in range(start, stop):
        for tap in range(len(taps)):
            source, target = windows[plane, tap], result[plane, taps[tap] :]
            for window in range(len(corners)):
                target[corners[window]] += source[window]


@_compiled
def window_argmax(start: int, stop: int, planes: Array, taps: Array, result: Array) -> None:
    for plane in range(start, stop):
        values = planes[plane]
        for window in range(len(taps)):
            best, largest = taps[window, 0], -math.inf
            for tap in range(taps.shape[1]):
                position = taps[window, tap]
                value = values[position]
                best = position if (value > largest) | (value != value) else best
                rank = math.inf if value != value else value  # So that only a later NaN can beat a NaN.
                largest = rank if rank > largest else largest  # No branch, which random data would mispredict.
            result[plane, window] = best
