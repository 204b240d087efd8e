"""Tensors made from a shape or a range."""

import math

import numpy as np

from gaudit.engine import Tensor, as_tensor
from gaudit.engine.memory import reserve
from gaudit.engine.movement import broadcast_to
from gaudit.functions.axes import Integers, as_tuple
from gaudit.functions.piecewise import as_kind_of, cast_if_given
from gaudit.functions.registry import function, sample
from gaudit.functions.spellings import spread_from
from gaudit.records.errors import Refusal

_SIZE = {"size": "shape"}


@function(sample("x + zeros((2, 3)) + zeros(3) + zeros([], 'int64')", x=(3,)), aliases=_SIZE, respell=spread_from(0))
def zeros(shape: Integers, dtype: str | None = None) -> Tensor:
    """A tensor of zeros."""
    return full(shape, as_tensor(0.0), dtype)


@function(sample("x * ones((2, 3)) + ones(3, dtype='int64')", x=(3,)), aliases=_SIZE, respell=spread_from(0))
def ones(shape: Integers, dtype: str | None = None) -> Tensor:
    """A tensor of ones."""
    return full(shape, as_tensor(1.0), dtype)


@function(sample("x * full((2, 3), 2.5)", x=(3,)), sample("full([2, 3], x)", x=(3,)), aliases=_SIZE)
def full(shape: Integers, fill_value: Tensor, dtype: str | None = None) -> Tensor:
    """A tensor full of one value, which may be a tensor that broadcasts to the shape."""
    sizes = as_tuple(shape)
    if min(sizes, default=0) < 0:
        raise Refusal(f"the shape {list(sizes)} has a negative size")
    return broadcast_to(cast_if_given(fill_value, dtype), sizes)


def _full_like(x: Tensor, value: float, dtype: str | None, shape: Integers | None) -> Tensor:
    fill = as_kind_of(as_tensor(value), x)
    return full(x.shape if shape is None else shape, fill, dtype)


@function(sample("x + zeros_like(x)", x=(2, 3)))
def zeros_like(x: Tensor, dtype: str | None = None, *, shape: Integers | None = None) -> Tensor:
    """Zeros with the shape and dtype of `x`."""
    return _full_like(x, 0.0, dtype, shape)


@function(sample("x + ones_like(x)", x=(2, 3)), sample("x * ones_like(x, 'int64', shape=(2, 1))", x=(3,)))
def ones_like(x: Tensor, dtype: str | None = None, *, shape: Integers | None = None) -> Tensor:
    """Ones with the shape and dtype of `x`."""
    return _full_like(x, 1.0, dtype, shape)


@function(
    sample("x * arange(4) + arange(1, 5) + arange(2, 0, -0.5)", x=(4,)),
    sample("x[arange(0, 4, step=2)]", x=(4,)),
    aliases={"end": "stop"},
)
def arange(start: float = 0, stop: float | None = None, step: float = 1, dtype: str | None = None) -> Tensor:
    """The numbers from `start` up to `stop`, which is left out. One number alone is `stop`."""
    if stop is None:
        start, stop = 0, start
    if step == 0 or not math.isfinite(count := (stop - start) / step):
        raise Refusal(f"there is no end to the steps of {step} from {start} to {stop}")
    reserve([max(math.ceil(count), 0)])
    return cast_if_given(as_tensor(np.arange(start, stop, step)), dtype)


@function(
    sample("x * eye(3) + eye(3, k=-1)", x=(3, 3)), sample("x * eye(2, 3, 1)", x=(3,)), aliases={"N": "n", "M": "m"}
)
def eye(n: int, m: int | None = None, k: int = 0, dtype: str | None = None) -> Tensor:
    """An `n` by `m` matrix with ones on the diagonal `k` places above the main one."""
    reserve((n, n if m is None else m))
    return cast_if_given(as_tensor(np.eye(n, m, k)), dtype)
