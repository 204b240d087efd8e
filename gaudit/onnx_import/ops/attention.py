"""Attention. The standard's body takes the softmax of a row that is all masked, and so has a NaN gradient there."""

import math

import numpy as np

from gaudit.engine import Tensor, as_tensor
from gaudit.engine.elementwise import tanh, where
from gaudit.engine.matrices import matmul
from gaudit.engine.movement import concat, pad
from gaudit.engine.rows import as_index
from gaudit.functions.attention import attend, share_heads
from gaudit.functions.constants import eye
from gaudit.functions.piecewise import as_float
from gaudit.onnx_import.registry import operator
from gaudit.onnx_import.values import Context
from gaudit.records.errors import Refusal

_AFTER_SOFTMAX = 3  # The `qk_matmul_output_mode` that asks for the weights. Lower ones ask for earlier stages.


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


def with_past(key: Tensor, value: Tensor, past_key: Tensor | None, past_value: Tensor | None) -> tuple[Tensor, Tensor]:
    if past_key is None and past_value is None:
        return key, value
    if past_key is None or past_value is None:
        raise Refusal("it needs both the past keys and the past values, or neither")
    return concat([past_key, key], 2), concat([past_value, value], 2)


def _within_reach(scores: Tensor, cached: int, key_lengths: Tensor | None, left: int, right: int) -> Tensor:
    """Hide the keys past their length, or more than `left` before a query or `right` after it. -1 sets no limit.

    The queries come after the `cached` keys, or are the last before the end of the keys where lengths are given.
    """
    queries, keys = scores.shape[-2:]
    first_query, positions = as_tensor(cached), np.arange(keys)
    if key_lengths is not None:
        ends = as_index(key_lengths, keys + 1, negative=False).reshape((key_lengths.size, 1, 1, 1))
        scores, first_query = where(ends > positions, scores, -math.inf), ends - queries
    ahead = positions - (first_query + np.arange(queries)[:, None])
    if right >= 0:
        scores = where(ahead <= right, scores, -math.inf)
    if left >= 0:
        scores = where(ahead >= -left, scores, -math.inf)
    return scores


def _weights(scores: Tensor) -> Tensor:
    """The softmax, with zeros for a row that is all masked."""
    return attend(scores, eye(scores.shape[-1]))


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
    _, heads, _, width = query.shape
    key, value = with_past(key, value, past_key, past_value)
    cached = 0 if past_key is None else past_key.shape[2]
    if scale is None:
        scale = 1 / math.sqrt(max(width, 1))

    products = matmul(query * scale, share_heads(key, heads).mT)
    capped = softcap * tanh(products / softcap) if softcap > 0 else products
    scores = capped if mask is None else _with_mask(capped, mask)
    scores = _within_reach(scores, cached, key_lengths, left_window_size, 0 if is_causal else right_window_size)
    y = attend(scores, share_heads(value, heads))

    wants_weights = qk_matmul_output_mode == _AFTER_SOFTMAX and context.outputs == 4
    stage = _weights(scores) if wants_weights else {0: products, 1: capped}.get(qk_matmul_output_mode, scores)
    return merge_heads(y) if is_packed else y, key, value, stage
