"""Sequences and optionals, which are Python lists and None."""

import numpy as np

from gaudit.engine import Tensor, as_tensor
from gaudit.engine.memory import reserve_parts
from gaudit.engine.movement import concat
from gaudit.functions.axes import checked_axis, move_axis
from gaudit.functions.shapes import stack
from gaudit.onnx_import.axes import unstacked
from gaudit.onnx_import.ops.shapes import split_by_sizes
from gaudit.onnx_import.registry import operator
from gaudit.onnx_import.values import Typed, Value, constant
from gaudit.records.errors import Refusal


def _checked(position: int, sequence: list[Typed], beyond: int = 0) -> int:
    """Return the position counted from 0. It may lie so many places `beyond` the last item."""
    if not -len(sequence) <= position < len(sequence) + beyond:
        raise Refusal(f"position {position} is out of range for a sequence of {len(sequence)}")
    return position + len(sequence) if position < 0 else position


@operator("SequenceEmpty")
def sequence_empty(*, dtype: int = 1) -> list[Typed]:
    return []


@operator("SequenceConstruct")
def sequence_construct(*items: Typed) -> list[Typed]:
    return list(items)


@operator("SequenceAt")
def sequence_at(sequence: list[Typed], position: int) -> Typed:
    return sequence[_checked(position, sequence)]


@operator("SequenceInsert")
def sequence_insert(sequence: list[Typed], item: Typed, position: int | None = None) -> list[Typed]:
    at = len(sequence) if position is None else _checked(position, sequence, beyond=1)
    return [*sequence[:at], item, *sequence[at:]]


@operator("SequenceErase")
def sequence_erase(sequence: list[Typed], position: int = -1) -> list[Typed]:
    at = _checked(position, sequence)
    return sequence[:at] + sequence[at + 1 :]


@operator("SequenceLength")
def sequence_length(sequence: list[Typed]) -> Tensor:
    return as_tensor(len(sequence))


@operator("ConcatFromSequence")
def concat_from_sequence(sequence: list[Typed], *, axis: int, new_axis: int = 0) -> Typed:
    if not sequence:
        raise Refusal("the sequence is empty")
    return Typed((stack if new_axis else concat)([item.tensor for item in sequence], axis), sequence[0].dtype)


@operator("SplitToSequence")
def split_to_sequence(x: Typed, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1) -> list[Typed]:
    length = x.tensor.shape[checked_axis(axis, x.tensor.ndim)]
    if split is None and not keepdims:
        reserve_parts(length)
        parts = unstacked(move_axis(x.tensor, axis, 0))
    elif split is None or not split.ndim:
        size = 1 if split is None else int(split.settle())
        reserve_parts(len(range(0, length, size)))
        parts = split_by_sizes(x.tensor, [min(size, length - start) for start in range(0, length, size)], axis)
    else:
        reserve_parts(split.size)
        parts = split_by_sizes(x.tensor, split.settle().tolist(), axis)
    return [Typed(part, x.dtype) for part in parts]


@operator("Optional")
def optional(value: Value = None, *, type: None = None) -> Value:
    return value


@operator("OptionalHasElement")
def optional_has_element(value: Value = None) -> Typed:
    return constant(np.array(value is not None))


@operator("OptionalGetElement")
def optional_get_element(value: Value) -> Value:
    if value is None:
        raise Refusal("the optional is empty")
    return value
