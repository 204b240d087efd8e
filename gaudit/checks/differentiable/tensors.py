"""What a function gives at one point."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from gaudit.checks.blocks import Rows, largest_of
from gaudit.problems.space import Space
from gaudit.records.dtypes import Array
from gaudit.records.tensors import LARGE, Tensor, to_numpy


class Tensors:
    """Named tensors with a row for each upstream. Large ones stay as a subject gave them, until `flat` is asked for."""

    def __init__(self, space: Space, rows: Array | Sequence[Mapping[str, Tensor]]) -> None:
        self.space, self._rows = space, rows

    def __getitem__(self, name: str) -> Rows:
        if isinstance(self._rows, np.ndarray) or self.space.size <= LARGE:
            return self.flat[:, self.space.slices[name]]
        return [row[name] for row in self._rows]

    def row(self, at: int, name: str) -> Array:
        """One row of one tensor, with no work for the others."""
        if isinstance(self._rows, np.ndarray):
            return self._rows[at, self.space.slices[name]]
        return to_numpy(self._rows[at][name])

    @property
    def flat(self) -> Array:
        """All of them in one NumPy matrix, for the search for kinks and for narrowing down a failure."""
        if not isinstance(rows := self._rows, np.ndarray):
            flat = np.empty((len(rows), self.space.size))
            for into, row in zip(flat, rows, strict=True):
                for name, part in self.space.slices.items():
                    into[part] = to_numpy(row[name])
            self._rows = rows = flat
        return rows

    @cached_property
    def largest(self) -> dict[str, Array]:
        """The largest magnitude in each row of each tensor. It is finite if the row is."""
        return {name: largest_of(self[name]) for name in self.space.shapes}

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(each).all() for each in self.largest.values())


class Key(NamedTuple):
    """One output, or the gradient of one input."""

    kind: Literal["output", "gradient"]
    name: str


class Results(NamedTuple):
    outputs: Tensors  # In one row.
    gradients: Tensors

    def of(self, key: Key) -> Rows:
        return self.of_kind(key)[key.name]

    def of_kind(self, key: Key) -> Tensors:
        return self.outputs if key.kind == "output" else self.gradients
