"""The attention operators of the com.microsoft domain, and their rotary embedding."""

import math
from itertools import accumulate

import numpy as np

from gaudit.engine import Tensor, as_tensor
from gaudit.engine.elementwise import tanh, where
from gaudit.engine.matrices import matmul
from gaudit.engine.movement import broadcast_to, concat, pad
from gaudit.engine.rows import in_range, take_rows
from gaudit.functions.attention import attend, share_heads
from gaudit.functions.shapes import split, stack
from gaudit.onnx_import.ops.arithmetic import plus
from gaudit.onnx_import.ops.attention import merge_heads, split_heads, with_past
from gaudit.onnx_import.ops.indexing import gather
from gaudit.onnx_import.registry import MICROSOFT, operator
from gaudit.onnx_import.values import Ints
from gaudit.records.errors import Refusal


def _scores(query: Tensor, key: Tensor, scale: float) -> Tensor:
    """A scale of 0 stands for the usual one."""
    return matmul(query * (scale or 1 / math.sqrt(query.shape[-1])), share_heads(key, query.shape[1]).mT)


def _allowed_keys(mask: Tensor, batch: int, queries: int, keys: int) -> Tensor:
    """Read any form of mask as booleans that broadcast against the scores."""
    places = np.arange(keys)
    if mask.shape in ((batch,), (3 * batch + 2,)):  # Lengths, which the offsets of a packed batch may follow.
        allowed = mask[:batch, None] > places
    elif mask.shape == (2 * batch,):  # Ends, and then starts.
        allowed = (mask[:batch, None] > places) & (mask[batch:, None] <= places)
    elif mask.ndim in (2, 3) and mask.shape[1:] in ((1,), (keys,), (queries, keys)):
        allowed = mask > 0
    elif mask.ndim == 4 and mask.shape[1] == 1 and mask.shape[2] == mask.shape[3] >= keys:  # For the longest sequence.
        allowed = mask[:, 0, keys - queries : keys, :keys] > 0
    else:
        raise Refusal(f"a mask of shape {list(mask.shape)} fits no form for {batch} sequences of {keys} keys")
    return allowed.reshape((allowed.shape[0], 1, -1, allowed.shape[-1]))


def _masked(scores: Tensor, mask: Tensor | None, filter_value: float, is_causal: int) -> Tensor:
    batch, _, queries, keys = scores.shape
    if mask is not None:
        scores = scores + where(_allowed_keys(mask, batch, queries, keys), 0.0, filter_value)
    return where(np.tri(queries, keys, keys - queries, bool), scores, -math.inf) if is_causal else scores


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
) -> tuple[Tensor, ...]:
    """Self-attention with its three projections in one weight."""
    projected = plus(matmul(x, weight), bias)
    query, key, value = (
        split_heads(each, num_heads) for each in split(projected, list(accumulate(qkv_hidden_sizes[:2])) or 3, -1)
    )
    if past is not None:
        key, value = with_past(key, value, past[0], past[1])
    scores = _masked(plus(_scores(query, key, scale), attention_bias), mask, mask_filter_value, unidirectional)
    y = merge_heads(attend(scores, value))
    return (y, stack([key, value])) if key.shape == value.shape else (y,)


