"""The operators that a replay does not simply call again.

Most of these choose, and must choose as the program did: another rounding could tip a tie or a ReLU.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gaudit.step.tape import is_inexact

# Autograd gives these a gradient of zero.
_STEPS = ("round", "floor", "ceil", "trunc", "sign", "floor_divide", "heaviside")
_DRAWS = ("bernoulli", "normal", "uniform", "exponential", "poisson", "binomial", "multinomial")
_QUANTIZERS = (
    "fake_quantize_per_tensor_affine_cachemask",
    "fake_quantize_per_channel_affine_cachemask",
    "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams",
)
_GATES = ("relu", "leaky_relu")
_PICKS = ("topk", "sort", "max", "min", "kthvalue", "median", "mode", "cummax", "cummin")
_SEARCHES = ("argmax", "argmin", "amax", "amin")
_POOLS = ("max_pool2d_with_indices", "adaptive_max_pool2d", "max_pool3d_with_indices", "adaptive_max_pool3d")
_ATTENTIONS = tuple(
    f"_scaled_dot_product_{kind}"
    for kind in ("flash_attention_for_cpu", "flash_attention", "efficient_attention", "cudnn_attention")
)


class Call(NamedTuple):
    arguments: dict[str, Any]
    kept: Sequence[Tensor]
    still: Callable[[Tensor], Tensor]  # A value that has no gradient, and that finite differences do not move.
    tipping: float = 0.0  # A gate is turned if its input is nearer to 0 than this share of the typical one.


def choices(name: str, results: Sequence[Tensor]) -> list[Tensor]:
    """Return what must be kept of an operator's results."""
    name = name.removesuffix("_")
    if name in _GATES:
        return [results[0] > 0]
    if name in (*_STEPS, *_DRAWS, *_QUANTIZERS):
        return list(results)
    return [each for each in results if not is_inexact(each)] if name in LOWERINGS and "rnn" not in name else []


def picked(name: str, arguments: Mapping[str, Any], results: Sequence[Tensor]) -> Tensor | None:
    """Return which of its operand's numbers an operator chose, if it is one that compares them."""
    x = arguments.get("self")
    if not (name in (*_PICKS, *_POOLS, *_SEARCHES) and isinstance(x, Tensor) and is_inexact(x)):
        return None
    if name in ("amax", "amin"):
        is_extreme: Tensor = x == getattr(x, name)(arguments.get("dim", ()), keepdim=True)
        return is_extreme
    return next((each for each in results if not is_inexact(each)), None)


def can_redraw(name: str, arguments: Mapping[str, Any]) -> bool:
    return name.removesuffix("_") in LOWERINGS and not arguments.get("dropout_p")


def _is_open(call: Call) -> Tensor:
    x = call.arguments["self"].detach()
    if not call.tipping:
        return call.kept[0]
    is_close: Tensor = (x != 0) & (x.abs() < call.tipping * x.square().mean().sqrt())
    return call.kept[0] ^ is_close


def _gate(call: Call) -> Tensor:
    return torch.where(_is_open(call), call.arguments["self"], 0.0)


def _leaky_gate(call: Call) -> Tensor:
    x = call.arguments["self"]
    return torch.where(_is_open(call), x, x * call.arguments.get("negative_slope", 0.01))


def _pick(call: Call) -> Tensor | None:
    if not call.kept or not call.arguments["self"].ndim:  # It is the form without indices.
        return None
    x, axis, indices = call.arguments["self"], call.arguments.get("dim", -1), call.kept[0]
    picked: Tensor = x.gather(axis, indices if indices.ndim == x.ndim else indices.unsqueeze(axis))
    return picked


def _pool(axes: int) -> Callable[[Call], Tensor]:
    return lambda call: call.arguments["self"].flatten(-axes).gather(-1, call.kept[0].flatten(-axes))


def _dropout(call: Call) -> Tensor:
    x, p = call.arguments["input"], call.arguments["p"]
    dropped: Tensor = x if call.arguments.get("train") is False else x * call.kept[0] * (1 / (1 - p) if p < 1 else 0.0)
    return dropped


def _embedding(call: Call) -> Tensor:
    """The padding row is frozen on purpose."""
    indices, padding = call.arguments["indices"], call.arguments.get("padding_idx", -1)
    rows = F.embedding(
        indices, call.arguments["weight"], scale_grad_by_freq=call.arguments.get("scale_grad_by_freq", False)
    )
    return rows if padding < 0 else torch.where((indices == padding)[..., None], call.still(rows), rows)


def _straight_through(call: Call) -> Tensor:
    x, (rounded, is_in_range) = call.arguments["self"], call.kept
    passed: Tensor = rounded + (x - call.still(x)) * is_in_range
    return passed


def _attention(call: Call) -> Tensor:
    given = call.arguments
    query, key, mask = given["query"], given["key"], given.get("attn_mask", given.get("attn_bias"))
    is_causal, is_grouped = given.get("is_causal", False), query.shape[-3] != key.shape[-3]
    return F.scaled_dot_product_attention(
        query, key, given["value"], mask, is_causal=is_causal, scale=given.get("scale"), enable_gqa=is_grouped
    )


def _lstm(call: Call) -> list[Tensor]:
    """One direction of one layer, for which oneDNN has no float64."""
    given = call.arguments
    x, has_biases = given["input"].flip(0) if given["reverse"] else given["input"], given["has_biases"]
    weights = [given[f"weight{at}"] for at in range(4 if has_biases else 2)]
    state = [given[name].reshape(1, x.shape[1], -1) for name in ("hx_", "cx_")]
    output, hidden, cell = torch.lstm(x, state, weights, has_biases, 1, 0.0, True, False, False)
    return [output.flip(0) if given["reverse"] else output, hidden, cell]


def _grouped_product(call: Call) -> Tensor | None:
    """The product of a mixture of experts, which has no float64."""
    x, weights, ends = call.arguments["self"], call.arguments["mat2"], call.arguments.get("offs")
    if ends is None or (x.ndim, weights.ndim) != (2, 3) or call.arguments.get("bias") is not None:
        return None
    *groups, rest = x.tensor_split(ends.tolist())
    products = [rows @ weight for rows, weight in zip(groups, weights, strict=True)]
    return torch.cat([*products, x.new_zeros(len(rest), weights.shape[-1])])


def _batch_norm(call: Call) -> None:
    """It writes to its running statistics, and does not say so."""
    for name in ("running_mean", "running_var"):
        if call.arguments.get(name) is not None:
            call.arguments[name] = call.arguments[name].detach().clone()


# Each gives the operator's results, or None if the operator itself will do.
LOWERINGS: dict[str, Callable[[Call], Any]] = {
    **dict.fromkeys((*_STEPS, *_DRAWS), lambda call: list(call.kept)),
    **dict.fromkeys(_QUANTIZERS, _straight_through),
    **dict.fromkeys(_PICKS, _pick),
    **dict.fromkeys(_ATTENTIONS, _attention),
    **{name: _pool(2 if "2d" in name else 3) for name in _POOLS},
    "relu": _gate,
    "leaky_relu": _leaky_gate,
    "native_dropout": _dropout,
    "embedding": _embedding,
    "mkldnn_rnn_layer": _lstm,
    "_grouped_mm": _grouped_product,
    "native_batch_norm": _batch_norm,
}
