"""Apple's MLX on the CPU, for `--subject framework:on_mlx.py`. Install it with: pip install "mlx[cpu]" """

import operator
from functools import partial

import mlx.core as mx
import numpy as np
from mlx import nn

mx.set_default_device(mx.cpu)  # Only the CPU has float64.
mx.disable_compile()  # Else each activation of `mlx.nn` waits for a C++ compiler.

DTYPES = {name: getattr(mx, name) for name in ("float64", "float32", "float16", "bfloat16", "int64", "int32", "uint32")}
DTYPES |= {"complex64": mx.complex64, "bool": mx.bool_}
SECOND_ORDER = True


def tensor(array, dtype):
    return mx.array(array, dtype)


def read(tensor):
    return np.array(tensor.astype(mx.float32) if tensor.dtype == mx.bfloat16 else tensor)


def vjp(function, inputs, upstreams):
    try:
        return mx.vjp(function, inputs, upstreams)[1]
    except (ValueError, RuntimeError) as error:
        if "not implemented" in str(error).lower():
            raise NotImplementedError(error) from error
        raise


def need(condition, what):
    if not condition:
        raise NotImplementedError(f"MLX has no {what}")


def factoring(function):
    """MLX factors matrices in float32 and float64 only."""

    def call(x, *more):
        need(x.dtype in (mx.float32, mx.float64), f"linear algebra in {x.dtype}")
        return function(x, *more)

    return call


def of_real(function):
    def call(x):
        need(x.dtype != mx.complex64, f"complex {function.__name__}")
        return function(x)

    return call


def transform(function):
    def call(x, size, axis, norm):
        need(x.dtype in (mx.float32, mx.complex64), f"Fourier transform in {x.dtype}")
        return function(x, size, axis, norm or "backward")

    return call


def transform1(function):
    return lambda x, n, axis, norm: transform(function)(x, n, axis, norm)


def transform2(function):
    return lambda x, s, axes, norm: transform(function)(x, s, axes, norm)


def scatter_reduce(x, axis, index, src, reduce):
    methods = {"sum": "add", "prod": "multiply", "amax": "maximum", "amin": "minimum"}
    need(reduce in methods, f"scatter that takes the {reduce}")
    return getattr(x.at[places(axis, index)], methods[reduce])(src)


def reduction(function):
    return lambda x, axis, keepdims: function(x, axis, keepdims)


def softmax(function, x, axis):
    need(axis is not None and x.ndim and x.size, "softmax without an axis or an element")
    return function(x, axis)


def gather(x, axis, index):
    need(x.ndim, "gather from a single number")
    return mx.take_along_axis(x[covered(axis, index)], mx.stop_gradient(index), axis)


def scatter(x, axis, index, src):
    need(x.ndim and x[covered(axis, index)].shape == x.shape, "scatter into a part of the other axes")
    return mx.put_along_axis(x, index, src[tuple(map(slice, index.shape))] if src.ndim else src, axis)


def covered(axis, index):
    """PyTorch's index may be shorter than the tensor along the other axes."""
    return tuple(slice(None if each == axis % index.ndim else size) for each, size in enumerate(index.shape))


def along(x, axis, index):
    return (slice(None),) * (axis % x.ndim) + (index,)


def places(axis, index):
    """The key in which each element of the index points at its own place, except along the axis."""
    own = np.indices(index.shape, sparse=True)
    return tuple(index if each == axis % index.ndim else mx.array(own[each]) for each in range(index.ndim))


def as_key(key):
    items = key if isinstance(key, tuple) else (key,)
    items = tuple(mx.array(item or np.zeros(0, int)) if isinstance(item, list) else item for item in items)
    need(not any(isinstance(item, mx.array) and item.dtype == mx.bool_ for item in items), "indexing by a mask")
    return items if isinstance(key, tuple) else items[0]


def setitem(x, key, value):
    copy = mx.array(x)
    copy[as_key(key)] = value
    return copy


def repeat(x, repeats, axis):
    need(isinstance(repeats, int), "repeat with a count for each element")
    return mx.repeat(x, repeats, axis)


