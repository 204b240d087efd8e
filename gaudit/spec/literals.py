"""Numbers and nested lists as arrays, and the precision with which they were typed."""

from typing import Any

import numpy as np

from gaudit.records.dtypes import Array, Shape, widen
from gaudit.records.errors import GauditError
from gaudit.spec import values
from gaudit.spec.nodes import Node
from gaudit.spec.scalars import FEWEST_PRINTED_DECIMALS, complex_parts, printed_digits
from gaudit.spec.shapes import check_rank

_FURTHEST_PLACE = 300  # So that 10 to its power is a float64.


def read_array(node: Node) -> Array:
    """Return bool, int64, float64 or complex128 values: the narrowest that holds them as typed."""
    if hasattr(node.value, "__array__"):
        try:
            return widen(node.value)
        except GauditError as error:
            raise node.error(error.message) from None
    shape, leaves = _leaves(node)
    numbers = list(map(_number, leaves))
    kinds = set(map(type, numbers))
    if complex in kinds:
        return np.array(numbers, np.complex128).reshape(shape)
    if kinds == {bool}:
        return np.array(numbers, np.bool_).reshape(shape)
    is_integer = float not in kinds and all(-(2**63) <= number < 2**63 for number in numbers)
    return np.array(numbers, np.int64 if is_integer else np.float64).reshape(shape)


def _number(leaf: Node) -> Any:
    if isinstance(leaf.value, bool | complex):
        return leaf.value
    parts = complex_parts(leaf.value.strip()) if isinstance(leaf.value, str) else None
    return complex(*map(float, parts)) if parts else values.number(leaf)


def read_decimals(node: Node) -> Array | None:
    """Return the decimal place of each number's last digit, if the tensor looks printed."""
    if hasattr(node.value, "__array__"):
        return None
    shape, leaves = _leaves(node)
    places, printed = np.zeros(len(leaves), np.int64), np.zeros(len(leaves), np.bool_)
    for position, leaf in enumerate(leaves):
        texts = complex_parts(leaf.text or "") or [leaf.text or ""]
        digits, exponent = max(map(printed_digits, texts), key=_as_printed)
        places[position] = min(max(digits - (exponent or 0), -_FURTHEST_PLACE), _FURTHEST_PLACE)
        # Beside an exponent, 0.0000 is exactly zero and says nothing about the precision.
        printed[position] = digits >= FEWEST_PRINTED_DECIMALS and (exponent is None or leaf.value != 0)
    if not printed.any():
        return None
    return np.where(printed, places, np.maximum(places, places[printed].max())).reshape(shape)


def _as_printed(typed: tuple[int, int | None]) -> tuple[bool, int]:
    """Of the parts of a complex number, the coarser one that looks printed speaks for both."""
    digits, exponent = typed
    return digits >= FEWEST_PRINTED_DECIMALS, (exponent or 0) - digits


def _leaves(node: Node) -> tuple[Shape, list[Node]]:
    shape: list[int] = []
    level = [node]
    while level and isinstance(level[0].value, list):
        length = len(level[0].value)
        for row in level:
            if row.flaw or not isinstance(row.value, list):
                raise row.expected(f"a row of length {length}, like the first")
            if len(row.value) != length:
                raise row.error(f"this row has length {len(row.value)}, but the first has length {length}")
        shape.append(length)
        level = [item for row in level for item in row.value]
    check_rank(len(shape), node)
    return tuple(shape), level
