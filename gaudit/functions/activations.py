"""Activations. At a kink each gives PyTorch's gradient."""

import math
from typing import Literal

import numpy as np

from gaudit.engine import Tensor, elementwise
from gaudit.engine.elementwise import coarse, exp, expm1, log, log1p, logaddexp, normal_cdf, tanh, where
from gaudit.engine.movement import sum_over
from gaudit.functions.axes import Axes, reduced_axes
from gaudit.functions.piecewise import cast_if_given
from gaudit.functions.reductions import dominant_terms, shift_for_exp
from gaudit.functions.registry import Sample, function, sample
from gaudit.functions.rounding import inexact
from gaudit.records.errors import Refusal

_GELU_CUBIC = 0.044715  # The weight of `x**3` in the tanh approximation.
_SELU_ALPHA = 1.6732632423543772848170429916717
_SELU_SCALE = 1.0507009873554804934193349852946


def _everywhere(*graphs: str) -> list[Sample]:
    """Samples at the usual kinks, between them and in the tails."""
    return [sample(graph, x={"value": [-30, -3, -1, -0.4, 0, 0.7, 1, 3, 30]}) for graph in graphs]


def _over_axes(name: str) -> list[Sample]:
    return [
        sample(f"{name}(x, axis=-1)", x=(2, 4)),
        sample(f"{name}(x, 1)", x=(2, 3, 2)),
        sample(f"{name}(x)", x=(2, 3)),
        sample(f"{name}(x, dim=0)", x=()),
        sample(f"{name}(x, 1)", x=(2, 0)),
    ]


@function(*_everywhere("relu(x)"), unsupported=["inplace"])
def relu(x: Tensor) -> Tensor:
    """`max(x, 0)`, with slope 0 at 0."""
    return where(x <= 0, 0, x)


@function(*_everywhere("leaky_relu(x)", "leaky_relu(x, 0.2)"), unsupported=["inplace"])
def leaky_relu(x: Tensor, negative_slope: float = 0.01) -> Tensor:
    """`x` above 0, else `negative_slope * x`."""
    return where(x > 0, x, x * negative_slope)


@function(*_everywhere("elu(x)", "elu(x, alpha=0.5)"), unsupported=["inplace"])
def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """`x` above 0, else `alpha * expm1(x)`."""
    positive = x > 0
    return where(positive, x, alpha * expm1(where(positive, 0, x)))


@function(*_everywhere("selu(x)"), unsupported=["inplace"])
def selu(x: Tensor) -> Tensor:
    """`1.0507 * elu(x, 1.6733)`, with the constants to full precision."""
    return _SELU_SCALE * elu(x, _SELU_ALPHA)


@function(*_everywhere("gelu(x)", "gelu(x, approximate='tanh')"))
def gelu(x: Tensor, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    """`x` times the normal distribution function at `x`, or the tanh approximation of that."""
    if approximate == "none":
        return x * normal_cdf(x)
    # (1 + tanh(u)) / 2 is sigmoid(2 * u), which keeps the digits that honest kernels lose far below 0.
    twice_u = math.sqrt(8 / math.pi) * x * (1 + _GELU_CUBIC * x * x)
    return x * coarse(elementwise.sigmoid(twice_u), 1.0)


@function(*_everywhere("silu(x)"), synonyms=["swish"], unsupported=["inplace"])
def silu(x: Tensor) -> Tensor:
    """`x * sigmoid(x)`."""
    return x * elementwise.sigmoid(x)


@function(*_everywhere("mish(x)"), unsupported=["inplace"])
def mish(x: Tensor) -> Tensor:
    """`x * tanh(log(1 + exp(x)))`."""
    return x * tanh(logaddexp(x, 0.0))


@function(*_everywhere("sigmoid(x)"), synonyms=["expit"])
def sigmoid(x: Tensor) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return elementwise.sigmoid(x)


@function(*_everywhere("logsigmoid(x)"), synonyms=["log_sigmoid"])
def logsigmoid(x: Tensor) -> Tensor:
    """`log(sigmoid(x))`, without overflow."""
    return -logaddexp(-x, 0.0)


@function(*_everywhere("softplus(x)", "softplus(x, beta=2, threshold=2)", "softplus(x, -0.5)"))
def softplus(x: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, and `x` itself where `beta * x` is above the threshold."""
    scaled = x * beta
    return where(scaled > threshold, x, logaddexp(scaled, 0.0) / beta)


@function(*_everywhere("hardtanh(x)", "hardtanh(x, 0, max_val=3)"), unsupported=["inplace"])
def hardtanh(x: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """Limit `x` to the bounds. Unlike `clip`, it has slope 0 at a bound."""
    if min_val > max_val:
        raise Refusal(f"min_val ({min_val}) cannot be greater than max_val ({max_val})")
    return where(x <= min_val, min_val, where(x >= max_val, max_val, x))


@function(*_everywhere("hardsigmoid(x)"), unsupported=["inplace"])
def hardsigmoid(x: Tensor) -> Tensor:
    """`x / 6 + 1 / 2` limited to [0, 1], with slope 0 at -3 and 3."""
    return (hardtanh(x, -3.0, 3.0) + 3) / 6


@function(*_everywhere("hardswish(x)"), unsupported=["inplace"])
def hardswish(x: Tensor) -> Tensor:
    """`x * hardsigmoid(x)`, with slope 0 at -3 and 1 at 3."""
    return x * hardsigmoid(x)


def _softmax_axes(x: Tensor, axis: Axes) -> tuple[int, ...]:
    implicit = 0 if x.ndim in (0, 1, 3) else 1
    return reduced_axes(x, implicit if axis is None else axis)


@function(*_over_axes("softmax"))
def softmax(x: Tensor, axis: Axes = None, dtype: str | None = None) -> Tensor:
    """`exp(x)` over its sum along the axis. With no axis, PyTorch's legacy choice: 0 for rank 1 or 3, else 1."""
    axes = _softmax_axes(x, axis)
    weights = exp(shift_for_exp(cast_if_given(x, dtype), axes)[0])
    return weights / sum_over(weights, axes)


@function(*_over_axes("log_softmax"))
def log_softmax(x: Tensor, axis: Axes = None, dtype: str | None = None) -> Tensor:
    """`log(softmax(x, axis))`, without overflow, and accurate where one probability is almost 1."""
    axes = _softmax_axes(x, axis)
    shifted, _ = shift_for_exp(cast_if_given(x, dtype), axes, through_log=True)
    weights = exp(shifted)
    total = sum_over(weights, axes)
    plain = shifted - log(total)
    dominant, dominated = dominant_terms(weights, total, axes)
    if not dominant.any():
        return plain
    # The value and the slope of a dominant term come from the others' share, which `plain` rounds away.
    share = sum_over(where(dominated, weights, 0.0), axes) / total
    # Honest kernels round it away too. This term and its gradient are 0, to within their few roundings of 1.
    slack = weights * inexact(np.zeros(total.shape), np.full(total.shape, 3.0), of=x)
    return where(dominant, log1p(-share) + slack, plain)
