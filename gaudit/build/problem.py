"""A case made concrete: its input values, and which of them are differentiated."""

from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, NamedTuple

from gaudit.build.space import Space
from gaudit.records.case import Case, Layout, Structure
from gaudit.records.dtypes import PRECISIONS, Array, widen
from gaudit.records.errors import GauditError, did_you_mean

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

    @property
    def is_float(self) -> bool:
        return self.dtype in PRECISIONS

    def allows(self, *values: float) -> bool:
        return self.range is None or all(self.range[0] <= value <= self.range[1] for value in values)


class Problem:
    """The differentiated inputs are views of one vector, `point`."""

    def __init__(
        self, case: Case, dtype: str, inputs: Mapping[str, Input | None], model: "Model | None" = None
    ) -> None:
        self.case = case
        self.dtype = dtype
        self.model = model
        self.chosen: dict[str, str] = {}
        self.order = list(inputs)  # With the absent optional arguments, which `inputs` leaves out.
        given = {name: each for name, each in inputs.items() if each is not None}
        self.wrt = _differentiated(case, given)
        self.space = Space(
            {name: given[name].values.shape for name in self.wrt},
            {name: structure for name in self.wrt if (structure := given[name].structure)},
        )
        self.point: Array = self.space.pack(given[name].values for name in self.wrt)[0]
        views = self.space.unpack(self.point)
        self.inputs = {
            name: each._replace(values=views[name] if name in views else widen(each.values))
            for name, each in given.items()
        }

    def changed(self, changes: Mapping[str, Input], **keys: Any) -> "Problem":
        inputs = {name: changes.get(name, self.inputs.get(name)) for name in self.order}
        return Problem(self.case._replace(**keys), self.dtype, inputs, self.model)


def _differentiated(case: Case, inputs: Mapping[str, Input]) -> tuple[str, ...]:
    candidates = [name for name, each in inputs.items() if each.is_float and each.grad]
    return tuple(candidates) if case.wrt is None else named_by(case, case.wrt, candidates, "wrt", inputs)


def named_by(
    case: Case, patterns: Sequence[str], candidates: Sequence[str], key: str, constants: Collection[str] | None = None
) -> tuple[str, ...]:
    """The candidates that the globs of a key match. Each glob must match one."""
    matched = set()
    for pattern in patterns:
        if not (names := [name for name in candidates if _matches(pattern, name, case.labels.get(name, name))]):
            why = "matches no input" if constants is None else "matches no floating-point input"
            why = "is a constant or not floating-point" if pattern in (constants or ()) else why
            raise GauditError(f"{key}: '{pattern}' {why}", case.places.get(key), did_you_mean(pattern, candidates))
        matched.update(names)
    return tuple(name for name in candidates if name in matched)


def _matches(pattern: str, *spellings: str) -> bool:
    return any(spelling == pattern or fnmatchcase(spelling, pattern) for spelling in spellings)
