"""Inputs at which a verdict would mislead: zeros that hide a fault, and symmetry that a function may rely on."""

from contextlib import suppress

import numpy as np

from gaudit.checks.comparison import finite
from gaudit.checks.examination import Examination
from gaudit.checks.ledger import Ledger
from gaudit.checks.own_reference import examined_by_own_forward
from gaudit.checks.policy import IN_PLACE_OF_ZEROS, Rule
from gaudit.checks.preparation import Implementations
from gaudit.checks.truth.truth import Truth
from gaudit.problems.fills import keep_inside
from gaudit.problems.problem import Input
from gaudit.problems.recording import record
from gaudit.problems.space import Space
from gaudit.records.case import Expect
from gaudit.records.dtypes import Array, round_to
from gaudit.records.errors import Refusal, Unsupported
from gaudit.records.findings import Finding, first_few
from gaudit.records.results import Check


def check_beside_zeros(ledger: Ledger, examination: Examination, truth: Truth) -> None:
    """A gradient that is zero only because of the point proves nothing, as behind a matrix that starts at zero."""
    problem, function, subject = examination.problem, truth.function, examination.case.subject
    if not ((examination.subject or problem.model) and problem.wrt) or ledger.verdict != "pass":
        return
    if not (function.domain.size and function.codomain.size):
        if subject.target or subject.kind == "formula" if subject else not problem.case.test_data:
            why = "its tensors are empty" if function.codomain.shapes else "no output is floating-point"
            ledger.add(Check("subject", "inconclusive"), doubt=f"{why}, so no gradient was checked")
        return
    zeros = [name for name, extremes in problem.extremes.items() if extremes == (0, 0)]
    silent = [name for name in function.domain.shapes if not truth.tensors.largest[name][-1]]
    if not examination.subject:  # A model's constants are part of its function, and what is cut off stays so.
        zeros = [name for name in zeros if name in function.domain.shapes]
        silent = [name for name in silent if name not in function.absent]
    generator, is_users = np.random.default_rng([problem.case.seed, 7]), bool(subject and subject.target)
    if not silent and is_users:  # A differentiated zero may hide a term of another gradient, as LoRA's does.
        zeros = [name for name in zeros if name in problem.wrt]
        zeros = [name for name in zeros if len(problem.inputs[name].shape) > 1 or not function.is_costly]
    if zeros and (silent or is_users):
        moved = {name: _with_small_values(problem.inputs[name], generator) for name in zeros}
        silent = _audit_beside(ledger, examination, moved, silent, f"with small random values in {first_few(zeros, 3)}")
    if is_users and ledger.verdict == "pass" and (silent := [name for name in silent if name not in function.absent]):
        moved = {name: _stirred(problem.inputs[name], generator) for name in problem.wrt}
        if _wakes(truth, moved, silent):
            _audit_beside(ledger, examination, moved, silent, "at other random inputs")
        elif len(silent) == len(problem.wrt) and truth.source != "graph" and _ignores_them(truth, moved):
            doubt = f"the output does not depend on {first_few(silent, 3)}, so its gradient of zero proves nothing"
            ledger.add(Check("subject", "inconclusive"), doubt=f"{doubt}: a tensor that it reads may be all zero")


def _audit_beside(
    ledger: Ledger, examination: Examination, moved: dict[str, Input], silent: list[str], where: str
) -> list[str]:
    """Return the inputs whose gradients are zero there too."""
    other = ledger.fresh()
    try:
        beside = _examined(other, examination, moved)
    except (Refusal, Unsupported) as error:
        if silent:
            doubt = f"the gradient of {first_few(silent, 3)} is zero here, and {where} it cannot be audited"
            ledger.add(Check("subject", "inconclusive"), doubt=f"{doubt}: {error.message}")
        return []
    if woken := [name for name in silent if beside.tensors.largest[name][-1]]:
        message = f"the gradient of {first_few(woken, 3)} is zero only at these inputs, so it was also audited {where}"
        ledger.note(Finding("hidden-by-zeros", "note", message))
    if woken or other.verdict == "fail" or (silent and other.verdict != "pass"):
        ledger.merge(other, "beside-zeros", prefix=f"{where}, ")
    return [name for name in silent if name not in woken]


