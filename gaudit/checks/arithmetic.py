"""The arithmetic by which a case is judged."""

from collections.abc import Collection
from contextlib import suppress

from gaudit.checks import policy as limits
from gaudit.checks.differentiable.code import SubjectFunction
from gaudit.checks.policy import Rule
from gaudit.problems.problem import Problem
from gaudit.problems.recording import Recording
from gaudit.records.dtypes import ARITHMETICS, PRECISIONS, Precision, real_dtype
from gaudit.subjects.protocol import WrongOutputs


def precision_of(problem: Problem, recording: Recording | None, subject: SubjectFunction | None = None) -> Precision:
    """The coarsest arithmetic that the case touches, within the narrowest range."""
    names = {problem.dtype, *(each.dtype for each in problem.inputs.values())}
    if recording and recording.calls:
        names.update(
            real_dtype(str(call.arguments.get("dtype"))) for call in recording.calls.calls if call.function == "cast"
        )
    if subject and subject.subject.has_forward:
        with suppress(WrongOutputs):  # The comparison reports that.
            names.update((subject.first if hasattr(subject, "first") else subject.forward()).dtypes)
    names = names if Rule.COARSEST_DTYPE in limits.RULES else {problem.dtype}
    if subject and problem.case.compute:
        names.add(problem.case.compute)
    return coarsest(
        [(PRECISIONS | ARITHMETICS)[name] for name in names if name in PRECISIONS | ARITHMETICS], problem.dtype
    )


def coarsest(precisions: Collection[Precision], dtype: str) -> Precision:
    found = max(precisions, key=lambda each: (each.roundoff, each.name == dtype, each.name))
    narrowest = min(precisions, key=lambda each: each.largest)
    if narrowest.largest > found.largest / 2:
        return found
    return found._replace(largest=narrowest.largest, underflow=narrowest.underflow)
