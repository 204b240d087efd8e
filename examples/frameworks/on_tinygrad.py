"""tinygrad, for `--subject framework:on_tinygrad.py`. Install it with: pip install tinygrad

It runs on tinygrad's default device, which the variable DEV sets. The CPU needs clang, which the variable CC names.
Version 14 cannot compile bfloat16, and 19 compiles most of it.
"""

import operator
from functools import partial

import numpy as np
from tinygrad import Tensor, dtypes, helpers, nn

helpers.PARALLEL.value = 0  # gaudit runs cases side by side, so a pool of compilers in each worker only costs time.

DTYPES = {
    name: getattr(dtypes, name) for name in ("float64", "float32", "float16", "bfloat16", "int64", "int32", "bool")
}
SECOND_ORDER = True


def tensor(array, dtype):
    """A lone number gets a buffer too, as tinygrad would fold it into the kernel as a constant."""
    stored = "float32" if dtype == dtypes.bfloat16 else next(name for name, each in DTYPES.items() if each == dtype)
    return Tensor(array.astype(stored).ravel()).cast(dtype).realize().reshape(array.shape)


def read(tensor):
    return tensor.numpy()


def vjp(function, inputs, upstreams):
    each_output = [y.gradient(*inputs, gradient=dy) for y, dy in zip(function(*inputs), upstreams, strict=True)]
    return [sum(parts[1:], parts[0]) for parts in zip(*each_output, strict=True)]


def need(condition, what):
    if not condition:
        raise NotImplementedError(f"tinygrad has no {what}")


def softmax(function, x, axis):
    need(axis is not None, "softmax without an axis")
    return function(x, axis)


def logsumexp(x, axis, keepdims):
    need(axis is None or isinstance(axis, int), "logsumexp over several axes")
    return x.logsumexp(axis, keepdims)


def reduction(function):
    return lambda x, axis, keepdims: function(x, axis, keepdims)


def scan(function):
    return lambda x, axis: function(x.flatten(), 0) if axis is None else function(x, axis)


def split(x, sections, axis):
    if isinstance(sections, int):
        return x.chunk(sections, axis)
    return x.split(np.diff(np.minimum([0, *sections, x.shape[axis]], x.shape[axis])).tolist(), axis)


def repeat(x, repeats, axis):
    need(isinstance(repeats, int), "repeat with a count for each element")
    return x.repeat_interleave(repeats, axis)


def pad(x, pad_width, mode, constant_values):
    modes = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}
    need(mode in modes, f"padding in mode '{mode}'")
    need(constant_values is None or constant_values.ndim == 0, "padding with a value for each side")
    widths = [tuple(pair) for pair in np.broadcast_to(pad_width, (x.ndim, 2)).tolist()]
    return x.pad(widths, modes[mode], 0 if constant_values is None else constant_values.numpy().item())


def getitem(x, key):
    if isinstance(key, Tensor) and key.dtype == dtypes.bool:
        need(key.shape == x.shape, "indexing by a mask of some of the axes")
        return x.masked_select(key)
    return x[key]


def qr(x):
    q, r = x.qr()
    return q[..., : min(x.shape[-2:])], r[..., : min(x.shape[-2:]), :]


def batched(rank, layer, x):
    return layer(x) if x.ndim == rank + 2 else layer(x.unsqueeze(0)).squeeze(0)


def per_axis(rank, setting):
    return tuple(np.broadcast_to(setting, rank).tolist())


def conv(rank, x, weight, bias, stride, padding, dilation, groups):
    need(not isinstance(padding, str), f"'{padding}' padding")
    settings = [per_axis(rank, each) for each in (stride, dilation, padding)]
    return batched(rank, lambda x: x.conv2d(weight, bias, groups, *settings), x)


def conv_transpose(rank, x, weight, bias, stride, padding, output_padding, groups, dilation):
    settings = [per_axis(rank, each) for each in (stride, dilation, padding, output_padding)]
    return batched(rank, lambda x: x.conv_transpose2d(weight, bias, groups, *settings), x)


