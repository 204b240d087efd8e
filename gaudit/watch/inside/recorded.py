"""Whether a call that is made again gives what the program got. If not, its audit is about another function."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from gaudit.checks.comparison import finite, length
from gaudit.checks.policy import (
    NOISE_OF_A_RERUN,
    RECORD_CONVICTS,
    ROUNDINGS_OF_A_RERUN,
    SHARES_OF_A_RERUN,
    Rule,
    share_of,
)
from gaudit.records.case import Case
from gaudit.records.dtypes import PRECISIONS, Array, real_dtype, widen
from gaudit.records.findings import Finding
from gaudit.records.results import CaseResult, Check
from gaudit.watch.inside.calls import Obstacle, Replay, Results, Tensor, in_words

_CHANGED = "the program has since changed something that it depends on"
_NOISY_RUNS = 2


class Difference(NamedTuple):
    """Between one gradient of the program and that of the replay."""

    name: str
    components: int
    relative: float
    excess: float  # Over what rounding explains: above 1 they are not the same.
    is_noise: bool  # Whether it takes the function's own noise to explain it.
    is_finite: bool  # In the program.


class Likeness(NamedTuple):
    gradients: tuple[Difference, ...] = ()
    obstacle: str | None = None  # Why not even the outputs are the same.

    @property
    def distance(self) -> float:
        return math.inf if self.obstacle else sum(each.excess > 1 for each in self.gradients)

    @property
    def is_whole(self) -> bool:
        return not self.distance


def likeness(replay: Replay) -> Likeness:
    try:
        with np.errstate(all="ignore"):
            return _compared(replay)
    except Obstacle as obstacle:
        return Likeness(obstacle=str(obstacle))
    except Exception as error:
        return Likeness(obstacle=f"once the program has ended, the same call raises {in_words(error)}")


def held_to_the_record(case: Case, result: CaseResult, like: Likeness) -> CaseResult:
    """Let the audit of a replay stand only for the gradients that the program got.

    Where the replay's gradient is shown to be right and the program's is far from it, the program's was wrong.
    """
    if like.is_whole:
        return result._replace(checks=(*result.checks, *map(_passed, like.gradients)))
    is_true = result.verdict == "pass" and not any(Rule.ALLOWED.label in each.excused for each in result.checks)
    blur = max((each.detectable_error or 0.0 for each in result.checks), default=0.0)
    wrong = [
        each for each in like.gradients if each.excess > RECORD_CONVICTS and each.relative > RECORD_CONVICTS * blur
    ]
    findings = list(map(_conviction, wrong)) if is_true else []
    if faults := [each for each in findings if each.code not in case.allow]:
        place = case.subject and case.subject.location
        checks = tuple(Check("recorded", "fail", each.input) for each in faults)
        return CaseResult.of(
            case, "fail", checks=checks, findings=tuple(each._replace(location=place) for each in faults)
        )
    if len(findings) == like.distance:
        return result._replace(findings=(*result.findings, *(each._replace(severity="note") for each in findings)))
    names = " and ".join(each.name for each in like.gradients if each.excess > 1)
    return CaseResult.of(
        case, "inconclusive", reason=f"the same call now gives another gradient of {names}: {_CHANGED}"
    )


def _passed(same: Difference) -> Check:
    excused = {Rule.OWN_NOISE.label: same.components} if same.is_noise else {}
    method = "against the gradient that the program got"
    return Check("recorded", "pass", same.name, components=same.components, method=method, excused=excused)


def _conviction(wrong: Difference) -> Finding:
    how = f"off by {wrong.relative:.2g} of its size" if wrong.is_finite else "not finite"
    message = f"the gradient of {wrong.name} that the program got is {how}, although the same call is right by now"
    hint = "its backward pass depends on something that changed as the program ran, such as a flag, a patch or a buffer"
    return Finding("mismatch" if wrong.is_finite else "non-finite", "error", message, wrong.name, hint=hint)


def _compared(replay: Replay) -> Likeness:
    call, again = replay.call, replay.rerun(replay.inputs)
    tensors = (*replay.inputs.values(), *call.outputs.values())
    share = max(
        share_of(PRECISIONS[name]) for name in (real_dtype(each.dtype) for each in tensors) if name in PRECISIONS
    )
    nearby: list[Results] = []

    def difference(name: str, got: Array | None, side: int, key: int | str) -> Difference:
        def of(results: Results) -> Array | None:
            found: Mapping[object, Array | None] = results[side]  # type: ignore[assignment]
            return found.get(key)

        error, size = _distance(got, of(again)), _size(of(again))
        bound = plain = SHARES_OF_A_RERUN * share * (size + _size(call.sums.get(name)))
        if bound < error < math.inf:  # Sums may go in another order, and a compiler may fuse otherwise.
            nearby.extend(map(replay.rerun, _nearby(replay)) if not nearby else ())
            noises = [_distance(of(each), of(again)) for each in nearby]
            bound += NOISE_OF_A_RERUN * min(noises) if math.isfinite(min(noises)) else 0.0
        excess = error / bound if bound else math.inf if error else 0.0
        is_finite = got is None or bool(np.isfinite(got).all())
        return Difference(
            name, 0 if got is None else got.size, error / (size or error or 1), excess, error > plain, is_finite
        )

    if any(difference("", call.outputs[at].values, 0, at).excess > 1 for at in call.audited_outputs):
        return Likeness(
            obstacle=f"the same call now gives another output: {_CHANGED}, or it has a generator of its own"
        )
    known = (name for name in replay.varied if name in call.gradients)
    return Likeness(tuple(difference(name, call.gradients[name], 1, name) for name in known))


def _nearby(replay: Replay) -> Iterator[dict[str, Tensor]]:
    """Inputs that differ by a few roundings of the type in which sums are kept. In the half types they are the same."""
    generator = np.random.default_rng(0)

    def moved(tensor: Tensor) -> Tensor:
        step = ROUNDINGS_OF_A_RERUN * PRECISIONS[real_dtype(tensor.dtype)].accumulator_roundoff
        values = tensor.values * (1 + step * generator.uniform(-1, 1, tensor.values.shape))
        return tensor._replace(values=np.asarray(values, tensor.values.dtype))

    for _ in range(_NOISY_RUNS):
        yield {name: moved(each) if name in replay.varied else each for name, each in replay.inputs.items()}


def _distance(first: Array | None, second: Array | None) -> float:
    """An absent tensor is zero. What is not finite must be so in both."""
    shape = next((each.shape for each in (first, second) if each is not None), ())
    first, second = (np.zeros(shape) if each is None else widen(each) for each in (first, second))
    if first.shape != second.shape or (np.isfinite(first) != np.isfinite(second)).any():
        return math.inf
    return length(finite(first - second))


def _size(values: Array | None) -> float:
    return 0.0 if values is None else length(finite(widen(values)))
