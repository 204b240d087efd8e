"""Attention. The standard's body takes the softmax of a row that is all masked, and so has a NaN gradient there."""

import math

import numpy as np

from gaudit.engine import Tensor, as_tensor
from gaudit.engine.elementwise import tanh, where
from gaudit.engine.matrices import matmul
from gaudit.engine.memory import reserve
from gaudit.engine.movement import concat, pad
from gaudit.engine.rows import as_index
from gaudit.functions.attention import attend, share_heads
from gaudit.functions.piecewise import as_float
from gaudit.onnx_import.registry import operator
from gaudit.onnx_import.values import Context
from gaudit.records.errors import Refusal


def split_heads(x: Tensor, heads: int) -> Tensor:
    """Turn (batch, length, heads * width) into (batch, heads, length, width)."""
    if heads < 1:
        raise Refusal("inputs with 3 axes need the number of heads")
    batch, length, hidden = x.shape
    return x.reshape((batch, length, heads, hidden // heads)).transpose((0, 2, 1, 3))


def merge_heads(x: Tensor) -> Tensor:
    batch, heads, length, width = x.shape
    return x.transpose((0, 2, 1, 3)).reshape((batch, length, heads * width))


def _with_mask(scores: Tensor, mask: Tensor) -> Tensor:
    """A mask that is too short hides the keys beyond it."""
    missing = [(0, scores.shape[-1] - mask.shape[-1])]
    if mask.is_bool:
        return where(pad(mask, missing), scores, -math.inf)
    return scores + pad(as_float(mask), missing, -math.inf)


@operator("Attention")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    key_lengths: Tensor | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
    context: Context,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    is_packed = query.ndim == 3
    if is_packed:
        query = split_heads(query, q_num_heads)
        key, value = split_heads(key, kv_num_heads), split_heads(value, kv_num_heads)
    _, heads, length, width = query.shape
    if (past_key is None) != (past_value is None):
        raise Refusal("it needs both the past keys and the past values, or neither")
    start = as_tensor(0)  # The position of the first query among the keys.
    if past_key is not None and past_value is not None:
        key, value, start = concat([past_key, key], 2), concat([past_value, value], 2), as_tensor(past_key.shape[2])

    products = matmul(query * (1 / math.sqrt(max(width, 1)) if scale is None else scale), share_heads(key, heads).mT)
    capped = softcap * tanh(products / softcap) if softcap > 0 else products
    scores, positions = capped if mask is None else _with_mask(capped, mask), np.arange(key.shape[2])
    if key_lengths is not None:
        ends = as_index(key_lengths, key.shape[2] + 1, negative=False).reshape((key_lengths.size, 1, 1, 1))
        scores, start = where(ends > positions, scores, -math.inf), ends - length
    ahead = positions - (start + np.arange(length)[:, None])
    if is_causal or right_window_size >= 0:
        scores = where(ahead <= (0 if is_causal else right_window_size), scores, -math.inf)
    if left_window_size >= 0:
        scores = where(ahead >= -left_window_size, scores, -math.inf)

    y, stages = attend(scores, share_heads(value, heads)), [products, capped, scores]
    if qk_matmul_output_mode == len(stages) and context.outputs == 4:
        reserve((len(positions), len(positions)))
        stages.append(attend(scores, as_tensor(np.eye(len(positions)))))
    return merge_heads(y) if is_packed else y, key, value, stages[min(qk_matmul_output_mode, len(stages) - 1)]