def pad(x, pad_width, mode, constant_values):
    need(mode in ("constant", "edge", "reflect", "symmetric"), f"padding in mode '{mode}'")
    need(constant_values is None or constant_values.ndim == 0, "padding with a value for each side")
    widths = [tuple(pair) for pair in np.broadcast_to(pad_width, (x.ndim, 2)).tolist()]
    return mx.pad(x, widths, mode, 0 if constant_values is None else constant_values)


def topk(x, k, axis):
    return mx.flip(mx.sort(mx.topk(x, k, axis), axis), axis)  # MLX gives them in any order.


def channels_last(rank, layer, x):
    """Run a layer that wants a batch, with its channels last."""
    is_batch = x.ndim == rank + 2
    y = mx.moveaxis(layer(mx.moveaxis(x if is_batch else x[None], 1, -1)), -1, 1)
    return y if is_batch else y[0]


def per_axis(rank, *settings):
    """MLX takes a number for one axis, and a tuple for more."""
    spelt = [tuple(np.broadcast_to(each, rank).tolist()) for each in settings]
    return [each[0] for each in spelt] if rank == 1 else spelt


def plus(y, bias):
    return y if bias is None else y + bias


def conv(rank, x, weight, bias, stride, padding, dilation, groups):
    need(not isinstance(padding, str), f"'{padding}' padding")
    need(x.dtype not in (mx.float64, mx.complex64), f"convolution in {x.dtype}")
    need(groups == 1 or rank < 3, "conv3d with groups")
    function, settings = getattr(mx, f"conv{rank}d"), per_axis(rank, stride, padding, dilation)
    return channels_last(rank, lambda x: plus(function(x, mx.moveaxis(weight, 1, -1), *settings, groups), bias), x)


def conv_transpose(rank, x, weight, bias, stride, padding, output_padding, dilation):
    need(x.dtype not in (mx.float64, mx.complex64), f"convolution in {x.dtype}")
    function = getattr(mx, f"conv_transpose{rank}d")
    settings = per_axis(rank, stride, padding, dilation, output_padding)
    return channels_last(rank, lambda x: plus(function(x, mx.moveaxis(weight, 0, -1), *settings), bias), x)


def pool(kind, rank, x, kernel_size, stride, padding):
    layer = getattr(nn, f"{kind}Pool{rank}d")(*per_axis(rank, kernel_size, stride or kernel_size, padding))
    return channels_last(rank, layer, x)


def interpolate(x, size, scale_factor, mode, align_corners):
    factors = np.divide(size, x.shape[2:]) if size else np.broadcast_to(scale_factor, x.ndim - 2)
    if mode == "nearest" or not align_corners:
        need(not np.any(factors % 1), "resizing by a fraction with PyTorch's choice of pixels")
    kinds = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}
    need(mode in kinds, f"'{mode}' interpolation")
    return channels_last(x.ndim - 2, nn.Upsample(tuple(factors.tolist()), kinds[mode], bool(align_corners)), x)


def over_last_axes(function, x, shape, *vectors):
    rows = mx.flatten(x, -np.size(shape))
    return function(rows, *(None if each is None else each.flatten() for each in vectors)).reshape(x.shape)


def layer_norm(x, normalized_shape, weight, bias, eps):
    return over_last_axes(partial(mx.fast.layer_norm, eps=eps), x, normalized_shape, weight, bias)


def rms_norm(x, normalized_shape, weight, eps):
    eps = mx.finfo(mx.result_type(x.dtype, mx.float32)).eps if eps is None else eps
    return over_last_axes(partial(mx.fast.rms_norm, eps=eps), x, normalized_shape, weight)


def scaled_and_shifted(layer, x, weight, bias):
    return channels_last(x.ndim - 2, lambda x: plus(layer(x) if weight is None else layer(x) * weight, bias), x)


def group_norm(x, num_groups, weight, bias, eps):
    layer = nn.GroupNorm(num_groups, x.shape[1], eps, affine=False, pytorch_compatible=True)
    return scaled_and_shifted(layer, x, weight, bias)


def batch_norm(x, running_mean, running_var, weight, bias, training, eps):
    layer = nn.BatchNorm(x.shape[1], eps, affine=False, track_running_stats=not training).train(training)
    if not training:
        layer.running_mean, layer.running_var = running_mean, running_var
    return scaled_and_shifted(layer, x, weight, bias)


