"""The fused and quantized operators of the com.microsoft domain that optimized exports commonly hold."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gaudit.engine import Tensor, as_tensor
from gaudit.engine.choices import bitwise_and, floor_divide
from gaudit.engine.elementwise import sigmoid, tanh, to_float
from gaudit.engine.movement import sum_over
from gaudit.functions.activations import gelu, hardswish, relu
from gaudit.functions.axes import checked_axis, move_axis
from gaudit.functions.linalg import linear, matmul
from gaudit.onnx_import.ops import activations
from gaudit.onnx_import.ops.arithmetic import clip_to_attributes, plus
from gaudit.onnx_import.ops.convolution import conv
from gaudit.onnx_import.ops.indexing import gather
from gaudit.onnx_import.ops.linalg import gemm, scaled, transposed_if
from gaudit.onnx_import.ops.normalization import (
    group_normalization,
    layer_normalization,
    simplified_layer_normalization,
)
from gaudit.onnx_import.ops.quantization import dynamic_quantize_linear, mat_mul_integer
from gaudit.onnx_import.registry import MICROSOFT, operator, option
from gaudit.onnx_import.values import Floats, Typed
from gaudit.records.errors import Refusal


@operator("Gelu", "BiasGelu", domain=MICROSOFT)
def bias_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    """GELU of the input plus an optional bias."""
    return gelu(plus(x, bias))


@operator("FastGelu", domain=MICROSOFT)
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    """The tanh approximation of GELU, of the input plus an optional bias."""
    return gelu(plus(x, bias), "tanh")


@operator("QuickGelu", domain=MICROSOFT)
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    """`x * sigmoid(alpha * x)`."""
    return activations.swish(x, alpha=alpha)


@operator("FusedMatMul", domain=MICROSOFT)
def fused_mat_mul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    """A scaled matrix product of operands that may be transposed."""

    def arranged(x: Tensor, transposed: int, batch_transposed: int) -> Tensor:
        return transposed_if(move_axis(x, 0, -2) if batch_transposed else x, transposed)

    return scaled(matmul(arranged(a, transA, transBatchA), arranged(b, transB, transBatchB)), alpha)


@operator("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, Typed, Typed, Tensor]:
    """Layer normalization of the sum of the input, a residual and a bias."""
    total = plus(x + skip, bias)
    return *layer_normalization(total, gamma, beta, epsilon=epsilon), total


@operator("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_normalization(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor, Typed, Typed, Tensor]:
    """RMS normalization of the sum of the input, a residual and a bias. The mean that it takes away is 0."""
    total = plus(x + skip, bias)
    y, inverse = simplified_layer_normalization(total, gamma, epsilon=epsilon)
    return y, Typed(as_tensor(np.zeros(inverse.tensor.shape)), inverse.dtype), inverse, total


@operator("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_normalization(
    ids: Tensor,
    segment_ids: Tensor | None = None,
    words: Typed | None = None,
    positions: Tensor | None = None,
    segments: Tensor | None = None,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 0,
) -> tuple[Typed, Typed, Typed]:
    """Layer normalization of the sum of word, position and segment embeddings, and the length of each mask."""
    if words is None or positions is None or gamma is None:
        raise Refusal("it needs word embeddings, position embeddings and a scale")
    places = as_tensor(np.arange(ids.shape[1])) if position_ids is None else position_ids
    total = gather(words.tensor, ids) + gather(positions, places)
    if segments is not None and segment_ids is not None:
        total = total + gather(segments, segment_ids)
    lengths = as_tensor(np.zeros(ids.shape[0], np.int64)) if mask is None else sum_over(mask, [1])[:, 0]
    y = layer_normalization(total, gamma, beta, epsilon=epsilon)[0]
    return Typed(y, words.dtype), Typed(lengths, "int32"), Typed(total, words.dtype)


_ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "": lambda x: x,
    "Relu": relu,
    "Tanh": tanh,
    "Sigmoid": sigmoid,
    "Softplus": activations.softplus,
    "Softsign": activations.softsign,
    "HardSwish": hardswish,
    "Clip": lambda x, low, high: clip_to_attributes(x, min=low, max=high),
    "LeakyRelu": lambda x, alpha=0.01: activations.leaky_relu(x, alpha=alpha),
    "Elu": lambda x, alpha=1.0: activations.elu(x, alpha=alpha),
    "ThresholdedRelu": lambda x, alpha=1.0: activations.thresholded_relu(x, alpha=alpha),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: activations.hard_sigmoid(x, alpha=alpha, beta=beta),
    "Selu": lambda x, alpha, gamma: activations.selu(x, alpha=alpha, gamma=gamma),
}


@operator("FusedConv", domain=MICROSOFT)
def fused_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Floats = (),
    **settings: Any,
) -> Tensor:
    """A convolution, plus an optional residual, and then an activation."""
    activate = option("activation", activation, _ACTIVATIONS)
    return activate(plus(conv(x, weight, bias, **settings), residual), *activation_params)


@operator("FusedGemm", domain=MICROSOFT)
def fused_gemm(a: Tensor, b: Tensor, c: Tensor | None = None, *, activation: str = "", **settings: Any) -> Tensor:
    """Gemm, and then an activation."""
    own = {name.removeprefix("activation_"): settings.pop(name) for name in list(settings) if "activation_" in name}
    return option("activation", activation, _ACTIVATIONS)(gemm(a, b, c, **settings), **own)


@operator("GroupNorm", domain=MICROSOFT)
def group_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Tensor:
    """Group normalization, with the channels last by default, and then an optional SiLU."""
    axis = -1 if channels_last else 1
    y = move_axis(group_normalization(move_axis(x, axis, 1), gamma, beta, num_groups=groups, epsilon=epsilon), 1, axis)
    return activations.swish(y) if activation else y


@operator("MatMulIntegerToFloat", domain=MICROSOFT)
def mat_mul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Typed,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Typed:
    """The product of two quantized matrices, as floating-point numbers."""
    sums = to_float(mat_mul_integer(a, b, a_zero, b_zero))
    return Typed(plus(sums * a_scale.tensor * b_scale, bias), a_scale.dtype)


@operator("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_mat_mul(
    a: Typed, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Typed:
    """Quantize the input, and multiply it by a quantized matrix."""
    levels, scale, zero = dynamic_quantize_linear(a.tensor)
    return mat_mul_integer_to_float(levels, b, Typed(scale, a.dtype), b_scale, zero, b_zero, bias)


def _unpacked(packed: Tensor, rows: int, bits: int) -> Tensor:
    """Split bytes into fields, lowest first."""
    fields = floor_divide(packed.reshape((rows, -1, 1)), 2 ** np.arange(0, 8, bits))
    return bitwise_and(fields, 2**bits - 1).reshape((rows, -1))


@operator("MatMulNBits", domain=MICROSOFT)
def mat_mul_n_bits(
    a: Tensor,
    packed: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    group_ids: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Tensor:
    """The product with a matrix that is quantized in blocks. The input is not quantized, so its gradient passes."""
    if group_ids is not None or bits not in (2, 4, 8):
        raise Refusal("only blocks in their natural order, of 2, 4 or 8 bits, are supported")
    blocks = math.ceil(K / block_size)
    zeros = as_tensor(2 ** (bits - 1))
    if zero_points is not None:
        zeros = zero_points if zero_points.is_float else _unpacked(zero_points, N, bits)[:, :blocks]
        zeros = zeros.reshape((N, blocks, 1))
    levels = _unpacked(packed, N, bits).reshape((N, blocks, block_size))
    weight = (levels - zeros) * scales.reshape((N, blocks, 1))
    return linear(a, weight.reshape((N, blocks * block_size))[:, :K], bias)


@operator("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(
    data: Typed,
    indices: Tensor,
    scales: Typed,
    zero_points: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Typed:
    """Gather from a table that is quantized in blocks. A table of uint8 packs its fields along the last axis."""
    is_packed, rank = data.dtype == "uint8", data.tensor.ndim
    along, across = checked_axis(gather_axis, rank), checked_axis(quantize_axis, rank)
    if is_packed and (along != 0 or across != rank - 1 or rank < 2 or bits not in (2, 4, 8)):
        raise Refusal("a table of uint8 must be gathered along its first axis, and hold 2, 4 or 8 bits along its last")
    width = data.tensor.shape[across] * (8 // bits if is_packed else 1)
    blocks = as_tensor(np.arange(width) // (block_size or width))

    def picked(table: Tensor, is_by_block: bool, has_fields: bool) -> Tensor:
        """Rows are picked first where they can be, so that only those are unpacked."""
        if along == across:
            return gather(gather(table, blocks, axis=across) if is_by_block else table, indices, axis=along)
        rows = gather(table, indices, axis=along)
        if has_fields:
            rows = _unpacked(rows, math.prod(rows.shape[:-1]), bits).reshape((*rows.shape[:-1], -1))
        return gather(rows, blocks, axis=across + (indices.ndim - 1) * (across > along)) if is_by_block else rows

    middle = as_tensor(2 ** (bits - 1) if is_packed else 0)
    zeros = middle if zero_points is None else picked(zero_points, True, is_packed)
    return Typed((picked(data.tensor, False, is_packed) - zeros) * picked(scales.tensor, True, False), scales.dtype)
