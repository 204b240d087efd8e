"""`--same-as`: the gradients of a program's first step, beside those of another program that should be the same."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from gaudit.checks.rounding.replayed import Verdict
from gaudit.records.case import Case
from gaudit.records.dtypes import PRECISIONS
from gaudit.records.findings import Finding
from gaudit.step.audit import Step
from gaudit.step.claims import gradient_of
from gaudit.step.culprit import module_of, on_ranks
from gaudit.step.graph import Graph, coarsest
from gaudit.step.judge import Judge, Outcome, listed
from gaudit.step.looks import Look, plain_look
from gaudit.step.matching import Part, matches
from gaudit.step.tape import Held
from gaudit.step.truth import POINTS, Gradients, Lazy

_SHARE_THAT_TIPS = 1 / 3  # Of the error that all close ReLUs together would make.
_OTHER = "that of the other program"
_FORWARD = "the two compute different functions: look at how the loss is averaged, and at masks, padding and positions"
_BACKWARD = "look at the backward passes, and at how the gradients are summed, clipped or scaled"


class Side(NamedTuple):
    graph: Graph
    step: Step | None  # None if it cannot be replayed. At least one of the two can.


class _Pair(NamedTuple):
    """The same weights in each program."""

    helds: Sequence[Held]
    parts: Sequence[Part]
    is_guess: bool

    @property
    def name(self) -> str:
        return min(self.helds, key=lambda each: each.name.startswith("parameter ")).name

    @property
    def gradients(self) -> list[Tensor]:
        return [*map(gradient_of, self.helds, self.parts)]


def compare_programs(sides: tuple[Side, Side], case: Case, outcome: Outcome) -> None:
    graphs = [each.graph for each in sides]
    pairs, unmatched = _paired(*([held for held in graph.held if held.value.numel()] for graph in graphs))
    if unmatched or not pairs:
        message = f"the two programs do not start from the same weights, in {listed(each.name for each in unmatched)}"
        outcome.doubts.append(f"{message}: seed both alike" if unmatched else "neither program has a gradient")
        return
    judge = Judge(case, graphs)
    verdicts = [_verdict(sides, judge, pair) for pair in pairs]
    wrong = [pair for pair, each in zip(pairs, verdicts, strict=True) if each.verdict == "fail"]
    if wrong and (doubt := _why_doubtful(sides, judge, wrong)):
        outcome.doubts.append(f"the gradients differ from the other program's, but {doubt}")
        verdicts = [each._replace(verdict="inconclusive") if each.verdict == "fail" else each for each in verdicts]
    judged = list(zip(pairs, verdicts, strict=True))
    outcome.add_verdicts("same_as", ((pair.name, pair.gradients[0].numel(), each) for pair, each in judged))
    outcome.findings += _findings(sides, judge, [each for each in judged if each[1].verdict == "fail"])
    if vague := [pair.name for pair, each in judged if each.verdict == "inconclusive"]:
        outcome.doubts.append(f"the gradient of {listed(vague)} cannot be held to the other program's")


def _paired(ours: Sequence[Held], theirs: Sequence[Held]) -> tuple[list[_Pair], list[Held]]:
    """Return the pairs, and the parameters with a gradient that are not wholly in any. Either side may be sharded."""
    covered = {each: torch.zeros(each.value.shape, dtype=torch.bool) for each in (*ours, *theirs)}
    pairs = []
    for pieces, others, direction in ((ours, theirs, 1), (theirs, ours, -1)):
        used: set[tuple[int, Held]] = set()
        for piece in (each for each in pieces if not covered[each].all()):
            fresh_first = sorted(others, key=lambda each: (piece.rank, each) in used)
            for match in matches(piece, fresh_first, piece.rank):
                helds, parts = [piece, fresh_first[match.other]], [match.mine, match.theirs]
                used.add((piece.rank, helds[1]))
                for held, part in zip(helds, parts, strict=True):
                    part.of(covered[held]).fill_(True)
                pairs.append(_Pair(helds[::direction], parts[::direction], match.is_guess))
    return pairs, [each for each, mask in covered.items() if gradient_of(each, Part())[~mask].any()]


def _verdict(sides: Sequence[Side], judge: Judge, pair: _Pair) -> Verdict:
    """Where the true gradient is zero, each program has only its own noise, and both are held to that zero."""
    (ours, theirs), errors = pair.gradients, _errors(sides, judge, pair)
    verdict = judge(ours, theirs, errors)
    for step, select in _replayed(sides, pair)[-1:] if verdict.verdict != "pass" else ():
        both = [judge(each, select(step.truth.gradients), errors) for each in (ours, theirs)]
        if all(each.verdict == "pass" and each.is_zero for each in both):
            return both[0]
    return verdict


def _replayed(sides: Sequence[Side], pair: _Pair) -> list[tuple[Step, Callable[[Gradients], Tensor]]]:
    """Return the steps that have a truth, each with a way to take this pair's part out of its gradients."""

    def select(step: Step, held: Held, part: Part, gradients: Gradients) -> Tensor:
        whole = torch.zeros(held.value.shape, dtype=torch.float64)
        for claim in (each for each in step.claims if each.held is held):
            claim.match.mine.of(whole).copy_(claim.share_of(gradients))
        return part.of(whole)

    places = zip(sides, pair.helds, pair.parts, strict=True)
    return [(side.step, partial(select, side.step, held, part)) for side, held, part in places if side.step]