def _wakes(truth: Truth, moved: dict[str, Input], silent: list[str]) -> bool:
    """Whether the outputs are finite at these inputs, and one of those gradients is not zero. Most stay so."""
    function, point = truth.function, truth.problem.changed(moved).point[None]
    try:
        gradients = function.domain.unpack(function.gradients_at(point, truth.upstreams.rows[-1])[0])
        is_woken = any(finite(gradients[name]).any() for name in silent)
        return is_woken and bool(np.isfinite(function.free_values(point)).all())
    except (Refusal, Unsupported):
        return False


def _ignores_them(truth: Truth, moved: dict[str, Input]) -> bool:
    """Whether the outputs stay zero, as behind zeros that are no input. Rows of one element may give that anyway."""
    function, point = truth.function, truth.problem.changed(moved).point[None]
    if function.value.any() or any(each.values.shape[-1:] == (1,) for each in moved.values()):
        return False
    with suppress(Refusal, Unsupported):
        return not function.free_values(point).any()
    return False


def _stirred(given: Input, generator: np.random.Generator) -> Input:
    """Values of the same size, and of other signs unless none is negative. Those only shrink, as probabilities may."""
    values, noise = given.values, generator.uniform(0.5, 1, given.values.shape)
    signs = generator.permutation(np.resize([-1, 1], values.size)).reshape(values.shape)
    values = values * noise * (signs if (values < 0).any() else 1)
    return given if given.structure else _holding(given, values)


def _holding(given: Input, values: Array) -> Input:
    values = round_to(values, given.dtype).reshape(given.values.shape)
    return given._replace(values=keep_inside(values, given.range, given.dtype) if given.range else values)


def along_symmetric_steps(ledger: Ledger, examination: Examination) -> Ledger | None:
    """A function may read half of a symmetric matrix, or symmetrize its gradient. Return a pass if that is all."""
    problem, subject = examination.problem, examination.case.subject
    failures = [check for check in ledger.checks if check.verdict == "fail"]
    failed = {check.input for check in failures}
    names = [name for name in problem.wrt if name in failed]
    if Rule.SYMMETRIC_STEPS not in examination.policy.rules or not (subject and subject.target and names):
        return None
    # What the user has stated is not checked again, so it must not have failed.
    is_stated = problem.case.expect.grad or any(each.kind == "same_as" for each in failures)
    if None in failed or is_stated or not all(_is_symmetric(problem.inputs[name]) for name in names):
        return None
    other = ledger.fresh()
    try:
        _examined(other, examination, {name: problem.inputs[name]._replace(structure="symmetric") for name in names})
    except (Refusal, Unsupported):
        return None
    for name in names:
        message = f"{name} is symmetric, and its gradient is right only along the steps that keep it so"
        hint = "if it may be any matrix, audit it at one that is not symmetric"
        check = Check("subject", "pass", name, excused={Rule.SYMMETRIC_STEPS.label: problem.space.sizes[name]})
        other.add(check, Finding("unchecked", "note", message, name, hint=hint))
    if problem.case.edges:
        other.note(Finding("unchecked", "note", "no edge was tried, since edges would leave the symmetric matrices"))
    return other if other.verdict == "pass" else None


def _examined(ledger: Ledger, examination: Examination, changes: dict[str, Input]) -> Truth:
    problem = examination.problem.changed(changes, expect=Expect(), same_as=None, test_data=None)
    code = examination.implementations
    if examination.recording:
        return Examination(problem, record(problem), code).run(ledger)
    code = code if problem.case.reference else Implementations(code.subject)  # Its forward may be no reference here.
    by_own_forward = examined_by_own_forward(ledger, problem, code)
    return by_own_forward[1] if by_own_forward else Examination(problem, None, code).run(ledger)


def _with_small_values(zeros: Input, generator: np.random.Generator) -> Input:
    """They are positive, since a tensor of zeros may be a variance, a weight of a class or a label."""
    values = generator.uniform(*IN_PLACE_OF_ZEROS, zeros.values.size)
    if zeros.structure:
        Space({"": zeros.shape}, {"": zeros.structure}).project(values)
    return _holding(zeros, values)


def _is_symmetric(matrices: Input) -> bool:
    """A diagonal or constant matrix is symmetric by accident."""
    values = matrices.natural
    if matrices.structure or values.ndim < 2 or not 1 < values.shape[-1] == values.shape[-2]:
        return False
    return np.array_equal(values, values.mT.conj()) and bool(
        np.triu(values, 1).any() and (values != values.flat[0]).any()
    )