@operator("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Attention over projected queries, keys and values, which may be packed into one tensor or two."""
    if key is None:
        query, key, value = (query[:, :, :, part].reshape((*query.shape[:2], -1)) for part in range(3))
    elif value is None:
        key, value = (key[:, :, :, part].reshape((*key.shape[:2], -1)) for part in range(2))
    assert value is not None
    hidden = query.shape[-1]
    biases = [None] * 3 if bias is None else split(bias, [hidden, 2 * hidden], 0)
    # Keys and values that are split into heads come from a cache, and have their bias already.
    query, key, value = (
        each if each.ndim == 4 else split_heads(plus(each, own), num_heads)
        for each, own in zip((query, key, value), biases, strict=True)
    )
    key, value = with_past(key, value, past_key, past_value)
    scores = _masked(plus(_scores(query, key, scale), attention_bias), mask, mask_filter_value, unidirectional)
    return merge_heads(attend(scores, value)), key, value


def _rotated(x: Tensor, positions: Tensor, cosines: Tensor, sines: Tensor, interleaved: int) -> Tensor:
    """Turn pairs of the first features of (batch, heads, length, width), by the angles of (batch, length) positions."""
    cos, sin = (gather(table, positions)[:, None] for table in (cosines, sines))
    half = cosines.shape[-1]
    a, b = (
        (x[..., : 2 * half : 2], x[..., 1 : 2 * half : 2]) if interleaved else (x[..., :half], x[..., half : 2 * half])
    )
    turned = stack([a * cos - b * sin, a * sin + b * cos], -1 if interleaved else -2)
    return concat([turned.reshape((*x.shape[:-1], 2 * half)), x[..., 2 * half :]], -1)


@operator("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cosines: Tensor,
    sines: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """Rotate each head by the angles of its position. A single position is that of the first token."""
    heads = x if x.ndim == 4 else split_heads(x, num_heads or x.shape[-1] // (2 * cosines.shape[-1]))
    if positions.ndim < 2:
        positions = positions.reshape((1, 1)) + np.arange(heads.shape[2])
    half = rotary_embedding_dim // 2 or None
    y = _rotated(heads, positions, cosines[:, :half], sines[:, :half], interleaved)
    return y if x.ndim == 4 else merge_heads(y)


def _cached(past: Tensor | None, new: Tensor, starts: Tensor, total: int) -> Tensor:
    """Put each sequence's new rows after its `starts` old ones, and zeros after them."""
    batch, heads, length, width = new.shape
    room = 0 if past is None else past.shape[2]
    places = as_tensor(np.arange(max(total, room)))
    rows = pad(new if past is None else concat([past, new], 2), [(0, 1), (0, 0)])
    sources = where(places < starts, places, in_range(places - starts + room, size=room + length + 1))
    firsts = np.arange(batch * heads).reshape(batch, heads, 1) * (room + length + 1)
    return take_rows(rows.reshape((-1, width)), in_range(sources, size=room + length + 1)[:, None] + firsts)


@operator("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    last_keys: Tensor | None = None,
    total_length: int = 0,
    cosines: Tensor | None = None,
    sines: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Causal attention in which groups of heads share their keys and values, with a cache for each sequence."""
    batch, length, _ = query.shape
    if last_keys is None or total_length < length:
        raise Refusal(f"it needs the length of each sequence, and a total length of at least {length}")
    if key is None or value is None:
        heads = split_heads(query, num_heads + 2 * kv_num_heads)
        query, key, value = split(heads, [num_heads, num_heads + kv_num_heads], 1)
    else:
        query, key, value = split_heads(query, num_heads), *(split_heads(x, kv_num_heads) for x in (key, value))
    ends = last_keys.reshape((batch, 1)) + 1
    # A first prompt is padded on the right. Later tokens are the last of their sequence.
    starts = ends * 0 if total_length == length else where(ends < length, 0, ends - length)
    positions = starts + np.arange(length)
    if do_rotary:
        if cosines is None or sines is None:
            raise Refusal("do_rotary needs the tables of cosines and sines")
        angles = positions if position_ids is None else position_ids
        if position_ids is not None and total_length == length:  # A first prompt counts on from the first of them.
            angles = positions + position_ids.reshape((-1,))[0]
        query, key = (_rotated(x, angles, cosines, sines, rotary_interleaved) for x in (query, key))
    key, value = _cached(past_key, key, starts, total_length), _cached(past_value, value, starts, total_length)

    scores, places = _scores(query, key, scale), np.arange(key.shape[2])
    if softcap > 0:
        scores = softcap * tanh(scores / softcap)
    if attention_bias is not None:
        scores = scores + pad(attention_bias, [(0, len(places) - attention_bias.shape[-1])])
    behind, allowed = positions[:, None, :, None] - places, ends[:, None, :, None] > places
    if causal:
        allowed = allowed & (behind >= 0)
    if local_window_size >= 0:
        allowed = allowed & (behind < local_window_size)
    scores, values = where(allowed, scores, -math.inf), share_heads(value, num_heads)
    if head_sink is not None or smooth_softmax == 1:  # One more key, whose value is zero.
        sink = as_tensor(0.0) if head_sink is None else head_sink.reshape((num_heads, 1, 1))
        scores = concat([scores, broadcast_to(sink, (*scores.shape[:-1], 1))], -1)
        values = pad(values, [(0, 1), (0, 0)])
    return merge_heads(attend(scores, values)), key, value
