"""The general ways in which a real function extends to complex arguments."""

import itertools
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, TypeAlias

from gaudit.engine import Tensor
from gaudit.functions.complex_tensor import Complex, holds_complex, parts_of
from gaudit.functions.constants import zeros_like
from gaudit.records.errors import Refusal

# A form takes the real function, and then the call's arguments. Both take those by name.
Form: TypeAlias = Callable[..., Any]
Real: TypeAlias = Callable[..., Any]

_MOST_COMPLEX_FACTORS = 8  # Each doubles the number of real products.


def as_written(function: Real, **arguments: Any) -> Any:
    """The function needs nothing of its arguments that a `Complex` lacks."""
    return function(**arguments)


def constant(function: Real, **arguments: Any) -> Complex:
    """It reads no more than the shape of its argument."""
    return Complex(function(**{name: _part(value, 0) for name, value in arguments.items()}))


def linear(*names: str, into_first: bool = False, unless: Callable[..., str | None] | None = None) -> Form:
    """It is linear in these arguments taken together, and so applies to each part.

    `into_first` says that the others are written into the first. `unless` names a setting at which it is not linear.
    """

    def form(function: Real, **arguments: Any) -> Any:
        if unless and (setting := unless(**arguments)):
            raise Refusal(f"complex numbers are not supported with {setting}")
        if into_first and not holds_complex(arguments[names[0]]) and holds_complex([arguments[n] for n in names]):
            raise Refusal("complex values cannot be written into a real tensor", hint="cast that to a complex dtype")
        parts = [{name: _part(arguments[name], which) for name in names} for which in (0, 1)]
        offsets = {"initial": None} if "initial" in arguments else {}
        real, imag = function(**arguments | parts[0]), function(**arguments | parts[1] | offsets)
        return Complex(real, imag) if isinstance(real, Tensor) else tuple(map(Complex, real, imag))

    return form


def _part(value: Any, which: int) -> Any:
    if isinstance(value, list | tuple):
        return [_part(item, which) for item in value]
    if isinstance(value, Complex):
        return parts_of(value)[which]
    return zeros_like(value) if which and isinstance(value, Tensor) else value


def multilinear(*names: str) -> Form:
    """It is linear in each of these arguments, or in each tensor of them, and may add a `bias`."""

    def form(function: Real, **arguments: Any) -> Complex:
        factors = [each for name in names for each in _listed(arguments[name])]
        if sum(map(holds_complex, factors)) > _MOST_COMPLEX_FACTORS:
            raise Refusal(f"at most {_MOST_COMPLEX_FACTORS} operands can be complex", hint="multiply in several steps")
        if not holds_complex(factors):
            factors[0] = Complex(factors[0])
        sums: tuple[list[Tensor], list[Tensor]] = ([], [])
        for choice in itertools.product(*(enumerate(parts_of(each)) for each in factors)):
            turns, parts = sum(which for which, _ in choice), [part for _, part in choice]  # Quarter turns, one per i.
            given, terms = arguments | _grouped(parts, names, arguments), sums[turns % 2]
            if "bias" in arguments:  # The first term of each sum has no minus sign.
                given["bias"] = None if terms else _part(arguments["bias"], turns)
            terms.append(function(**given) if turns % 4 < 2 else -function(**given))
        return Complex(*(reduce(operator.add, terms) for terms in sums))

    return form


def _listed(value: Any) -> list[Tensor]:
    return [value] if isinstance(value, Tensor) else list(value)


def _grouped(parts: list[Tensor], names: tuple[str, ...], like: Mapping[str, Any]) -> dict[str, Any]:
    rest = iter(parts)
    return {name: next(rest) if isinstance(like[name], Tensor) else [next(rest) for _ in like[name]] for name in names}
