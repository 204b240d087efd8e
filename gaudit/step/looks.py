"""What a wrong gradient looks like. Each description is a guess that must pass as the truth would have had to."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from math import prod
from typing import Literal, NamedTuple

from torch import Tensor

from gaudit.checks.rounding.replayed import Verdict
from gaudit.step.claims import Claim, gradient_of
from gaudit.step.judge import Judge
from gaudit.step.tape import Held, factor_between
from gaudit.step.truth import Truth

_FEWEST_FOR_A_FACTOR = 2  # Components. Any one number is a multiple of any other.


class Look(NamedTuple):
    code: str
    phrase: str
    hint: str | None = None
    blames: Literal["model", "ranks", "loop"] = "model"

    def amount(self, verdicts: Sequence[Verdict]) -> str:
        """Return the size of the error, where the phrase does not tell it."""
        most = f" by {'up to ' * (len(verdicts) > 1)}{100 * max(each.error for each in verdicts):.3g}%"
        return most if self.phrase.startswith("differs") else ""


STALE = Look("stateful", "also holds that of the step before", "call zero_grad between the steps", "loop")
_OWN_NORM = Look("mismatch", "is clipped by its own rank's norm", "take the norm over all ranks", "loop")
_UNSUMMED = (
    "usually a forward pass that goes around DDP, no_sync on the last micro-batch, or a missing all-reduce\n"
    "parameters that start equal on all ranks count as one: give shards other values, or make them DTensors"
)
_NOT_ACCUMULATED = "usually zero_grad within the accumulation, or = for += on a gradient"


def plain_look(actual: Tensor, true: Tensor, verdict: Verdict, fits: Callable[[Tensor], bool], of: str) -> Look:
    """Describe it by the two gradients alone. `of` names the one that it should equal."""
    if not actual.isfinite().all():
        return Look("non-finite", "is not finite, though the loss is")
    if not actual.any():
        return Look("missing", f"is zero or absent, and {of} is not")
    if verdict.is_zero:
        return Look("spurious", f"is not zero, and {of} is")
    factor = factor_between(actual, true)
    if fits(-true):
        return Look("sign-flipped", f"is the negative of {of}")
    if actual.numel() >= _FEWEST_FOR_A_FACTOR and factor and fits(factor * true):
        return Look("scaled", f"is {in_digits(factor)} times {of}")
    return Look("mismatch", f"differs from {of}")


def in_digits(factor: float) -> str:
    return f"{factor:.3g}" if abs(factor - 1) > 0.01 else f"{factor:.6g}"


class Looks:
    def __init__(self, truth: Truth, judge: Judge, earlier: Mapping[tuple[int, str], Held]) -> None:
        self._truth, self._judge, self._earlier = truth, judge, earlier

    def is_stale(self, claim: Claim) -> bool:
        before = self._earlier.get((claim.held.rank, claim.held.name))
        if before is None or before.gradient is None or before.value.shape != claim.held.value.shape:
            return False
        kept = gradient_of(before, claim.match.mine) * claim.held.unscaling * claim.clipping
        return self._fits(claim, claim.share_of(self._truth.gradients) + kept)

    def of(self, claim: Claim, verdict: Verdict, factor: float) -> Look:
        true = factor * claim.expected(self._truth.gradients)
        look = plain_look(claim.actual, true, verdict, lambda guess: self._fits(claim, guess), "the true one")
        own = prod(self._truth.graph.tapes[claim.held.rank].clips[at] for at in claim.held.clips)
        if self.is_stale(claim):
            return STALE
        if own != claim.clipping and self._fits(claim, true * (own / claim.clipping)):
            return _OWN_NORM
        if look.code != "mismatch" or claim.actual.numel() < _FEWEST_FOR_A_FACTOR:
            return look
        guesses = ((each, share, factor_between(claim.actual, share)) for each, share in self._parts(claim))
        return next((each for each, share, times in guesses if times > 0 and self._fits(claim, times * share)), look)

    def _parts(self, claim: Claim) -> Iterator[tuple[Look, Tensor]]:
        """Yield the parts of the true gradient that it might be alone."""
        variable, shares = claim.variable, self._truth.replay.gradients
        if variable is None:
            return
        for leaf, rank in sorted(variable.leaves.items(), key=lambda item: item[1] != claim.held.rank):
            if len(variable.leaves) > 1 and leaf in shares:
                look = Look("not-accumulated", f"is rank {rank}'s share alone", _UNSUMMED, "ranks")
                yield look, claim.share_of({variable: shares[leaf]})
        for at, which in ((-1, "last"), (0, "first")) if len(self._truth.graph.batches) > 1 else ():
            look = Look("not-accumulated", f"is that of only the {which} micro-batch", _NOT_ACCUMULATED, "loop")
            yield look, claim.share_of(self._truth.of_batch(at))

    def _fits(self, claim: Claim, guess: Tensor) -> bool:
        size = float(claim.share_of(self._truth.gradients).norm())
        errors = self._judge.errors(self._truth, claim.share_of, float(guess.norm()) / size if size else 1.0)
        return self._judge(claim.actual, guess, errors).verdict == "pass"