def _errors(sides: Sequence[Side], judge: Judge, pair: _Pair) -> Sequence[Tensor]:
    """Return the rounding of both programs together. If only one was replayed, it stands for the other too.

    Last comes what the ReLUs could do that rounding may tip one way in one program, and the other way in the other.
    """
    replayed = _replayed(sides, pair)
    (step, select), coarseness = (
        replayed[-1],
        judge.coarseness(coarsest(*(each.graph.precision for each, _ in replayed))),
    )
    ours, theirs = (each.truth.errors(choose) for each, choose in (replayed[0], replayed[-1]))

    def error(at: int) -> Tensor:
        if at == POINTS:
            return _SHARE_THAT_TIPS * select(step.truth.tipped(2 * judge.precision.roundoff))
        return coarseness * torch.hypot(ours[at], theirs[at])

    return Lazy(error, POINTS + 1)


def _why_doubtful(sides: Sequence[Side], judge: Judge, wrong: Sequence[_Pair]) -> str | None:
    ours, theirs = ([draw for tape in side.graph.tapes for draw in tape.draws] for side in sides)
    if ours != theirs:
        return "the two may draw different random numbers: turn dropout off"
    if judge.precision.roundoff > PRECISIONS["float32"].roundoff and not _choose_alike(sides):
        return "rounding may have tipped a topk or a maximum, where the two do not choose alike: compare in float32"
    if all(each.is_guess for each in wrong):
        return "only in parameters that could not be matched for certain"
    return None


def _choose_alike(sides: Sequence[Side]) -> bool:
    """Whether each pick gave the same indices in both, with the ranks and their micro-batches laid end to end."""
    ours, theirs = picks = [defaultdict[Hashable, list[Tensor]](list) for _ in sides]
    for side, own in zip(sides, picks, strict=True):
        for key, chosen in (item for tape in side.graph.tapes for item in tape.picks.items()):
            own[key] += chosen
    return ours.keys() == theirs.keys() and all(torch.cat(ours[key]).equal(torch.cat(theirs[key])) for key in ours)


def _findings(sides: Sequence[Side], judge: Judge, wrong: Sequence[tuple[_Pair, Verdict]]) -> Iterator[Finding]:
    """Yield one for each look, the nearest to the loss first."""
    at = 0 if sides[0].step else 1
    wrong = sorted(wrong, key=lambda each: -sides[at].graph.first_use([each[0].helds[at].leaf]))
    alike: dict[Look, list[tuple[_Pair, Verdict]]] = defaultdict(list)
    for pair, verdict in wrong:
        actual, other = pair.gradients

        def fits(guess: Tensor, actual: Tensor = actual, pair: _Pair = pair) -> bool:
            return judge(actual, guess, _errors(sides, judge, pair)).verdict == "pass"

        alike[plain_look(actual, other.double(), verdict, fits, _OTHER)].append((pair, verdict))
    for position, (look, members) in enumerate(alike.items()):
        pairs = [pair for pair, _ in members]
        where = on_ranks({each.helds[0].rank for each in pairs}, len(sides[0].graph.tapes))
        message = f"the gradient of {listed(each.name for each in pairs)}{where} {look.phrase}"
        message += look.amount([verdict for _, verdict in members])
        finding = Finding(look.code, "error", message, pairs[0].name, check="same_as")
        if not position:
            module = module_of(pairs[0].name)
            sentence, hint = _losses(sides, judge)
            message += f". {sentence}, and going back from there the gradients first part in the module {module}"
            finding = finding._replace(message=message, node=module, hint=hint)
        yield finding


def _losses(sides: Sequence[Side], judge: Judge) -> tuple[str, str]:
    ours, theirs = (torch.tensor(side.graph.loss, dtype=torch.float64) for side in sides)
    if judge(ours, theirs, ()).verdict == "fail":
        return f"The losses already differ ({ours:.6g} and {theirs:.6g})", _FORWARD
    return f"The losses agree to within rounding ({ours:.6g} and {theirs:.6g})", _BACKWARD
