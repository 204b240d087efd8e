"""The functions behind `// %`, the comparisons and `& | ~`."""

from gaudit.engine import Tensor, choices
from gaudit.engine.elementwise import where
from gaudit.engine.rows import as_condition
from gaudit.functions.registry import Sample, function, sample
from gaudit.functions.spellings import OPERANDS


def _divisions(operator: str) -> list[Sample]:
    return [
        sample(f"a {operator} b", a={"value": [[7.3, -7.3, 0.4]]}, b={"value": [[2.1], [-1.7]]}),
        sample(f"x * (n {operator} 3)", x=(4,), n={"value": [-4, 0, 5, 6], "dtype": "int64"}),
    ]


def _bits(x: Tensor) -> Tensor:
    """Refuse floating-point numbers as a condition does, so that an input with no dtype can become a mask."""
    return as_condition(x) if x.is_float else x


def _comparison(operator: str) -> Sample:
    return sample(f"x * (a {operator} b)", x=(2, 3), a={"value": [-1, 0, 2]}, b={"value": [[0], [2]]})


@function(*_divisions("//"), aliases=OPERANDS)
def floor_divide(a: Tensor, b: Tensor) -> Tensor:
    """`a // b`: the quotient, rounded down. No gradient passes."""
    return choices.floor_divide(a, b)


@function(*_divisions("%"), aliases=OPERANDS, synonyms=["mod"])
def remainder(a: Tensor, b: Tensor) -> Tensor:
    """`a % b`, which has the sign of `b`."""
    # This has the gradient, but loses digits if the quotient is large.
    rough = a - choices.floor_divide(a, b) * where(choices.isfinite(b), b, 0)
    return rough + choices.stop_gradient(choices.exact_remainder(a, b) - rough)


@function(_comparison("=="), aliases=OPERANDS, synonyms=["eq"])
def equal(a: Tensor, b: Tensor) -> Tensor:
    """`a == b`, element by element."""
    return choices.equal(a, b)


@function(_comparison("!="), aliases=OPERANDS, synonyms=["ne"])
def not_equal(a: Tensor, b: Tensor) -> Tensor:
    """`a != b`, element by element."""
    return ~choices.equal(a, b)


@function(_comparison("<"), aliases=OPERANDS, synonyms=["lt"])
def less(a: Tensor, b: Tensor) -> Tensor:
    """`a < b`, element by element."""
    return a < b


@function(_comparison("<="), aliases=OPERANDS, synonyms=["le"])
def less_equal(a: Tensor, b: Tensor) -> Tensor:
    """`a <= b`, element by element."""
    return a <= b


@function(_comparison(">"), aliases=OPERANDS, synonyms=["gt"])
def greater(a: Tensor, b: Tensor) -> Tensor:
    """`a > b`, element by element."""
    return a > b


@function(_comparison(">="), aliases=OPERANDS, synonyms=["ge"])
def greater_equal(a: Tensor, b: Tensor) -> Tensor:
    """`a >= b`, element by element."""
    return a >= b


@function(sample("x * ((x > -1) & (x < 0.5))", x=(3, 4)), aliases=OPERANDS)
def bitwise_and(a: Tensor, b: Tensor) -> Tensor:
    """`a & b`, for booleans and integers."""
    return _bits(a) & _bits(b)


@function(sample("x * ((x < -1) | (x > 0.5))", x=(3, 4)), aliases=OPERANDS)
def bitwise_or(a: Tensor, b: Tensor) -> Tensor:
    """`a | b`, for booleans and integers."""
    return _bits(a) | _bits(b)


@function(sample("x * ~(x > 0)", x=(3, 4)), synonyms=["invert"])
def bitwise_not(x: Tensor) -> Tensor:
    """`~x`, for booleans and integers."""
    return ~_bits(x)
