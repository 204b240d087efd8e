"""NumPy's `pad`, one axis after another."""

from typing import Any, Literal, TypeAlias

import numpy as np

from gaudit.engine import Tensor, as_tensor, choices, movement
from gaudit.engine.memory import reserve
from gaudit.functions.axes import move_axis, take_along
from gaudit.functions.piecewise import as_kind_of
from gaudit.functions.reductions import max_, mean, min_
from gaudit.functions.registry import Spelling, function, sample
from gaudit.functions.scans import sort
from gaudit.records.errors import Refusal

Mode: TypeAlias = Literal[
    "constant", "edge", "reflect", "symmetric", "wrap", "linear_ramp", "maximum", "minimum", "mean", "median", "empty"
]
Pair: TypeAlias = tuple[int, int]

_COPYING = ("edge", "reflect", "symmetric", "wrap")
_PYTORCH_MODES = {"replicate": "edge", "circular": "wrap"}
_MODES_THAT_TAKE = {
    "constant_values": ("constant",),
    "end_values": ("linear_ramp",),
    "stat_length": ("maximum", "minimum", "mean", "median"),
    "reflect_type": ("reflect", "symmetric"),
}


def _numpy_mode(args: list[Any], keywords: dict[str, Any]) -> Spelling:
    def renamed(value: Any) -> Any:
        return _PYTORCH_MODES.get(value, value) if isinstance(value, str) else value

    return list(map(renamed, args)), {name: renamed(value) for name, value in keywords.items()}


def _per_side(values: Tensor, rank: int, name: str) -> Tensor:
    """Broadcast to one (before, after) pair for each axis."""
    if values.shape == (2, 1) and rank != 2:  # NumPy reads this as one pair.
        values = values.reshape((2,))
    try:
        return movement.broadcast_to(values, (rank, 2))
    except Refusal:
        raise Refusal(
            f"'{name}' must be a number, a (before, after) pair, or one pair for each of the {rank} axes",
            hint="the pairs start at the first axis, as in NumPy, and not at the last, as in PyTorch",
        ) from None


def _integer_pairs(values: Any, rank: int, name: str) -> list[Pair]:
    tensor = as_tensor(values)
    if tensor.size and (tensor.is_float or tensor.value.min() < 0):
        raise Refusal(f"'{name}' must hold integers that are not negative")
    return [(int(before), int(after)) for before, after in _per_side(tensor, rank, name).settle()]


def _odd_margins(x: Tensor, width: Pair, mode: Any) -> list[Tensor]:
    """Each value is a sum of both ends and one mirrored element. Padding unit vectors gives the three weights."""
    size = x.shape[-1]
    places = np.arange(size)
    is_first = places == 0
    is_last = (places == size - 1) & ~is_first
    units = np.array([is_first, is_last, ~(is_first | is_last)], int)
    weights = np.pad(units, [(0, 0), width], mode, reflect_type="odd")
    mirrored = np.pad(places, width, mode)
    margins = []
    for side in (slice(width[0]), slice(width[0] + size, None)):
        first, last, inner = weights[:, side]
        inside = take_along(x, x.ndim - 1, as_tensor(mirrored[side]))
        margins.append(x[..., :1] * first + x[..., -1:] * last + inside * inner)
    return margins


def _ramps(x: Tensor, width: Pair, ends: Tensor) -> list[Tensor]:
    before = ends[0] + (x[..., :1] - ends[0]) / max(width[0], 1) * np.arange(width[0])
    after = ends[1] + (x[..., -1:] - ends[1]) / max(width[1], 1) * np.arange(width[1])[::-1]
    return [before, after] if x.is_float else [choices.floor(before), choices.floor(after)]


