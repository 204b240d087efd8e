"""Fewer components that stand for a large tensor, so that judging it costs no more than reading it twice.

Every component is held against its plain bound, and each that is not within it is kept. The others matter only for
norms. They are sampled, the larger values and errors more often, and weighted so that each norm comes out the same.
Where too many are beyond their bounds, only some of those are kept, and the sample can convict but not clear.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gaudit.checks.comparison import finite
from gaudit.checks.policy import COMPONENTS_SAMPLED, WORST_OF_A_CHUNK
from gaudit.problems.space import CHUNK, chunks
from gaudit.records.dtypes import FLOAT64, Array


class Picked(NamedTuple):
    """The components that stand for one tensor."""

    columns: slice | Array
    size: int
    weights: Array | float = 1.0  # Above 1 where a component stands for others too, and is not judged alone.
    largest: Array | None = None  # Of each row of true values. None if the tensor is whole.
    beside_larger: int = 0  # How many are within their bounds only by the share of that largest value.
    unproven: int = 0  # How many are beyond their bounds, and yet not kept.

    @classmethod
    def whole(cls, part: slice) -> "Picked":
        return cls(part, part.stop - part.start)


class Sample:
    """The picks of several tensors, side by side. They are looked up by the tensor's part of the flat vector."""

    def __init__(self, parts: Sequence[slice], picks: Sequence[Picked]) -> None:
        self.picks, self.size = picks, 0
        self._by_part: dict[tuple[int, int], tuple[Picked, slice]] = {}
        for part, picked in zip(parts, picks, strict=True):
            self._by_part[part.start, part.stop] = picked, slice(self.size, self.size + picked.size)
            self.size += picked.size

    def __getitem__(self, part: slice) -> tuple[Picked, slice]:
        """A tensor's pick, and where that lies in what `of` gives."""
        return self._by_part[part.start, part.stop]

    def of(self, array: Array) -> Array:
        kept = [array[..., each.columns] * each.weights for each in self.picks]
        return np.concatenate([array[..., :0], *kept], -1)


def pick(
    actual: Array, true: Array, part: slice, judged: Array, share: float, floor: Callable[[Array], Array], most: float
) -> Picked:
    """A component is within its bound if it errs by a `share` of itself, plus the `floor` for the largest true values.

    Those that are not `judged`, or that are larger than `most`, are kept too.
    """
    if part.stop - part.start <= 4 * COMPONENTS_SAMPLED:
        return Picked.whole(part)

    def sizes_and_errors(chunk: slice) -> tuple[Array, Array]:
        sizes, errors = np.abs(true[:, chunk]), np.abs(actual[:, chunk] - true[:, chunk])
        if np.isfinite(errors.max()) and judged[chunk].all():
            return sizes, errors
        return finite(sizes) * judged[chunk], np.where(judged[chunk] & np.isfinite(errors), errors, np.nan)

    largest, squares = np.zeros((len(true), 1)), np.zeros((2, len(true), 1))
    for chunk in chunks(part):
        sizes, errors = sizes_and_errors(chunk)
        errors = errors if np.isfinite(errors.max()) else finite(errors)
        np.maximum(largest, sizes.max(1, keepdims=True), out=largest)
        squares += [np.vecdot(each, each)[:, None] for each in (sizes, errors)]
    if not np.isfinite(squares).all() or ((largest > 0) & (squares[0] < FLOAT64.underflow**0.5)).any():
        return Picked.whole(part)

    gains, absolute = finite(COMPONENTS_SAMPLED / (2 * len(true)) / squares)[..., 0], floor(largest)
    draws, least = np.random.default_rng(0).random(2 * CHUNK), COMPONENTS_SAMPLED / 8 / (part.stop - part.start)
    columns, chances, beside_larger, unproven = [], [], 0, 0
    room = max(2 * COMPONENTS_SAMPLED, (part.stop - part.start) // 16)  # For those beyond their bounds.
    for number, chunk in enumerate(chunks(part)):
        sizes, errors = sizes_and_errors(chunk)
        beyond = errors - share * sizes
        chance = gains[0] @ np.square(sizes) + gains[1] @ np.square(errors) + least
        is_suspect = (beyond > absolute).any(0)
        is_kept = ~((sizes <= most).all(0) & (chance < 1))
        beside_larger += int(np.count_nonzero((beyond > 0).any(0) & ~(is_kept | is_suspect)))
        if (suspects := np.flatnonzero(is_suspect & ~is_kept)).size > room:
            worst = beyond[:, suspects].max(0).argsort()[-WORST_OF_A_CHUNK:]
            suspects, unproven = suspects[worst], unproven + len(suspects) - len(worst)
        room -= len(suspects)
        chance[is_kept] = chance[suspects] = 1
        (drawn,) = np.nonzero(draws[number % CHUNK :][: len(chance)] < chance)
        columns.append(chunk.start + drawn)
        chances.append(chance[drawn])
    kept = np.concatenate(columns)
    if 2 * len(kept) > part.stop - part.start:
        return Picked.whole(part)
    return Picked(kept, len(kept), np.concatenate(chances) ** -0.5, largest, beside_larger, unproven)
