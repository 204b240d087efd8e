"""Elementwise functions with kinks or jumps. At a kink each gives PyTorch's gradient."""

from gaudit.engine import Tensor, choices, elementwise
from gaudit.engine.rows import as_condition
from gaudit.functions.registry import function, sample
from gaudit.functions.spellings import OPERANDS
from gaudit.records.dtypes import INTEGERS, dtype_named

_STEPS = {"value": [-2.5, -1, -0.3, 0, 0.5, 1.5, 2.7]}
_TIED = {"a": {"value": [[-1, 0, 2]]}, "b": {"value": [[0], [2]]}}


def as_number(x: Tensor) -> Tensor:
    """Booleans as 0 and 1, for the primitives that do not take them."""
    return choices.to_int(x) if x.is_bool else x


def as_float(x: Tensor) -> Tensor:
    return x if x.is_float else elementwise.to_float(x)


def as_kind_of(value: Tensor, x: Tensor) -> Tensor:
    """Convert a value that is to be written into `x`."""
    if x.is_float:
        return as_float(value)
    return choices.to_bool(value) if x.is_bool else choices.to_int(value)


@function(sample("abs(x)", x=_STEPS), synonyms=["absolute"])
def abs_(x: Tensor) -> Tensor:
    """The absolute value, with slope 0 at 0."""
    return x if x.is_bool else x * choices.sign(x)


@function(
    sample("x * sign(x)", x=_STEPS),
    synonyms=["sgn"],
    twins={"torch": lambda torch, x: x.sgn() if x.is_complex() else x.sign()},
)
def sign(x: Tensor) -> Tensor:
    """-1, 0 or 1, through which no gradient passes. Of a complex number it is `x / abs(x)`, and 0 at 0."""
    return choices.sign(as_number(x))


@function(sample("x * floor(x)", x=_STEPS))
def floor(x: Tensor) -> Tensor:
    """Round down. No gradient passes."""
    return choices.floor(x)


@function(sample("x * ceil(x)", x=_STEPS))
def ceil(x: Tensor) -> Tensor:
    """Round up. No gradient passes."""
    return choices.ceil(x)


@function(
    sample("x * round(x)", x=_STEPS),
    sample("x * round(x, 2) + round(x * 100, decimals=-1)", x=(2, 3)),
    synonyms=["around", "rint"],
)
def round_(x: Tensor, decimals: int = 0) -> Tensor:
    """Round to so many decimals, and halves to even. No gradient passes."""
    if decimals == 0 or (decimals > 0 and not x.is_float):
        return choices.rint(x)
    unit = 10.0 ** abs(decimals)
    if decimals > 0:
        return choices.rint(x * unit) / unit
    return as_kind_of(choices.rint(x / unit) * unit, x)


@function(sample("maximum(a, b)", **_TIED), sample("maximum(x, 0)", x=_STEPS), aliases=OPERANDS)
def maximum(a: Tensor, b: Tensor) -> Tensor:
    """The larger of `a` and `b`. At a tie each gets half of the gradient."""
    return elementwise.mix(choices.share_of_larger(a, b), a, b)


@function(sample("minimum(a, b)", **_TIED), sample("minimum(x, 0)", x=_STEPS), aliases=OPERANDS)
def minimum(a: Tensor, b: Tensor) -> Tensor:
    """The smaller of `a` and `b`. At a tie each gets half of the gradient."""
    return elementwise.mix(choices.share_of_larger(-as_number(a), -as_number(b)), a, b)


@function(
    sample("clip(x, -1, 1.5)", x=_STEPS),
    sample("clip(x, min=0) + clip(x, None, 0.5)", x=_STEPS),
    sample("clip(x, low, high)", x=_STEPS, low={"value": [[-1], [2]]}, high={"value": 1.5}),
    aliases={"a_min": "min", "a_max": "max"},
    synonyms=["clamp"],
)
def clip(x: Tensor, min: Tensor | None = None, max: Tensor | None = None) -> Tensor:
    """Limit `x` to the bounds. At a bound, `x` gets the gradient."""
    if min is not None:
        x = elementwise.where((x < min) | choices.isnan(min), min, x)
    if max is not None:
        x = elementwise.where((x > max) | choices.isnan(max), max, x)
    return x


@function(
    sample("where(a > 0, a, b)", a=(2, 3), b=(3,)),
    sample("where(mask, x, 2)", mask={"value": [[1], [0]], "dtype": "bool"}, x=(3,)),
    aliases={"a": "x", "input": "x", "b": "y", "other": "y"},
)
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """`x` where the condition holds, else `y`. As in every framework, a NaN in the slope of either branch gets out."""
    return elementwise.where(as_condition(condition), x, y)


@function(
    sample("cast(x, 'float64')", x=(3,)),
    sample("x * cast(x > 0, 'float32')", x=(2, 3)),
    sample("x * cast(x, 'int32') + cast(x, 'bool')", x=_STEPS),
    synonyms=["astype", "to"],
)
def cast(x: Tensor, dtype: str) -> Tensor:
    """Convert to a dtype. Between floating-point types the value is rounded and the slope is 1; otherwise it is 0."""
    name = dtype_named(dtype)
    if name == "bool":
        return choices.to_bool(x)
    if name in INTEGERS:
        return choices.wrap(choices.to_int(x), dtype=name)
    result = elementwise.to_float(x)
    if name != "float64" and not x.is_bool:
        result = result + choices.rounding_error(result, dtype=name)
    if result.graph:
        result.graph.store(result, name)
    return result


def cast_if_given(x: Tensor, dtype: str | None) -> Tensor:
    """For the `dtype` argument of other functions."""
    return x if dtype is None else cast(x, dtype)
