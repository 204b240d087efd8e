"""Attention."""

import math

import numpy as np

from gaudit.engine import Tensor, as_tensor
from gaudit.engine.choices import equal, peak
from gaudit.engine.elementwise import coarse, exp, hypot, where
from gaudit.engine.matrices import matmul
from gaudit.engine.memory import reserve
from gaudit.engine.movement import broadcast_to, sum_over
from gaudit.functions.registry import function, sample
from gaudit.functions.rounding import wide_rounding
from gaudit.records.errors import Refusal


def attend(scores: Tensor, value: Tensor) -> Tensor:
    """`softmax(scores) @ value`, in which a row that is all -inf gives zeros and takes no gradient.

    It divides last, as fused kernels do. Their gradient subtracts `upstream . output` from `upstream . value`, two
    sums that round apart, and only in this order does the rounding bound see both.
    """
    shift = peak(scores, axes=(scores.ndim - 1,))
    weights = exp(scores - shift)
    total = sum_over(weights, [-1])
    # They also rebuild the weights from the logarithm of the total, which is as large as the shift.
    total = coarse(total, total * hypot(shift * wide_rounding(), 1.0))
    return matmul(weights, value) / where(equal(total, 0), 1.0, total)


def share_heads(x: Tensor, heads: int) -> Tensor:
    """Repeat each head of (..., heads, length, width) for its group of query heads."""
    *outer, own, length, width = x.shape
    if own == heads:
        return x
    if not own or heads % own:
        raise Refusal(f"{heads} query heads cannot share {own} key or value heads evenly")
    repeated = broadcast_to(x[..., None, :, :], (*outer, own, heads // own, length, width))
    return repeated.reshape((*outer, heads, length, width))


def _apply_mask(scores: Tensor, mask: Tensor) -> Tensor:
    if not (mask.is_bool or mask.is_float):
        raise Refusal("'attn_mask' must hold True and False, or floating-point numbers to add, not integers")
    pairs = zip(mask.shape[::-1], scores.shape[::-1], strict=False)
    if mask.ndim > scores.ndim or any(size not in (1, wanted) for size, wanted in pairs):
        raise Refusal(f"'attn_mask' of shape {list(mask.shape)} does not fit scores of shape {list(scores.shape)}")
    return where(mask, scores, -math.inf) if mask.is_bool else scores + mask


def _check_shapes(query: Tensor, key: Tensor, value: Tensor, least_rank: int) -> None:
    shapes = f"{list(query.shape)}, {list(key.shape)} and {list(value.shape)}"
    if min(query.ndim, key.ndim, value.ndim) < least_rank:
        raise Refusal(f"the query, key and value must have at least {least_rank} axes, not shapes {shapes}")
    if query.shape[-1] != key.shape[-1] or key.shape[-2] != value.shape[-2]:
        raise Refusal(f"the query, key and value must end in [L, E], [S, E] and [S, V], not {shapes}")


_HEADS = {"q": (1, 2, 3, 2), "k": (1, 2, 4, 2), "v": (1, 2, 4, 3)}
_MASK = {"value": [[True, False, True, True], [False] * 4, [False, True, True, False]], "dtype": "bool"}


@function(
    sample("scaled_dot_product_attention(q, k, v, is_causal=True)", **_HEADS),
    sample("scaled_dot_product_attention(q, k, v, mask)", mask=_MASK, **_HEADS),
    sample("scaled_dot_product_attention(q, k, v, attn_mask=bias, scale=0.3)", bias=(2, 1, 4), **_HEADS),
    sample("scaled_dot_product_attention(q, k, v, enable_gqa=True)", q=(4, 2, 2), k=(2, 3, 2), v=(2, 3, 2)),
    selectors=["attn_mask"],
)
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(query @ key.mT * scale + attn_mask) @ value`, where `scale` defaults to `1 / sqrt(width)`.

    A boolean mask is True where a query may attend. A query that may attend to nothing gives zeros.
    """
    if dropout_p != 0:
        raise Refusal("'dropout_p' must be 0, since a reference cannot guess a subject's random mask")
    _check_shapes(query, key, value, least_rank=3 if enable_gqa else 2)
    if enable_gqa:
        key, value = share_heads(key, query.shape[-3]), share_heads(value, query.shape[-3])
    if scale is None:
        scale = 1 / math.sqrt(max(query.shape[-1], 1))
    scores = matmul(query * float(scale), key.mT)
    if attn_mask is not None:
        scores = _apply_mask(scores, attn_mask)
    if is_causal:
        reserve(scores.shape[-2:])
        scores = _apply_mask(scores, as_tensor(np.tri(*scores.shape[-2:], dtype=bool)))
    return attend(scores, value)
