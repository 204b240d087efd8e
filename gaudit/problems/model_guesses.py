"""Values that make sense for a model's input, guessed from its name, dtype and shape."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gaudit.problems.fills import integer_limits
from gaudit.records.case import Source, TensorSpec
from gaudit.records.dtypes import INTEGERS, Shape

_PIXELS = {"uint8": (0, 255), "int8": (-128, 127)}
_SMALL_NUMBERS = (1, 9)  # They suit a count and a divisor.


class Guess(NamedTuple):
    spec: TensorSpec
    words: str  # For the report.


def is_mask(name: str) -> bool:
    return "mask" in name.lower()


def is_length(name: str, dtype: str, shape: Shape) -> bool:
    words = re.findall("[a-z]+", name.lower())
    return dtype in INTEGERS and len(shape) <= 1 and any(re.search("(lengths?|lens?)$", word) for word in words)


def marks_padding(name: str, dtype: str) -> bool:
    """Whether a mask is likely to be set where a token is left out, as PyTorch's `key_padding_mask` is."""
    return dtype == "bool" and "pad" in name.lower()


def mask(shape: Shape, *, inverted: bool) -> Guess:
    """Keep every token but the last one of the batch."""
    kept = np.ones(shape, bool)
    if is_padded := len(shape) > 1 and shape[0] > 1 and shape[-1] > 2:
        kept[-1, ..., -1] = False
    words = f"a mask of {'zeros' if inverted else 'ones'}{', with padding' if is_padded else ''}"
    return Guess(TensorSpec(value=(kept ^ inverted) * 1.0), words)


def full(shape: Shape, number: int) -> Guess:
    return Guess(TensorSpec(value=np.full(shape, number)), f"all {number}")


def uniform(limits: tuple[float, float], noun: str = "uniform") -> Guess:
    return Guess(TensorSpec(fill=Source("uniform"), range=limits), f"{noun} from {limits[0]} to {limits[1]}")


def around(compared: Sequence[int], dtype: str) -> Guess:
    """Integers among those that the model compares them with, as a one-hot code does, or else small ones."""
    low, high = (compared[0], compared[-1]) if len(compared) > 1 else _SMALL_NUMBERS
    lowest, highest = integer_limits(dtype)
    return uniform((max(min([low, *compared]), lowest), min(max([high, *compared]), highest)))


def is_plain_integer(dtype: str, shape: Shape) -> bool:
    """Whether it holds integers that are not taken for an image."""
    return dtype in INTEGERS and not (dtype in _PIXELS and len(shape) > 1)


def by_dtype(dtype: str, shape: Shape, integer: int) -> Guess:
    """`integer` fills the integer inputs, whose use is not known yet."""
    if is_plain_integer(dtype, shape):
        return full(shape, integer)
    if dtype in _PIXELS:
        return uniform(_PIXELS[dtype])
    return Guess(TensorSpec(), "random" if dtype == "bool" else "normal")
