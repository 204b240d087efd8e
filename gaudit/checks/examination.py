"""The audit of one problem at one point: which questions are asked, and of whom."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from gaudit.build.problem import Problem
from gaudit.build.recording import Recording, audited_outputs
from gaudit.build.space import Space
from gaudit.checks import graph_audit
from gaudit.checks.behaviour import Runs
from gaudit.checks.comparison import MEANINGFUL, rounding_bound, typical_sizes
from gaudit.checks.ledger import Ledger
from gaudit.checks.precision import warn_of_precision_loss
from gaudit.checks.stated.expectations import check_expected_gradients, check_expected_outputs
from gaudit.checks.subject_audit import audit_subject
from gaudit.checks.upstreams import Upstreams, draw_upstreams, stated_layout, stated_upstream
from gaudit.checks.verdicts import settle_unsupported
from gaudit.checks.views.differentiable import Differentiable
from gaudit.checks.views.graph_function import GraphFunction
from gaudit.checks.views.subject_function import SubjectFunction
from gaudit.checks.witness import BEYOND_DOUBT, Witness
from gaudit.records.case import Layout
from gaudit.records.dtypes import FLOAT64, PRECISIONS, Array, Precision
from gaudit.records.errors import Unsupported
from gaudit.records.findings import Finding
from gaudit.records.results import Check
from gaudit.subjects.protocol import Subject, WrongOutputs, default_names

if TYPE_CHECKING:
    from gaudit.checks.stated.same_as import SameAs

Function = TypeVar("Function", bound=SubjectFunction)


class Parties(NamedTuple):
    """Who takes part in a case, beside its graph."""

    subject: Subject | None = None
    reference: Subject | None = None


class Examination:
    """`edge_of` is the witness at the case's own inputs, when these are invented ones, at which only faults count."""

    def __init__(
        self,
        ledger: Ledger,
        problem: Problem,
        recording: Recording | None,
        parties: Parties,
        *,
        edge_of: Witness | None = None,
        upstream_layout: Layout | None = None,
    ) -> None:
        self.ledger, self.problem, self.recording, self.at_edge = ledger, problem, recording, bool(edge_of)
        self.case, self.parties, self.edge_of = problem.case, parties, edge_of
        self.precision = precision_of(problem, recording)
        self.upstream_layout = upstream_layout or stated_layout(self.case)
        self.outputs = _true_outputs(problem, recording, parties)
        audited = audited_outputs(self.case, {name: each.dtype.kind == "f" for name, each in self.outputs.items()})
        self.codomain = codomain = Space({name: self.outputs[name].shape for name in audited})
        self.subject = self._view(SubjectFunction, parties.subject) if parties.subject else None
        self.truth: Differentiable = GraphFunction.of(problem, recording) if recording else self._truth_without_graph()
        stated = None if edge_of else stated_upstream(problem, codomain, self.truth.value, list(self.outputs))
        size, exact = problem.space.size, bool(self.case.tolerance)
        self.upstreams = draw_upstreams(codomain, size, problem.dtype, self.case.seed, stated, exact=exact)

    def _view(self, kind: type[Function], party: Subject) -> Function:
        function = kind(party, self.problem, list(self.outputs), self.codomain)
        return function.with_setting(upstream_layout=self.upstream_layout)

    def _truth_without_graph(self) -> SubjectFunction:
        from gaudit.checks.views.opaque import BlackBox, Reference

        if self.parties.reference:
            reference = self._view(Reference, self.parties.reference)
            return reference.with_setting(dtype="float64", layout="contiguous", threads=None).at(self.problem.point)
        assert self.parties.subject
        return self._view(BlackBox, self.parties.subject).finest(self.edge_of.function if self.edge_of else None)

    def run(self) -> Witness:
        ledger, case = self.ledger, self.case
        witness, runs = self._audit(ledger, self.truth, self.subject, self.upstreams)
        if not self.at_edge:
            self._check_what_is_stated(witness, runs)
        same_as = None
        if case.same_as:
            from gaudit.checks.stated.same_as import SameAs

            same_as = SameAs(case.same_as, witness)
            same_as.check(ledger, witness, self.outputs)
        if runs:
            self._other_modes(witness, runs.function)
        if case.order == 2 and ledger.verdict != "fail" and witness.judged.any():
            self._second_order(same_as)
        return witness

    def _audit(
        self, ledger: Ledger, truth: Differentiable, subject: SubjectFunction | None, upstreams: Upstreams
    ) -> tuple[Witness, Runs | None]:
        if isinstance(truth, GraphFunction):
            return self._audit_with_graph(ledger, truth, subject, upstreams)
        assert isinstance(truth, SubjectFunction)
        return self._audit_without_graph(ledger, truth, subject, upstreams)

    def _audit_without_graph(
        self, ledger: Ledger, truth: SubjectFunction, subject: SubjectFunction | None, upstreams: Upstreams
    ) -> tuple[Witness, Runs | None]:
        from gaudit.checks import opaque_audit

        is_subject = not self.parties.reference
        witness, own_runs = opaque_audit.opaque_witness(
            ledger, truth, upstreams, self.precision, is_subject=is_subject, at_edge=self.at_edge
        )
        runs = None
        if subject and is_subject and truth.setting.dtype in (None, self.problem.dtype):
            runs = own_runs  # The witness is the subject itself, so only its conduct is left.
            runs.check_conduct(ledger)
            rounding = rounding_bound(typical_sizes(truth.domain, runs.gradients[-1]), 0.0, truth.precision)
            runs.check_repeatable(ledger, BEYOND_DOUBT * rounding)
        elif subject:
            runs = self._compare(ledger, witness, subject)
        if is_subject and truth.codomain is truth.audited:
            opaque_audit.check_layouts(ledger, truth)
        if is_subject or not self._agrees_at_edge(ledger, runs):
            opaque_audit.verify(ledger, witness, own_runs)
        return witness, runs

    def _agrees_at_edge(self, ledger: Ledger, runs: Runs | None) -> bool:
        """Where two independent computations agree, an edge needs no finite differences."""
        return self.at_edge and runs is not None and ledger.verdict == "pass"

    def _audit_with_graph(
        self, ledger: Ledger, truth: GraphFunction, subject: SubjectFunction | None, upstreams: Upstreams
    ) -> tuple[Witness, Runs | None]:
        witness = graph_audit.graph_witness(
            ledger, self.problem, truth, upstreams, self.precision, blame=subject is None, at_edge=self.at_edge
        )
        runs = self._compare(ledger, witness, subject) if subject else None
        if self._agrees_at_edge(ledger, runs):
            return witness, runs
        verification = graph_audit.verify(ledger, witness, truth)
        if not subject and not self.at_edge and truth is self.truth:
            graph_audit.note_blocked(ledger, witness, truth)
            if self.precision is not FLOAT64:
                nonzero = [name for name, each in verification.resolutions.items() if each.relative < MEANINGFUL]
                warn_of_precision_loss(ledger, witness, truth, nonzero)
        return witness, runs

    def _compare(self, ledger: Ledger, witness: Witness, subject: SubjectFunction) -> Runs | None:
        try:
            runs = Runs(subject, witness.upstreams)
        except WrongOutputs as error:
            ledger.add(Check("forward", "fail"), Finding("forward-mismatch", "error", error.message))
            return None
        witness.usual = self.edge_of
        audit_subject(ledger, witness, runs)
        return runs

    def _check_what_is_stated(self, witness: Witness, runs: Runs | None) -> None:
        ledger, case, truth = self.ledger, self.case, self.truth
        # Expected values were written for the spec's own subject, or else for the graph.
        own_runs = runs if case.subject and not case.subject.from_option else None
        if case.expect.output:
            has_outputs = own_runs and own_runs.function.subject.has_forward
            outputs = truth.codomain.unpack(own_runs.value) if own_runs and has_outputs else {}
            check_expected_outputs(ledger, witness, {**self.outputs, **outputs})
        if case.expect.grad:
            gradients = witness.stated_gradients
            if own_runs:  # Where the subject states none, the expected value must still be the true one.
                own = truth.domain.unpack(own_runs.gradients[0])
                gradients |= {name: own[name] for name in own_runs.stated}
            check_expected_gradients(ledger, witness, gradients)
        if case.threads:
            from gaudit.checks.stated.thread_counts import check_threads

            check_threads(ledger, witness, runs)

    def _other_modes(self, witness: Witness, subject: SubjectFunction) -> None:
        for mode in self.case.modes:
            # Each new layout would be compiled anew, which takes far longer than all the other edges.
            if mode == "eager" or (self.at_edge and mode == "compiled" and subject.odd_layouts):
                continue
            other = Ledger(self.case.allow)
            try:
                self._compare(other, witness, subject.with_setting(mode=mode))
            except Unsupported as error:
                settle_unsupported(other, witness, "subject", error.message)
            self.ledger.merge(other, mode)

    def _second_order(self, same_as: "SameAs | None") -> None:
        """Audit the backward pass as a function of its own, of the inputs and the upstream."""
        upstream, second = self.upstreams.rows[-1], Ledger(self.case.allow)
        if not np.isfinite(self.truth.value).all():
            self.ledger.note(Finding("unchecked", "note", "second order is unchecked, as the output is not finite"))
            return
        try:
            truth = self.truth.derivative(upstream)
            subject = self.subject.derivative(upstream) if self.subject else None
            upstreams = draw_upstreams(truth.codomain, truth.domain.size, self.problem.dtype, self.case.seed + 1)
            self.truth.domain.project(upstreams.rows)
            witness, _ = self._audit(second, truth, subject, upstreams)
            if same_as:
                same_as.check_second_order(second, witness, upstream)
        except Unsupported as error:
            second.add(Check("subject", "inconclusive"), doubt=error.message)
        self.ledger.merge(second, "order-2")


def precision_of(problem: Problem, recording: Recording | None) -> Precision:
    """The coarsest floating-point type that the case touches."""
    names = {problem.dtype, *(each.dtype for each in problem.inputs.values())}
    if recording and recording.calls:
        names.update(str(call.arguments.get("dtype")) for call in recording.calls.calls if call.function == "cast")
    return max((PRECISIONS[name] for name in names if name in PRECISIONS), key=lambda precision: precision.roundoff)


def _true_outputs(problem: Problem, recording: Recording | None, parties: Parties) -> Mapping[str, Array]:
    if recording:
        return {name: output.value for name, output in recording.outputs.items()}
    source = parties.reference or parties.subject
    assert source
    function = SubjectFunction(source, problem, [], Space({}))
    outputs = (function.with_setting(dtype="float64") if parties.reference else function).forward()
    return dict(zip(default_names(len(outputs)), outputs, strict=True))
