"""Arithmetic on plain numbers and lists, such as shapes, within limits."""

import operator
from collections.abc import Callable
from typing import Any

from gaudit.records.errors import GauditError, LimitExceeded

MAX_ITEMS = 1_000_000
MAX_INTEGER_BITS = 1023  # So that every integer is a finite float64.

_PLAIN: dict[str, Callable[..., Any]] = {
    "div": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_not": lambda value: not value if isinstance(value, bool) else ~value,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "pow", "neg")},
}


def fold(name: str, *operands: Any) -> Any:
    """Apply an operator as Python would, or return NotImplemented where NumPy's meaning is the one to use."""
    if name in ("add", "mul") and any(isinstance(operand, list | tuple) for operand in operands):
        return _join(*operands) if name == "add" else _repeat(*operands)
    if name in ("equal", "not_equal") and all(isinstance(operand, str | None) for operand in operands):
        return _PLAIN[name](*operands)
    if name not in _PLAIN or not all(isinstance(operand, int | float | complex) for operand in operands):
        return NotImplemented
    if name == "pow" and all(isinstance(operand, int) for operand in operands):
        base, exponent = operands
        _check_bits((abs(base).bit_length() - 1) * exponent if base else 0)
    try:
        result = _PLAIN[name](*operands)
    except (ArithmeticError, TypeError):
        return NotImplemented
    leaves_the_reals = isinstance(result, complex) and not any(isinstance(each, complex) for each in operands)
    return NotImplemented if leaves_the_reals else checked(result)


def checked(value: Any) -> Any:
    """Return a constant if it is within the limits."""
    if isinstance(value, int):
        _check_bits(value.bit_length())
    elif isinstance(value, list | tuple):
        _check_items(_count(value))
    return value


def _join(left: Any, right: Any) -> Any:
    if not (isinstance(left, list | tuple) and isinstance(right, list | tuple)):
        return NotImplemented
    return checked(type(left)([*left, *right]))


def _repeat(left: Any, right: Any) -> Any:
    items, times = (left, right) if isinstance(left, list | tuple) else (right, left)
    if not isinstance(times, int):
        return NotImplemented
    _check_items(max(_count(items), 1) * times)
    return items * max(times, 0)


def _count(items: list[Any] | tuple[Any, ...]) -> int:
    """Count nested items, giving up once past the limit."""
    total, level = 0, [items]
    for _ in range(32):
        total += sum(map(len, level))
        if not level or total > MAX_ITEMS:
            return total
        level = [item for inner in level for item in inner if isinstance(item, list | tuple)]
    raise GauditError("the list is nested more than 32 levels deep")


def _check_items(count: int) -> None:
    if count > MAX_ITEMS:
        raise LimitExceeded(f"the list would have more than {MAX_ITEMS:,} items", hint="use full(shape, value)")


def _check_bits(bits: int) -> None:
    if bits > MAX_INTEGER_BITS:
        raise LimitExceeded(f"the number would be larger than 2**{MAX_INTEGER_BITS}")
