"""The loss of connectionist temporal classification."""

import math

import numpy as np

from gaudit.engine import Tensor, as_tensor
from gaudit.engine.choices import equal
from gaudit.engine.elementwise import where
from gaudit.engine.memory import reserve
from gaudit.engine.movement import broadcast_to, cumsum, pad
from gaudit.engine.rows import WrongKind, as_index, take_along_last, take_rows
from gaudit.functions.axes import ravel
from gaudit.functions.losses import Reduction, reduce_losses
from gaudit.functions.registry import function, sample
from gaudit.functions.scans import add_logs
from gaudit.records.errors import Refusal

_NEVER = -math.inf


def _lengths(name: str, lengths: Tensor, batch: int, most: int) -> Tensor:
    """Check them, and return them as a column."""
    if lengths.is_float:
        raise WrongKind(lengths, "int64")
    if lengths.size != batch:
        raise Refusal(f"'{name}' must hold a length for each of the {batch} sequences, not {lengths.size}")
    if (outside := lengths.value[(lengths.value < 0) | (lengths.value > most)]).size:
        raise Refusal(f"'{name}' must be between 0 and {most}, not {outside[0]}")
    return lengths.reshape((batch, 1))


def _states(targets: Tensor, lengths: Tensor, classes: int, blank: int) -> Tensor:
    """The class of each state of a path: the labels, with a blank before, between and after them."""
    batch, width = lengths.shape[0], targets.shape[-1] if targets.ndim else 0
    if targets.ndim == 2 and targets.shape[0] == batch:
        starts, longest = as_tensor(np.arange(batch)[:, None] * width), width
    elif targets.ndim == 1 and (lengths.value.sum() == width or batch == 1):
        starts, longest = cumsum(lengths.mT).mT - lengths, int(lengths.settle().max())
    else:
        raise Refusal(f"'targets' must have a row for each sequence, or join them all, not shape {list(targets.shape)}")
    places = np.arange(2 * longest + 1)
    is_label = (lengths > places // 2) & (places % 2 == 1)
    pool = pad(ravel(targets), [(0, 1)], blank)
    states = as_index(take_rows(pool, where(is_label, starts + places // 2, targets.size)), classes, negative=False)
    if (is_label.value & (states.value == blank)).any():
        raise Refusal(f"a target cannot be the blank, {blank}")
    return states


def _log_likelihoods(log_probs: Tensor, states: Tensor, steps: Tensor, lengths: Tensor) -> Tensor:
    """Add up all paths. At each step one stays, moves on, or skips the blank between two labels that differ."""
    shape = (log_probs.shape[0], *states.shape)
    reserve(shape)
    emitted = take_along_last(log_probs, broadcast_to(states, shape))
    must_wait = equal(states, pad(states, [(2, 0)], -1)[:, :-2])
    paths = broadcast_to(where(np.arange(states.shape[1]) == 0, 0.0, _NEVER), states.shape)
    for step in range(shape[0]):
        before = pad(paths, [(2, 0)], _NEVER)
        arrived = add_logs(add_logs(paths, before[:, 1:-1]), where(must_wait, _NEVER, before[:, :-2]))
        is_running = steps > step
        paths = where(is_running, arrived + where(is_running, emitted[step], 0.0), paths)
    ends = take_along_last(pad(paths, [(1, 0)], _NEVER), 2 * lengths + np.arange(2))
    return add_logs(ends[:, :1], ends[:, 1:])


_PADDED = {"value": [[1, 1, 2], [3, 0, 0]], "dtype": "int64"}


@function(
    sample("ctc_loss(log_softmax(x, 2), t, [5, 3], [3, 1])", x=(5, 2, 4), t=_PADDED),
    sample("ctc_loss(log_softmax(x, 2), [0, 1, 1], [3, 2, 2], [2, 0, 1], 2, 'none')", x=(3, 3, 3)),
    sample("ctc_loss(log_softmax(x, 2), t, [3, 3], [3, 1], 0, 'sum', zero_infinity=True)", x=(3, 2, 4), t=_PADDED),
    sample("ctc_loss(log_softmax(x, 1), [2, 1], 4, 2, reduction='none')", x=(4, 3)),
    selectors=["targets", "input_lengths", "target_lengths"],
)
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    blank: int = 0,
    reduction: Reduction = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Minus the log-probability of all alignments of `(time, [batch,] classes)` with the targets.

    A mean first divides each loss by its target's length. The gradient is the true one. PyTorch's is that only once it
    has passed back through a `log_softmax`.
    """
    if log_probs.ndim not in (2, 3) or not log_probs.size:
        raise Refusal(f"'log_probs' must have a shape (time, [batch,] classes) with no 0, not {list(log_probs.shape)}")
    batched = log_probs if log_probs.ndim == 3 else log_probs[:, None]
    time, batch, classes = batched.shape
    if not 0 <= blank < classes:
        raise Refusal(f"the blank, {blank}, is out of range for {classes} classes")
    steps = _lengths("input_lengths", input_lengths, batch, time)
    lengths = _lengths("target_lengths", target_lengths, batch, targets.shape[-1] if targets.ndim else 0)
    losses = -_log_likelihoods(batched, _states(targets, lengths, classes, blank), steps, lengths)
    if zero_infinity:
        losses = where(equal(losses, math.inf), 0.0, losses)
    if reduction == "mean":
        losses = losses / where(lengths > 0, lengths, 1)
    return reduce_losses(losses.reshape(log_probs.shape[1:-1]), reduction)
