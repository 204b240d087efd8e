"""A small framework with a tape and hand-written backward passes, in which `faults.py` plants its faults."""

import functools
import inspect
import itertools

import numpy as np

DTYPES = {name: np.dtype(name) for name in ("float64", "int64", "bool")}
_OPERANDS = ("a", "b")  # These may be plain numbers.
_clock = itertools.count()


class Tensor:
    def __init__(self, values, parents=(), backward=None):
        self.values, self.parents, self.backward = np.asarray(values), parents, backward
        self.dtype, self.time = self.values.dtype, next(_clock)


def tensor(array, dtype):
    return Tensor(array.astype(dtype))


def read(tensor):
    return tensor.values


def vjp(function, inputs, upstreams):
    outputs = function(*inputs)
    grads = {output: np.array(upstream.values) for output, upstream in zip(outputs, upstreams, strict=True)}
    nodes = list(outputs)
    for node in nodes:
        nodes += [parent for parent in dict.fromkeys(node.parents) if parent not in nodes]
    for node in sorted(nodes, key=lambda node: -node.time):
        if node.backward and node in grads:
            for parent, grad in zip(node.parents, node.backward(grads[node]), strict=True):
                if grad is not None:
                    grads[parent] = grads[parent] + grad if parent in grads else grad
    return [Tensor(grads[each]) if each in grads else None for each in inputs]


FUNCTIONS = {}


def operator(rule):
    """The rule gets an array for each tensor. It gives its output, and a backward pass with a gradient for each."""
    signature = inspect.signature(rule)

    @functools.wraps(rule)
    def call(*arguments, **settings):
        given = signature.bind(*arguments, **settings).arguments
        tensors = [
            Tensor(each) if name in _OPERANDS and not isinstance(each, Tensor) else each for name, each in given.items()
        ]
        with np.errstate(all="ignore"):
            output, backward = rule(*(each.values if isinstance(each, Tensor) else each for each in tensors))
        return Tensor(output, [each for each in tensors if isinstance(each, Tensor)], backward)

    FUNCTIONS[rule.__name__.rstrip("_")] = call
    return rule


def need(condition):
    if not condition:
        raise NotImplementedError


def unbroadcast(g, shape):
    if g.shape == shape:
        return g
    g = g.sum(tuple(range(g.ndim - len(shape))))
    ones = tuple(axis for axis, size in enumerate(shape) if size == 1)
    return g.sum(ones, keepdims=True)


def to_both(a, b, of_a, of_b):
    return unbroadcast(of_a, a.shape), unbroadcast(of_b, b.shape)


@operator
def add(a, b):
    return a + b, lambda g: to_both(a, b, g, g)


@operator
def sub(a, b):
    return a - b, lambda g: to_both(a, b, g, -g)


@operator
def mul(a, b):
    return a * b, lambda g: to_both(a, b, g * b, g * a)


@operator
def div(a, b):
    return a / b, lambda g: to_both(a, b, g / b, -g * a / b**2)


@operator
def pow_(a, b):
    need(np.all(a != 0))
    return a**b, lambda g: to_both(a, b, g * b * a ** (b - 1.0), g * a**b * np.log(abs(a)))


@operator
def maximum(a, b):
    share = (a > b) + (a == b) / 2
    return np.maximum(a, b), lambda g: to_both(a, b, g * share, g * (1 - share))


@operator
def where(mask, a, b):
    return np.where(mask, a, b), lambda g: (None, *to_both(a, b, g * mask, g * ~mask))


@operator
def exp(x):
    return np.exp(x), lambda g: [g * np.exp(x)]


@operator
def tanh(x):
    return np.tanh(x), lambda g: [g / np.cosh(x) ** 2]


@operator
def sigmoid(x):
    small = np.exp(-abs(x))
    return 1 / (1 + np.exp(-x)), lambda g: [g * small / (1 + small) ** 2]


@operator
def abs_(x):
    return abs(x), lambda g: [g * np.sign(x)]


@operator
def leaky_relu(x, negative_slope):
    return np.where(x > 0, x, negative_slope * x), lambda g: [np.where(x > 0, g, negative_slope * g)]


@operator
def clip(x, min, max):
    need(not isinstance(min, np.ndarray) and not isinstance(max, np.ndarray))
    lowest, highest = -np.inf if min is None else min, np.inf if max is None else max
    return np.clip(x, lowest, highest), lambda g: [g * ((x >= lowest) & (x <= highest))]


def axes_of(x, axis):
    return tuple(range(x.ndim)) if axis is None else tuple(each % x.ndim for each in np.ravel(axis))


def spread(g, x, axes, keepdims):
    """Give the upstream of a reduction the shape of its input."""
    return np.broadcast_to(g if keepdims else np.expand_dims(g, axes), x.shape)


@operator
def sum_(x, axis, keepdims):
    axes = axes_of(x, axis)
    return x.sum(axes, keepdims=keepdims), lambda g: [spread(g, x, axes, keepdims)]


@operator
def mean(x, axis, keepdims):
    axes = axes_of(x, axis)
    count = np.prod([x.shape[each] for each in axes])
    return x.mean(axes, keepdims=keepdims), lambda g: [spread(g, x, axes, keepdims) / count]


@operator
def max_(x, axis, keepdims):
    axes = axes_of(x, axis)
    hits = x == x.max(axes, keepdims=True)
    shares = hits / hits.sum(axes, keepdims=True)
    return x.max(axes, keepdims=keepdims), lambda g: [spread(g, x, axes, keepdims) * shares]