def max_pool(rank, x, kernel_size, stride, padding, dilation, ceil_mode):
    settings = [per_axis(rank, each) for each in (kernel_size, stride or kernel_size, dilation, padding)]
    return x.max_pool2d(*settings, ceil_mode)


def avg_pool(rank, x, kernel_size, stride, padding, ceil_mode, count_include_pad):
    settings = [per_axis(rank, each) for each in (kernel_size, stride or kernel_size, 1, padding)]
    return x.avg_pool2d(*settings, ceil_mode, count_include_pad)


def interpolate(x, size, mode, align_corners):
    mode = "linear" if mode.endswith("linear") else mode
    need(mode in ("linear", "nearest", "nearest-exact"), f"'{mode}' interpolation")
    return x.interpolate(per_axis(x.ndim - 2, size), mode, bool(align_corners))


def affine(y, weight, bias):
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


def layer_norm(x, normalized_shape, weight, bias, eps):
    return affine(x.layernorm(tuple(range(-np.size(normalized_shape), 0)), eps), weight, bias)


def rms_norm(x, normalized_shape, weight, eps):
    need(np.size(normalized_shape) == 1, "rms_norm over several axes")
    eps = float(np.finfo(np.float64 if x.dtype == dtypes.float64 else np.float32).eps) if eps is None else eps
    return affine(nn.RMSNorm(x.shape[-1], eps, elementwise_affine=False)(x), weight, None)


def group_norm(x, num_groups, weight, bias, eps):
    by_channel = [None if each is None else each.reshape(-1, *[1] * (x.ndim - 2)) for each in (weight, bias)]
    return affine(nn.GroupNorm(num_groups, x.shape[1], eps, affine=False)(x), *by_channel)


def batch_norm(x, running_mean, running_var, weight, bias, training, eps):
    if training:
        running_mean, running_var = nn.BatchNorm(x.shape[1], track_running_stats=False).calc_stats(x)
    return x.batchnorm(weight, bias, running_mean, (running_var + eps).rsqrt())


def attention(query, key, value, attn_mask, is_causal, enable_gqa):
    return query.scaled_dot_product_attention(key, value, attn_mask, is_causal=is_causal, enable_gqa=enable_gqa)


