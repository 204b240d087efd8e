"""Recurrences along the last axis. Each round doubles the reach, so a length of n takes log2(n) rounds and no loop."""

from collections.abc import Callable

import numpy as np

from gaudit.onnx_export.lowerings.movement import padded, sliced
from gaudit.onnx_export.wires import Wire, alike, where


def _reaches(length: int) -> list[int]:
    return [1 << power for power in range((length - 1).bit_length())]


def _shifted(x: Wire, by: int, fill: float, reverse: bool = False) -> Wire:
    """Move the elements towards the end, or with `reverse` towards the start."""
    if reverse:
        return padded(sliced(x, np.s_[..., by:]), -1, 0, by, fill)
    return padded(sliced(x, np.s_[..., :-by]), -1, by, 0, fill)


def _scan(factors: Wire, terms: Wire, reverse: bool = False) -> Wire:
    factors, total = alike(factors, terms)
    carry = padded(factors, -1, int(not reverse), int(reverse), 0)
    for reach in _reaches(terms.shape[-1]):
        total = (total + carry * _shifted(total, reach, 0, reverse)).shaped(terms.shape)
        carry = (carry * _shifted(carry, reach, 0, reverse)).shaped(terms.shape)
    return total


def _cumprod(x: Wire) -> Wire:
    for reach in _reaches(x.shape[-1]):
        x = (x * _shifted(x, reach, 1)).shaped(x.shape)
    return x


def _running_argmax(x: Wire) -> Wire:
    shape, (x,) = x.shape, alike(x, least="i")
    positions = np.arange(shape[-1])
    best = x.draft.constant(np.broadcast_to(positions, shape))
    for reach in _reaches(shape[-1]):
        earlier = _shifted(x, reach, 0)
        wins = (earlier > x) & x.draft.constant(positions >= reach)
        x, best = where(wins, earlier, x).shaped(shape), where(wins, _shifted(best, reach, 0), best).shaped(shape)
    return best


LOWERINGS: dict[str, Callable[..., Wire]] = {"scan": _scan, "cumprod": _cumprod, "running_argmax": _running_argmax}
