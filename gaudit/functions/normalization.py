"""Normalization layers. Variances are taken from centred values, so a large mean costs no more digits than it must."""

import math
from collections.abc import Sequence

from gaudit.engine import Tensor
from gaudit.engine.elementwise import sqrt, where
from gaudit.engine.movement import sum_over
from gaudit.functions.axes import as_tuple, count_over, reduced_axes
from gaudit.functions.norms import vector_norm
from gaudit.functions.registry import function, sample, working_dtype
from gaudit.functions.sliding import Sizes
from gaudit.records.dtypes import PRECISIONS, Shape
from gaudit.records.errors import Refusal


def mean_over(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Average over the axes, and keep each with size 1."""
    return sum_over(x, axes) / float(count_over(x, axes))


def over_root_mean_square(x: Tensor, axes: Sequence[int], eps: float) -> Tensor:
    return x * (1.0 / sqrt(mean_over(x * x, axes) + eps))


def standardize(x: Tensor, axes: Sequence[int], eps: float) -> Tensor:
    """Give the values along the axes a mean of 0 and a variance of 1."""
    return over_root_mean_square(x - mean_over(x, axes), axes, eps)


def _trailing_axes(x: Tensor, normalized_shape: Sizes) -> range:
    shape = as_tuple(normalized_shape)
    if not shape or x.shape[-len(shape) :] != shape:
        raise Refusal(f"'normalized_shape' must be the last sizes of the input, {list(x.shape)}, not {list(shape)}")
    return range(x.ndim - len(shape), x.ndim)


def _laid_along(axes: range, shape: Shape, name: str, parameter: Tensor) -> Tensor:
    """Check that a parameter has the sizes of these axes, and let it broadcast over the others."""
    sizes = shape[axes.start : axes.stop]
    if parameter.shape != sizes:
        raise Refusal(f"'{name}' must have shape {list(sizes)}, not {list(parameter.shape)}")
    return parameter.reshape([size if axis in axes else 1 for axis, size in enumerate(shape)])


def _affine(y: Tensor, axes: range, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    if weight is not None:
        y = y * _laid_along(axes, y.shape, "weight", weight)
    return y if bias is None else y + _laid_along(axes, y.shape, "bias", bias)


def _channel_axis(x: Tensor) -> range:
    if x.ndim < 2:
        raise Refusal(f"the input must have a batch axis and a channel axis, not shape {list(x.shape)}")
    return range(1, 2)


@function(
    sample("layer_norm(x, [4], w, b)", x=(3, 4), w=(4,), b=(4,)),
    sample("layer_norm(x, (2, 3), bias=b, eps=0.1)", x=(2, 2, 3), b=(2, 3)),
)
def layer_norm(
    x: Tensor, normalized_shape: Sizes, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """`(x - mean) / sqrt(var + eps) * weight + bias`, over the last axes, whose sizes are `normalized_shape`."""
    axes = _trailing_axes(x, normalized_shape)
    return _affine(standardize(x, axes, eps), axes, weight, bias)


@function(sample("rms_norm(x, [4], w)", x=(3, 4), w=(4,)), sample("rms_norm(x, (2, 3), eps=0.1)", x=(2, 2, 3)))
def rms_norm(x: Tensor, normalized_shape: Sizes, weight: Tensor | None = None, eps: float | None = None) -> Tensor:
    """`x / sqrt(mean(x**2) + eps) * weight`, over the last axes, whose sizes are `normalized_shape`.

    The default `eps` is the machine epsilon of float64 in a float64 case, and otherwise that of float32.
    """
    axes = _trailing_axes(x, normalized_shape)
    if eps is None:
        eps = 2 * PRECISIONS[working_dtype.get()].accumulator_roundoff
    return _affine(over_root_mean_square(x, axes, eps), axes, weight, None)


@function(
    sample("group_norm(x, 2, w, b)", x=(2, 4, 3), w=(4,), b=(4,)),
    sample("group_norm(x, 1, eps=0.1)", x=(2, 3)),
)
def group_norm(
    x: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Standardize each sample of `(batch, channels, ...)` within groups of channels, then scale and shift each one."""
    channel = _channel_axis(x)
    if num_groups < 1 or x.shape[1] % num_groups:
        raise Refusal(f"{x.shape[1]} channels cannot make {num_groups} equal groups")
    if x.size == num_groups:
        raise Refusal(f"each group needs more than 1 value, and the input has shape {list(x.shape)}")
    grouped = x.reshape((x.shape[0], num_groups, math.prod(x.shape[1:]) // num_groups))
    return _affine(standardize(grouped, [2], eps).reshape(x.shape), channel, weight, bias)


@function(
    sample("batch_norm(x, None, None, w, b, training=True)", x=(3, 2, 2), w=(2,), b=(2,)),
    sample(
        "batch_norm(x, mean, var, w, b, False, 0.1, 1e-3)",
        x=(3, 2),
        mean={"shape": [2], "grad": False},
        var={"shape": [2], "range": [0.5, 2], "grad": False},
        w=(2,),
        b=(2,),
    ),
)
def batch_norm(
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardize each channel of `(batch, channels, ...)`, by the batch's own statistics when `training`.

    The running statistics are never updated, so `momentum`, which only sets that update, has no effect.
    """
    channel = _channel_axis(x)
    if eps < 0 or (training and eps == 0):
        raise Refusal(f"'eps' must be {'positive' if training else 'at least 0'}, not {eps}")
    given = {"running_mean": running_mean, "running_var": running_var}
    running = [_laid_along(channel, x.shape, name, value) for name, value in given.items() if value is not None]
    if len(running) != 2 and (running or not training):
        raise Refusal("give both 'running_mean' and 'running_var', or neither with training=True")
    if not training:
        mean, variance = running
        return _affine((x - mean) * (1.0 / sqrt(variance + eps)), channel, weight, bias)
    if x.size == x.shape[1] > 0:
        raise Refusal(f"training needs more than 1 value per channel, and the input has shape {list(x.shape)}")
    return _affine(standardize(x, [0, *range(2, x.ndim)], eps), channel, weight, bias)


@function(
    sample("normalize(x)", x=(2, 3)),
    sample("normalize(x, 1, -1)", x=(2, 3)),
    sample("normalize(x, p=inf, dim=0)", x=(3, 2)),
    sample("normalize(x, p=3, dim=(0, 2), eps=2.0)", x=(2, 3, 2)),
    unsupported=["out"],
)
def normalize(x: Tensor, p: float = 2.0, dim: Sizes | None = 1, eps: float = 1e-12) -> Tensor:
    """`x / max(norm, eps)`, with the `p`-norm of the vectors along `dim`."""
    length = vector_norm(x, p, reduced_axes(x, dim))
    return x / where(length < eps, eps, length)