NAMESAKES = """
    abs acos acosh asin asinh atan atanh ceil cos cosh erf exp floor hardsigmoid hardswish log log10 log2 logaddexp
    logsigmoid masked_fill matmul maximum minimum mish reciprocal relu round rsqrt selu sigmoid sign silu sin sinh sqrt
    logcumsumexp square tan tanh
"""
FUNCTIONS = {
    **{name: getattr(Tensor, name) for name in NAMESAKES.split()},
    # Operators
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "scale": operator.mul,
    "div": operator.truediv,
    "pow": operator.pow,
    "neg": operator.neg,
    "remainder": operator.mod,
    "floor_divide": operator.floordiv,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_not": operator.invert,
    # Elementwise
    "add_scaled": lambda a, b, factor: a + b * factor,
    "affine": lambda x, mul, add: x * mul + add,
    "cast": Tensor.cast,
    "clip": lambda x, min, max: x.clip(min, max),
    "where": Tensor.where,
    "stop_gradient": Tensor.detach,
    # Activations
    "leaky_relu": lambda x, negative_slope: x.leaky_relu(negative_slope),
    "elu": Tensor.elu,
    "gelu": Tensor.gelu,
    "softplus": Tensor.softplus,
    "hardtanh": Tensor.hardtanh,
    "softmax": partial(softmax, Tensor.softmax),
    "log_softmax": partial(softmax, Tensor.log_softmax),
    # Reductions and scans
    **{name: reduction(getattr(Tensor, name)) for name in ("sum", "mean", "prod", "max", "min")},
    "logsumexp": logsumexp,
    "argmax": reduction(Tensor.argmax),
    "argmin": reduction(Tensor.argmin),
    "var": lambda x, axis, ddof, keepdims: x.var(axis, keepdims, ddof),
    "std": lambda x, axis, ddof, keepdims: x.std(axis, keepdims, ddof),
    "cumsum": scan(Tensor.cumsum),
    "cumprod": scan(Tensor.cumprod),
    "cummax": lambda x, axis: x.cummax(axis)[0],
    "cummin": lambda x, axis: x.cummin(axis)[0],
    "sort": lambda x, axis, descending: scan(partial(Tensor.sort, descending=descending))(x, axis)[0],
    "topk": lambda x, k, axis, largest: x.topk(k, axis, largest)[0],
    # Constants
    "zeros": lambda shape, dtype: Tensor.zeros(shape, dtype=dtype),
    "ones": lambda shape, dtype: Tensor.ones(shape, dtype=dtype),
    "full": lambda shape, fill_value: fill_value.expand(shape),
    "zeros_like": Tensor.zeros_like,
    "ones_like": Tensor.ones_like,
    "arange": Tensor.arange,
    "eye": Tensor.eye,
    # Shape
    "split": split,
    "reshape": lambda x, shape: x.reshape(shape),
    "flatten": Tensor.flatten,
    "transpose": lambda x, axes: x.permute(tuple(range(x.ndim))[::-1] if axes is None else axes),
    "permute": lambda x, axes: x.permute(axes),
    "squeeze": lambda x, axis: x.squeeze(axis),
    "unsqueeze": Tensor.unsqueeze,
    "broadcast_to": lambda x, shape: x.expand(shape),
    "concat": lambda tensors, axis: Tensor.cat(*tensors, dim=axis),
    "stack": lambda tensors, axis: Tensor.stack(*tensors, dim=axis),
    "flip": lambda x, axis: x.flip(tuple(range(x.ndim)) if axis is None else axis),
    "roll": lambda x, shift, axis: x.roll(shift, axis),
    "tile": lambda x, reps: x.repeat((1,) * (x.ndim - np.size(reps)) + per_axis(np.size(reps), reps)),
    "repeat": repeat,
    "tril": lambda x, k: x.tril(k),
    "triu": lambda x, k: x.triu(k),
    "diagonal": lambda x, offset, axis1, axis2: x.diagonal(offset, axis1, axis2),
    "pad": pad,
    "unfold": Tensor.unfold,
    # Indexing
    "getitem": getitem,
    "gather": Tensor.gather,
    "scatter": Tensor.scatter,
    "scatter_add": lambda x, axis, index, src: x.scatter_reduce(axis, index, src, "sum"),
    "scatter_reduce": Tensor.scatter_reduce,
    "index_select": lambda x, axis, index: x[(slice(None),) * (axis % x.ndim) + (index.flatten(),)],
    "gather_rows": operator.getitem,
    "embedding": lambda ids, table: table[ids],
    # Linear algebra
    "outer": lambda a, b: Tensor.einsum("i,j->ij", a.flatten(), b.flatten()),
    "linear": lambda x, weight, bias: x.linear(weight.T, bias),
    "trace": lambda x, offset, axis1, axis2: x.diagonal(offset, axis1, axis2).sum(-1),
    "einsum": lambda equation, operands: Tensor.einsum(equation, *operands),
    "qr": qr,
    # Networks
    **{f"conv{rank}d": partial(conv, rank) for rank in (1, 2, 3)},
    **{f"conv_transpose{rank}d": partial(conv_transpose, rank) for rank in (1, 2, 3)},
    **{f"max_pool{rank}d": partial(max_pool, rank) for rank in (1, 2, 3)},
    **{f"avg_pool{rank}d": partial(avg_pool, rank) for rank in (1, 2, 3)},
    "interpolate": interpolate,
    "layer_norm": layer_norm,
    "rms_norm": rms_norm,
    "group_norm": group_norm,
    "batch_norm": batch_norm,
    "normalize": Tensor.normalize,
    "scaled_dot_product_attention": attention,
    # Losses
    "binary_cross_entropy_with_logits": lambda x, target, reduction, pos_weight: x.binary_crossentropy_logits(
        target, reduction, pos_weight
    ),
    "nll_loss": Tensor.nll_loss,
    "cross_entropy": Tensor.cross_entropy,
}