def attention(query, key, value, attn_mask, is_causal, scale, enable_gqa):
    need(query.ndim == 4, "attention on other than four axes")
    if is_causal:  # MLX's own "causal" aligns the last query with the last key, and PyTorch's the first with the first.
        attn_mask = mx.tri(query.shape[-2], key.shape[-2], 0, mx.bool_)
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    return mx.fast.scaled_dot_product_attention(query, key, value, scale=scale, mask=attn_mask)


def class_loss(function, x, target, reduction, **settings):
    need(target.ndim == x.ndim or not (target < 0).any(), "ignored class")
    if x.ndim > 2:
        x, target = (mx.moveaxis(each, 1, -1) if each.ndim == x.ndim else each for each in (x, target))
    return function(x, target, reduction=reduction, **settings)


def kl_div(x, target, reduction, log_target):
    need(log_target and reduction == "sum", "kl_div but the sum over a target of logarithms")
    return nn.losses.kl_div_loss(x, target, reduction="sum")


NAMESAKES = """
    abs acos acosh asin asinh atan atan2 atanh broadcast_to ceil cos cosh erf exp floor floor_divide log log10
    log1p log2 logaddexp matmul maximum minimum ones_like outer reciprocal remainder reshape rsqrt sign sin sinh
    conj erfinv imag logcumsumexp real sqrt square stop_gradient tan tanh tile where zeros_like
"""
FUNCTIONS = {
    **{name: getattr(mx, name) for name in NAMESAKES.split()},
    # Operators
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "scale": operator.mul,
    "div": operator.truediv,
    "pow": operator.pow,
    "neg": operator.neg,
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
    "cast": lambda x, dtype: x.astype(dtype),
    "clip": lambda x, min, max: mx.clip(x, min, max),
    "round": lambda x, decimals: mx.round(x, decimals),
    "expm1": of_real(mx.expm1),
    # Activations
    "sigmoid": of_real(mx.sigmoid),
    "relu": nn.relu,
    "leaky_relu": lambda x, negative_slope: nn.leaky_relu(x, negative_slope),
    "elu": lambda x, alpha: nn.elu(x, alpha),
    "selu": nn.selu,
    "gelu": lambda x, approximate: nn.gelu_approx(x) if approximate == "tanh" else nn.gelu(x),
    "silu": nn.silu,
    "mish": nn.mish,
    "logsigmoid": nn.log_sigmoid,
    "softplus": nn.softplus,
    "hardtanh": lambda x, min_val, max_val: nn.hard_tanh(x, min_val, max_val),
    "hardswish": nn.hardswish,
    "softmax": partial(softmax, mx.softmax),
    "log_softmax": partial(softmax, nn.log_softmax),
    # Reductions and scans
    **{name: reduction(getattr(mx, name)) for name in ("sum", "mean", "prod", "max", "min", "logsumexp")},
    "argmax": reduction(mx.argmax),
    "argmin": reduction(mx.argmin),
    "var": lambda x, axis, ddof, keepdims: mx.var(x, axis, keepdims, ddof),
    "std": lambda x, axis, ddof, keepdims: mx.std(x, axis, keepdims, ddof),
    "norm": lambda x, ord, axis, keepdims: mx.linalg.norm(x, ord, axis, keepdims),
    "cumsum": lambda x, axis: mx.cumsum(x, axis),
    "cumprod": lambda x, axis: mx.cumprod(x, axis),
    "median": lambda x, axis, keepdims: mx.median(x, axis, keepdims),
    "cummax": mx.cummax,
    "cummin": mx.cummin,
    "sort": lambda x, axis: mx.sort(x, axis),
    "topk": topk,
    # Constants
    "zeros": lambda shape, dtype: mx.zeros(shape, dtype),
    "ones": lambda shape, dtype: mx.ones(shape, dtype),
    "full": mx.full,
    "arange": lambda start, stop, step, dtype: mx.arange(*((0, start) if stop is None else (start, stop)), step, dtype),
    "eye": lambda n, m, k, dtype: mx.eye(n, m, k, dtype),
    # Shape
    "split": lambda x, sections, axis: mx.split(x, sections, axis),
    "flatten": lambda x, start_dim, end_dim: mx.flatten(x, start_dim, end_dim),
    "transpose": lambda x, axes: mx.transpose(x, axes),
    "permute": mx.transpose,
    "squeeze": lambda x, axis: mx.squeeze(x, axis),
    "unsqueeze": mx.expand_dims,
    "concat": lambda tensors, axis: mx.concatenate(tensors, axis),
    "stack": lambda tensors, axis: mx.stack(tensors, axis),
    "flip": lambda x, axis: mx.flip(x, axis),
    "roll": lambda x, shift, axis: mx.roll(x, shift, axis),
    "repeat": repeat,
    "tril": lambda x, k: mx.tril(x, k),
    "triu": lambda x, k: mx.triu(x, k),
    "diagonal": lambda x, offset, axis1, axis2: mx.diagonal(x, offset, axis1, axis2),
    "pad": pad,
    # Indexing
    "getitem": lambda x, key: x[as_key(key)],
    "setitem": setitem,
    "masked_fill": lambda x, mask, value: mx.where(mask, value, x),
    "gather": gather,
    "scatter": scatter,
    "scatter_add": lambda x, axis, index, src: x.at[places(axis, index)].add(src),
    "scatter_reduce": scatter_reduce,
    "index_copy": lambda x, axis, index, src: setitem(x, along(x, axis, index), src),
    "index_select": lambda x, axis, index: mx.take(x, index.flatten(), axis),
    "index_add": lambda x, axis, index, src: x.at[along(x, axis, index)].add(src),
    "gather_rows": operator.getitem,
    "index_add_rows": lambda dst, ids, src: dst.at[ids].add(src),
    "embedding": lambda ids, table: table[ids],
    # Linear algebra
    "linear": lambda x, weight, bias: x @ weight.T if bias is None else mx.addmm(bias, x, weight.T),
    "trace": lambda x, offset, axis1, axis2: mx.trace(x, offset, axis1, axis2),
    "einsum": lambda equation, operands: mx.einsum(equation, *operands),
    **{name: factoring(getattr(mx.linalg, name)) for name in ("inv", "det", "cholesky", "slogdet")},
    "cross": lambda a, b, axis: mx.linalg.cross(a, b, -1 if axis is None else axis),
    # Fourier transforms
    **{name: transform1(getattr(mx.fft, name)) for name in ("fft", "ifft", "rfft", "irfft")},
    **{name: transform2(getattr(mx.fft, name)) for name in ("fft2", "ifft2", "rfft2", "irfft2")},
    # Networks
    **{f"conv{rank}d": partial(conv, rank) for rank in (1, 2, 3)},
    **{f"conv_transpose{rank}d": partial(conv_transpose, rank) for rank in (1, 2, 3)},
    **{f"max_pool{rank}d": partial(pool, "Max", rank) for rank in (1, 2, 3)},
    **{f"avg_pool{rank}d": partial(pool, "Avg", rank) for rank in (1, 2, 3)},
    "interpolate": interpolate,
    "layer_norm": layer_norm,
    "rms_norm": rms_norm,
    "group_norm": group_norm,
    "batch_norm": batch_norm,
    "scaled_dot_product_attention": attention,
    # Losses
    "mse_loss": lambda x, target, reduction: nn.losses.mse_loss(x, target, reduction),
    "l1_loss": lambda x, target, reduction: nn.losses.l1_loss(x, target, reduction),
    "huber_loss": lambda x, target, reduction, delta: nn.losses.huber_loss(x, target, delta, reduction),
    "binary_cross_entropy_with_logits": lambda x, target, weight, reduction: nn.losses.binary_cross_entropy(
        x, target, weight, reduction=reduction
    ),
    "kl_div": kl_div,
    "nll_loss": lambda x, target, reduction: class_loss(nn.losses.nll_loss, x, target, reduction),
    "cross_entropy": lambda x, target, reduction, label_smoothing: class_loss(
        nn.losses.cross_entropy, x, target, reduction, label_smoothing=label_smoothing
    ),
}
