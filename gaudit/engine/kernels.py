"""Numba loops. Each fills the outputs from `start` to `stop`, adding in the same order as its NumPy twin."""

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
    for position in range(start, stop):
        row = ids[position]
        for column in range(table.shape[1]):
            result[position, column] = table[row, column]


@_compiled
def add_rows(start: int, stop: int, rows: Array, ids: Array, result: Array) -> None:
    for position in range(len(ids)):
        row = ids[position]
        if start <= row < stop:
            for column in range(rows.shape[1]):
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
            best = taps[window, 0]
            largest = values[best]
            for tap in range(1, taps.shape[1]):
                position = taps[window, tap]
                value = values[position]
                better = (value > largest) | (value != value)
                best = position if better else best
                largest = value if better else largest
            result[plane, window] = best
