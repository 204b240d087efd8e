"""A case made concrete: its input values, and which of them are differentiated."""

from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gaudit.problems.space import Space
from gaudit.records.case import Case, Layout, Structure
from gaudit.records.dtypes import PRECISIONS, Array, Shape, complex_dtype, real_dtype, widen
from gaudit.records.errors import GauditError, did_you_mean
from gaudit.records.pairs import as_pairs, flagged, natural

if TYPE_CHECKING:
    from gaudit.onnx_import import Model


class Input(NamedTuple):
    values: Array  # Rounded to `dtype`.
    dtype: str
    layout: Layout = "contiguous"
    grad: bool = True
    range: tuple[float, float] | None = None
    structure: Structure | None = None
    is_weight: bool = False  # A model's initializer or a module's parameter.
    is_literal: bool = False  # A model's mask, exponent or setting, whose gradient is audited apart from the others.
    same_as: str | None = None  # An earlier input, which is passed in this one's place too.
    is_complex: bool = False  # Then the values are pairs, and `dtype` is that of the parts.

    @classmethod
    def of(cls, values: Array, dtype: str, *more: Any) -> "Input":
        """Take values in their natural form."""
        return cls(values, real_dtype(dtype), *more).in_pairs()

    def in_natural_form(self) -> "Input":
        """With complex values, if it has pairs. A problem takes no such input."""
        return self._replace(values=self.natural, is_complex=False)

    def in_pairs(self) -> "Input":
        return self._replace(values=as_pairs(self.values), is_complex=True) if self.values.dtype.kind == "c" else self

    @property
    def shape(self) -> Shape:
        return flagged(self.values.shape, self.is_complex)

    @property
    def natural(self) -> Array:
        return natural(self.values, self.shape)

    @property
    def natural_dtype(self) -> str:
        return complex_dtype(self.dtype) if self.is_complex else self.dtype

    @property
    def is_float(self) -> bool:
        return self.dtype in PRECISIONS

    def allows(self, *values: complex | Array) -> bool:
        """Whether these are within its range, which holds for each part of a complex number."""
        low, high = self.range or (-np.inf, np.inf)
        parts = (as_pairs(np.asarray(each)) for each in values)
        return self.range is None or all(((low <= each) & (each <= high)).all() for each in parts)


class Problem:
    """The differentiated inputs are views of one vector, `point`. Give `like` to share that where it is the same."""

    def __init__(
        self,
        case: Case,
        dtype: str,
        inputs: Mapping[str, Input | None],
        model: "Model | None" = None,
        like: "Problem | None" = None,
    ) -> None:
        self.case = case
        self.dtype = dtype
        self.model = model
        self.chosen: dict[str, str] = {}
        self.order = list(inputs)  # With the absent optional arguments, which `inputs` leaves out.
        given = {name: each for name, each in inputs.items() if each is not None}
        self.wrt = _differentiated(case, given)
        self.space = Space(
            {name: given[name].shape for name in self.wrt},
            {name: structure for name in self.wrt if (structure := given[name].structure)},
        )
        if like and like.wrt == self.wrt and all(given[name].values is like.inputs[name].values for name in self.wrt):
            self.point: Array = like.point
        elif len(self.wrt) == 1:
            self.point = np.ravel(given[self.wrt[0]].values).astype(float, copy=False)
        else:
            self.point = self.space.pack(given[name].values for name in self.wrt)[0]
        views = self.space.unpack(self.point)
        self.inputs: dict[str, Input] = {
            name: each._replace(values=views[name] if name in views else widen(each.values))
            for name, each in given.items()
        }

    @cached_property
    def extremes(self) -> dict[str, tuple[float, float]]:
        """The least and the greatest value of each floating-point input that has any. Both are NaN if one is."""
        floats = ((name, each.values) for name, each in self.inputs.items() if each.is_float and each.values.size)
        return {name: (float(values.min()), float(values.max())) for name, values in floats}

    @property
    def is_finite(self) -> bool:
        """Whether all that is differentiated is."""
        return bool(np.isfinite([self.extremes.get(name, (0, 0)) for name in self.wrt]).all())

    def changed(self, changes: Mapping[str, Input], **keys: Any) -> "Problem":
        inputs = {name: changes.get(name, self.inputs.get(name)) for name in self.order}
        return Problem(self.case._replace(**keys), self.dtype, inputs, self.model, like=self)


def _differentiated(case: Case, inputs: Mapping[str, Input]) -> tuple[str, ...]:
    candidates = [name for name, each in inputs.items() if each.is_float and each.grad]
    return tuple(candidates) if case.wrt is None else named_by(case, case.wrt, candidates, "wrt", inputs)


def named_by(
    case: Case, patterns: Sequence[str], candidates: Sequence[str], key: str, constants: Collection[str] | None = None
) -> tuple[str, ...]:
    """The candidates that the globs of a key match. Each glob must match one."""
    matched = set()
    for pattern in patterns:
        if not (names := [name for name in candidates if matches(pattern, name, case.labels.get(name, name))]):
            why = "matches no input" if constants is None else "matches no floating-point input"
            why = "is a constant or not floating-point" if pattern in (constants or ()) else why
            raise GauditError(f"{key}: '{pattern}' {why}", case.places.get(key), did_you_mean(pattern, candidates))
        matched.update(names)
    return tuple(name for name in candidates if name in matched)


def matches(pattern: str, *spellings: str) -> bool:
    return any(spelling == pattern or fnmatchcase(spelling, pattern) for spelling in spellings)