def _statistic(x: Tensor, mode: str) -> Tensor:
    if mode in ("maximum", "minimum"):
        return (max_ if mode == "maximum" else min_)(x, -1, keepdims=True)
    if mode == "median":  # The mean of the middle one or two.
        size = x.shape[-1]
        x = sort(x)[..., (size - 1) // 2 : size // 2 + 1]
    average = mean(x, -1, keepdims=True)
    return average if x.is_float else choices.rint(average)


def _margins(rows: Tensor, width: Pair, mode: Mode, ends: Tensor, lengths: Pair) -> list[Tensor]:
    """What goes before and after the last axis, in the modes that do not merely copy elements."""
    if mode == "constant":
        return [ends[0], ends[1]]
    if mode == "linear_ramp":
        return _ramps(rows, width, ends)
    if mode in _COPYING:
        return _odd_margins(rows, width, mode)
    head, tail = rows[..., : lengths[0]], rows[..., max(rows.shape[-1] - lengths[1], 0) :]
    return [_statistic(head, mode), _statistic(tail, mode)]


def _between(margins: list[Tensor], rows: Tensor, width: Pair) -> Tensor:
    before, after = (
        movement.broadcast_to(as_kind_of(margin, rows), (*rows.shape[:-1], count))
        for margin, count in zip(margins, width, strict=True)
    )
    return movement.concat([before, rows, after], -1)


@function(
    *(
        sample(f"pad(x, {how})", x=(3, 4))
        for how in (
            "1",
            "(1, 2), constant_values=1.5",
            "((1, 0), (2, 1)), constant_values=((1, 2), (3, 4))",
            *(f"((0, 1), (2, 9)), '{mode}'" for mode in (*_COPYING, "maximum", "minimum", "mean", "median")),
            "((1, 5), (9, 2)), 'reflect', reflect_type='odd'",
            "((1, 5), (9, 2)), 'symmetric', reflect_type='odd'",
            "(2, 3), 'linear_ramp', end_values=(1, -2)",
            "2, mode='mean', stat_length=(1, 2)",
        )
    ),
    aliases={"array": "x", "value": "constant_values"},
    respell=_numpy_mode,
)
def pad(
    x: Tensor,
    pad_width: Any,
    mode: Mode = "constant",
    *,
    constant_values: Tensor | None = None,
    end_values: Tensor | None = None,
    stat_length: Any = None,
    reflect_type: Literal["even", "odd"] | None = None,
) -> Tensor:
    """NumPy's `pad`: a (before, after) pair for each axis from the first, where PyTorch's list starts at the last.

    PyTorch's modes `replicate` and `circular` are `edge` and `wrap`.
    """
    for name, given in zip(_MODES_THAT_TAKE, (constant_values, end_values, stat_length, reflect_type), strict=True):
        if given is not None and mode not in _MODES_THAT_TAKE[name]:
            raise Refusal(f"the argument '{name}' is not supported in mode '{mode}'")
    widths = _integer_pairs(pad_width, x.ndim, "pad_width")
    reserve([size + sum(width) for size, width in zip(x.shape, widths, strict=True)])
    values = constant_values if mode == "constant" else end_values
    if values is None:
        values = as_tensor(0)
    if mode in ("constant", "empty") and values.graph is None and values.ndim == 0:
        return movement.pad(x, widths, values.value.item())
    ends = _per_side(values, x.ndim, "the values")
    lengths = _integer_pairs(max(x.shape, default=0) if stat_length is None else stat_length, x.ndim, "stat_length")

    for axis, width in enumerate(widths):
        if not any(width):
            continue
        if x.shape[axis] == 0 and mode != "constant":
            raise Refusal(f"mode '{mode}' cannot extend axis {axis}, which is empty")
        if mode in _COPYING and reflect_type != "odd":
            x = take_along(x, axis, as_tensor(np.pad(np.arange(x.shape[axis]), width, mode)))
        else:
            rows = move_axis(x, axis, -1)
            margins = _margins(rows, width, mode, ends[axis], lengths[axis])
            x = move_axis(_between(margins, rows, width), -1, axis)
    return x
