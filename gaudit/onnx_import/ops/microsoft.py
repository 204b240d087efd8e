"""The fused and quantized operators of the com.microsoft domain that optimized exports commonly hold."""

import math
from functools import partial
from itertools import accumulate

import numpy as np

from gaudit.engine import Tensor, as_tensor
from gaudit.engine.choices import bitwise_and, floor_divide, to_bool
from gaudit.engine.elementwise import to_float, where
from gaudit.engine.movement import sum_over
from gaudit.functions.activations import gelu
from gaudit.functions.axes import move_axis
from gaudit.functions.linalg import linear, matmul
from gaudit.functions.shapes import split
from gaudit.onnx_import.ops.activations import swish
from gaudit.onnx_import.ops.arithmetic import plus
from gaudit.onnx_import.ops.attention import attention
from gaudit.onnx_import.ops.indexing import gather
from gaudit.onnx_import.ops.linalg import scaled, transposed_if
from gaudit.onnx_import.ops.normalization import layer_normalization, simplified_layer_normalization
from gaudit.onnx_import.ops.quantization import dynamic_quantize_linear, mat_mul_integer
from gaudit.onnx_import.registry import MICROSOFT, operator
from gaudit.onnx_import.values import Context, Ints, Typed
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
    return swish(x, alpha=alpha)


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


def _allowed_keys(mask: Tensor, batch: int, length: int) -> Tensor:
    """Read a mask of lengths, of keys, or of keys for each query, as booleans that broadcast against the scores."""
    if mask.shape not in ((batch,), (batch, length), (batch, length, length)):
        raise Refusal("a mask that is neither lengths nor one value for each key is not supported")
    allowed = mask[:, None] > np.arange(length) if mask.ndim == 1 else to_bool(mask)
    return allowed.reshape((batch, 1, -1, length))


@operator("Attention", domain=MICROSOFT)
def packed_attention(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    qkv_hidden_sizes: Ints = (),
    scale: float = 0.0,
    unidirectional: int = 0,
    context: Context,
) -> Tensor:
    """Self-attention with its three projections in one weight, and with no cache."""
    batch, length, _ = x.shape
    if past is not None:
        raise Refusal("a past state is not supported")
    added = attention_bias
    if mask is not None:
        added = plus(where(_allowed_keys(mask, batch, length), 0.0, mask_filter_value), added)
    cuts = list(accumulate(qkv_hidden_sizes[:2]))
    query, key, value = split(plus(matmul(x, weight), bias), cuts or 3, -1)
    attend = partial(attention, q_num_heads=num_heads, kv_num_heads=num_heads, context=context)
    return attend(query, key, value, added, is_causal=unidirectional, scale=scale or None)[0]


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
