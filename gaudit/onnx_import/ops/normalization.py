"""Normalization. Variances are taken from centred values, where the standard's bodies subtract two large squares."""

import math
from collections.abc import Sequence

from gaudit.engine import Tensor
from gaudit.engine.choices import equal
from gaudit.engine.elementwise import sqrt, where
from gaudit.functions.axes import checked_axes, checked_axis, move_axis
from gaudit.functions.normalization import mean_over, over_root_mean_square, standardize
from gaudit.functions.norms import vector_norm
from gaudit.functions.pooling import window_sums
from gaudit.onnx_import.axes import aligned, as_matrix, axes_from
from gaudit.onnx_import.ops.arithmetic import plus
from gaudit.onnx_import.registry import operator
from gaudit.onnx_import.tensors import dtype_of
from gaudit.onnx_import.values import Context, Ints, Typed


def _moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """Return the mean, x less its mean, and the variance."""
    mean = mean_over(x, axes)
    centred = x - mean
    return mean, centred, mean_over(centred * centred, axes)


def _by_channel(y: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    return y * aligned(scale, 1, y.ndim) + aligned(bias, 1, y.ndim)


@operator("LayerNormalization")
def layer_normalization(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, Typed, Typed]:
    mean, centred, variance = _moments(x, axes_from(axis, x.ndim))
    inverse = 1 / sqrt(variance + epsilon)
    y, stash = plus(centred * inverse * scale, bias), dtype_of(stash_type)
    return y, Typed(mean, stash), Typed(inverse, stash)


@operator("SimplifiedLayerNormalization")
def simplified_layer_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, Typed]:
    """Divide by the root mean square over the last axes, and scale. The second output is 1 over that root."""
    inverse = 1.0 / sqrt(mean_over(x * x, axes_from(axis, x.ndim)) + epsilon)
    return x * inverse * scale, Typed(inverse, dtype_of(stash_type))


@operator("RMSNormalization")
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    return over_root_mean_square(x, axes_from(axis, x.ndim), epsilon) * scale


@operator("InstanceNormalization")
def instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return _by_channel(standardize(x, range(2, x.ndim), epsilon), scale, bias)


@operator("GroupNormalization")
def group_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    """The scale and bias are for each group at opset 18, and for each channel since 21."""
    group_size = math.prod(x.shape[1:]) // num_groups
    groups = standardize(x.reshape((x.shape[0], num_groups, group_size)), [2], epsilon)
    shaped = groups if scale.size == num_groups else groups.reshape(x.shape)
    return _by_channel(shaped, scale, bias).reshape(x.shape)


@operator("BatchNormalization")
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    running_mean: Tensor,
    running_variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int | None = None,
    context: Context,
) -> tuple[Tensor, ...]:
    """Before opset 14 there is no `training_mode`: a node trains if it asks for the statistics."""
    features = x if spatial and x.ndim > 1 else as_matrix(x, 1)
    rank = features.ndim
    trains = context.outputs > 1 if training_mode is None else training_mode
    if not trains:
        factor = scale / sqrt(running_variance + epsilon)
        return (_by_channel(features - aligned(running_mean, 1, rank), factor, bias).reshape(x.shape),)
    mean, centred, variance = _moments(features, [0, *range(2, rank)])
    mean, variance = mean.reshape(scale.shape), variance.reshape(scale.shape)
    return (
        _by_channel(centred, scale / sqrt(variance + epsilon), bias).reshape(x.shape),
        running_mean * momentum + mean * (1 - momentum),
        running_variance * momentum + variance * (1 - momentum),
        mean,
        variance,
    )


@operator("MeanVarianceNormalization")
def mean_variance_normalization(x: Tensor, *, axes: Ints = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    _, centred, variance = _moments(x, checked_axes(axes or None, x.ndim))
    return centred / (sqrt(variance) + epsilon)


@operator("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    length = vector_norm(x, p, (checked_axis(axis, x.ndim),))
    is_zero = equal(length, 0)
    return where(is_zero, 0.0, x / where(is_zero, 1.0, length))


@operator("LRN")
def lrn(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    squares = window_sums(move_axis(x * x, 1, -1), size, 1, [((size - 1) // 2, size // 2)])
    return x / (bias + alpha / size * move_axis(squares, -1, 1)) ** beta
