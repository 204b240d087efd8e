"""Activations. Most have a function body too, but these forms keep their digits in the tails."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from gaudit.engine import Tensor, choices
from gaudit.engine.elementwise import expm1, logaddexp, sigmoid, where
from gaudit.functions import activations
from gaudit.functions.axes import along, checked_axis
from gaudit.functions.piecewise import abs_
from gaudit.onnx_import.axes import as_matrix
from gaudit.onnx_import.registry import operator, unary

unary("Relu", activations.relu)
unary("Sigmoid", sigmoid)
unary("Mish", activations.mish)
unary("HardSwish", activations.hardswish)


@operator("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return activations.leaky_relu(x, alpha)


@operator("PRelu")
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return where(x > 0, x, x * slope)


@operator("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return where(x > alpha, x, 0.0)


@operator("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return activations.elu(x, alpha)


@operator("Selu")
def selu(x: Tensor, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Tensor:
    return gamma * activations.elu(x, alpha)


@operator("Celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    positive = x > 0
    return where(positive, x, alpha * expm1(where(positive, 0.0, x) / alpha))


@operator("Gelu")
def gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return activations.gelu(x, approximate)


@operator("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x * sigmoid(alpha * x)


@operator("Softplus")
def softplus(x: Tensor) -> Tensor:
    return logaddexp(x, 0.0)


@operator("Softsign")
def softsign(x: Tensor) -> Tensor:
    return x / (1 + abs_(x))


@operator("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return activations.hardtanh(alpha * x + beta, 0.0, 1.0)


def _hardmax(x: Tensor, axis: int) -> Tensor:
    def mark_first_largest(rows: Tensor) -> Tensor:
        return choices.equal(choices.argmax(rows), np.arange(rows.shape[-1]))

    return along(x, axis, mark_first_largest) if x.size else x


def _over_an_axis(name: str, function: Callable[[Tensor, int], Tensor]) -> None:
    @operator(name, since=13)
    def along_the_axis(x: Tensor, *, axis: int = -1) -> Tensor:
        return function(x, checked_axis(axis, x.ndim))

    @operator(name)
    def over_all_axes_from_it(x: Tensor, *, axis: int = 1) -> Tensor:
        return function(as_matrix(x, axis), 1).reshape(x.shape)


_over_an_axis("Softmax", activations.softmax)
_over_an_axis("LogSoftmax", activations.log_softmax)
_over_an_axis("Hardmax", _hardmax)