@operator
def var(x, axis, ddof, keepdims):
    axes = axes_of(x, axis)
    slope = 2 * (x - x.mean(axes, keepdims=True)) / (np.prod([x.shape[each] for each in axes]) - ddof)
    return x.var(axes, ddof=ddof, keepdims=keepdims), lambda g: [spread(g, x, axes, keepdims) * slope]


def probabilities(x, axis):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


@operator
def softmax(x, axis):
    y = probabilities(x, axis)
    return y, lambda g: [y * (g - (g * y).sum(axis, keepdims=True))]


@operator
def logsumexp(x, axis, keepdims):
    axes = axes_of(x, axis)
    peak = x.max(axes, keepdims=True)
    y = peak + np.log(np.exp(x - peak).sum(axes, keepdims=True))
    return y if keepdims else y.squeeze(axes), lambda g: [spread(g, x, axes, keepdims) * probabilities(x, axes)]


@operator
def cumsum(x, axis):
    return x.cumsum(axis), lambda g: [np.flip(np.flip(g, axis).cumsum(axis), axis)]


@operator
def permute(x, axes):
    return x.transpose(axes), lambda g: [g.transpose(np.argsort(axes_of(x, axes)))]


@operator
def transpose(x, axes):
    need(axes is None)
    return x.T, lambda g: [g.T]


@operator
def reshape(x, shape):
    return x.reshape(shape), lambda g: [g.reshape(x.shape)]


@operator
def roll(x, shift, axis):
    return np.roll(x, shift, axis), lambda g: [np.roll(g, np.negative(shift), axis)]


@operator
def getitem(x, key):
    need(all(isinstance(each, slice | int | type(...)) for each in (key if isinstance(key, tuple) else [key])))

    def backward(g):
        grad = np.zeros_like(x)
        grad[key] = g
        return [grad]

    return x[key], backward


def concat(tensors, axis):
    ends = np.cumsum([each.values.shape[axis] for each in tensors])
    return Tensor(
        np.concatenate([each.values for each in tensors], axis), tensors, lambda g: np.split(g, ends[:-1], axis)
    )


@operator
def index_select(x, axis, index):
    def backward(g):
        grad = np.zeros_like(x)
        np.add.at(np.moveaxis(grad, axis, 0), index, np.moveaxis(g, axis, 0))
        return grad, None

    return x.take(index, axis), backward


FUNCTIONS["concat"] = concat


@operator
def matmul(a, b):
    need(a.ndim > 1 and b.ndim > 1)
    return a @ b, lambda g: to_both(a, b, g @ b.mT, a.mT @ g)


@operator
def linear(x, weight, bias):
    need(bias is not None)

    def backward(g):
        rows = g.reshape(-1, len(weight))
        return g @ weight, rows.T @ x.reshape(len(rows), -1), rows.sum(0)

    return x @ weight.T + bias, backward


def taps(length, size, stride, dilation):
    """The positions that each window reads."""
    return np.arange(0, length - (size - 1) * dilation, stride)[:, None] + np.arange(size) * dilation


def folded(parts, places, x, padding):
    grad = np.zeros((*x.shape[:2], x.shape[2] + 2 * padding))
    np.add.at(grad, (..., places), parts)
    return grad[..., padding : padding + x.shape[2]]


@operator
def conv1d(x, weight, bias, stride, padding, dilation, groups):
    need(bias is not None and x.ndim == 3)
    channels, (filters, width, size) = x.shape[1], weight.shape
    padded = np.pad(x, ((0, 0), (0, 0), (padding, padding)))
    places = taps(padded.shape[2], size, stride, dilation)
    windows = padded[..., places].reshape(len(padded), groups, width, *places.shape)
    w = weight.reshape(groups, -1, width, size)

    def backward(g):
        grouped = g.reshape(len(g), groups, -1, len(places))
        parts = np.einsum("ngfl,gfck->ngclk", grouped, w).reshape(len(g), channels, *places.shape)
        of_weight = np.einsum("ngfl,ngclk->gfck", grouped, windows).reshape(filters, width, size)
        return folded(parts, places, x, padding), of_weight, g.sum((0, 2))

    y = np.einsum("ngclk,gfck->ngfl", windows, w).reshape(len(padded), filters, -1)
    return y + bias[:, None], backward


@operator
def avg_pool1d(x, size, stride, padding, count_include_pad):
    places = taps(x.shape[2] + 2 * padding, size, stride or size, 1)
    counts = np.pad(np.ones(x.shape[2]), padding, constant_values=count_include_pad)[places].sum(1)
    y = np.pad(x, ((0, 0), (0, 0), (padding, padding)))[..., places].sum(-1) / counts
    return y, lambda g: [folded((g / counts)[..., None], places, x, padding)]


@operator
def layer_norm(x, normalized_shape, weight, bias, eps):
    need(len(normalized_shape) == 1 and weight is not None)
    deviation = np.sqrt(x.var(-1, keepdims=True) + eps)
    z = (x - x.mean(-1, keepdims=True)) / deviation
    batch = tuple(range(z.ndim - 1))

    def backward(g):
        h = g * weight
        centred = h - h.mean(-1, keepdims=True) - z * (h * z).mean(-1, keepdims=True)
        return centred / deviation, (g * z).sum(batch), *([] if bias is None else [g.sum(batch)])

    return z * weight + (0 if bias is None else bias), backward


@operator
def mse_loss(x, target, reduction):
    share = 1 / x.size if reduction == "mean" else 1
    squares = (x - target) ** 2
    y = squares if reduction == "none" else squares.sum() * share
    return y, lambda g: [2 * share * g * (x - target), 2 * share * g * (target - x)]
