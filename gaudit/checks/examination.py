"""The audit of one problem at one point: establish the truth, and hold each implementation against it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, cast

import numpy as np

from gaudit.checks.arithmetic import precision_of
from gaudit.checks.differentiable.base import Differentiable
from gaudit.checks.differentiable.code import SubjectFunction
from gaudit.checks.differentiable.graph import GraphFunction
from gaudit.checks.differentiable.runs import Runs
from gaudit.checks.differentiable.widest import widest_black_box, widest_reference
from gaudit.checks.explain import origins
from gaudit.checks.explain.failures import Context
from gaudit.checks.explain.precision import warn_of_precision_loss
from gaudit.checks.ledger import Ledger
from gaudit.checks.modes import check_modes
from gaudit.checks.policy import Policy, Rule
from gaudit.checks.preparation import Implementations
from gaudit.checks.progress import announce
from gaudit.checks.stated.expectations import check_expectations
from gaudit.checks.stated.same_as import SameAs
from gaudit.checks.stated.thread_counts import check_threads
from gaudit.checks.truth.ambiguity import Ambiguity, ambiguities, ambiguities_of_code
from gaudit.checks.truth.branch_cuts import on_branch_cuts
from gaudit.checks.truth.establish import establish, rows_to_mute
from gaudit.checks.truth.truth import Source, Truth
from gaudit.checks.upstreams import Upstreams, draw_upstreams, stated_layout, stated_upstream
from gaudit.checks.verdicts import flaws
from gaudit.checks.verdicts.calls import compare, last_run_of, runs_of
from gaudit.checks.verdicts.numeric import check_differences
from gaudit.checks.verdicts.subject import check_subject
from gaudit.engine.memory import reserve_vectors
from gaudit.problems.model_memory import footprint_of
from gaudit.problems.problem import Problem
from gaudit.problems.recording import Recording, record
from gaudit.problems.space import Space
from gaudit.records.case import Layout
from gaudit.records.dtypes import FLOAT64, Array
from gaudit.records.errors import SubjectError, Unsupported
from gaudit.records.findings import Finding
from gaudit.records.pairs import natural
from gaudit.records.results import Check
from gaudit.subjects.protocol import Subject
from gaudit.subjects.wrappers.loss_scaling import LossScaled

# How many arrays of inputs and outputs an audit holds at its peak, for each upstream.
_COPIES = 6


class Examination:
    """`usual` is the truth at the case's own inputs, when these are an edge."""

    def __init__(
        self,
        problem: Problem,
        recording: Recording | None,
        implementations: Implementations,
        usual: Truth | None = None,
        upstream_layout: Layout | None = None,
    ) -> None:
        self.problem, self.case, self.recording, self.usual = problem, problem.case, recording, usual
        self.implementations = implementations
        self.source: Source = "graph" if recording else "reference" if implementations.reference else "subject"
        self.runs: Runs | None = None  # The subject's answers, once it has been run.
        self._first: Runs | None = None  # Of a black box, its very first backward pass.
        self.function, self.subject, self.outputs, constant = self._opened(upstream_layout or stated_layout(self.case))
        codomain, audited = self.function.codomain, self.function.codomain.shapes
        self.policy = Policy.of(self.case, precision_of(problem, recording, self.subject), at_edge=bool(usual))
        stated = None if usual else stated_upstream(problem, codomain, self.function.value, list(self.outputs))
        size, exact = problem.space.size, bool(self.case.tolerance)
        self.upstreams = draw_upstreams(codomain, size, problem.dtype, self.case.seed, stated, exact=exact)
        if problem.model and recording and not self.subject:
            footprint_of(problem, recording).require()
        else:
            reserve_vectors(_COPIES * len(self.upstreams.rows), size + codomain.size)
        # If no output has a gradient, it is the gradient that is missing.
        has_any = Rule.DETACHED_OUTPUT in self.policy.rules and any(name not in constant for name in audited)
        self.is_detached = codomain.vector((np.array(has_any and name in constant) for name in audited), bool)

    def _opened(self, layout: Layout) -> tuple[Differentiable, SubjectFunction | None, Mapping[str, Array], list[str]]:
        """Choose the true function. Also return the subject, the true outputs, and those that have no gradient."""
        (subject, reference), usual = self.implementations, self.usual.function if self.usual else None

        def view(code: Subject, outputs: Sequence[str] = (), codomain: Space | None = None) -> SubjectFunction:
            function = SubjectFunction(
                code, self.problem, outputs, codomain or Space({}), usual.limits if usual else None
            )
            return function.with_setting(upstream_layout=layout)

        if self.recording:
            graph = GraphFunction.of(self.problem, self.recording)
            outputs = {name: natural(output.value, output.shape) for name, output in self.recording.outputs.items()}
            return graph, view(subject, list(outputs), graph.codomain) if subject else None, outputs, []
        if reference:
            function = first = widest_reference(view(reference))
            own = view(subject, function.outputs, function.codomain) if subject else None
        else:
            assert subject
            own = first = view(subject).at(self.problem.point)
            if not usual or usual.domain.shapes != own.domain.shapes:  # An autotuner starts anew at each size.
                with suppress(SubjectError, Unsupported):
                    drawn = draw_upstreams(own.codomain, own.domain.size, self.problem.dtype, self.case.seed)
                    self._first = last_run_of(own, drawn)
            is_like = self.usual and self.usual.source == "subject" and isinstance(usual, SubjectFunction)
            function = widest_black_box(own, cast(SubjectFunction, usual) if is_like else None)
        outputs = dict(zip(first.outputs, first.first.natural_outputs, strict=True))
        return function, own, outputs, [first.outputs[at] for at in first.first.constant]

    def run(self, ledger: Ledger) -> Truth:
        case = self.case
        truth, runs = self._audit(ledger, self.function, self.subject, self.upstreams.only_at(~self.is_detached))
        if ledger.verdict == "inconclusive":
            ledger.doubt_first(*(each.why for each in truth.ambiguities if each.slopes.any()))
        self.runs = runs
        if not self.usual:
            own = runs if runs and runs.function.subject.has_forward else None
            value, gradients = own.value if own else truth.function.value, (runs or truth).tensors
            flaws.check_nan_output(ledger, truth, value, gradients, self._at_finite_inputs)
            check_expectations(ledger, truth, self.policy, self.outputs, runs)
            if case.threads:
                check_threads(ledger, truth, runs)
            ledger.note(*_unused_weights(ledger, truth, runs.absent if runs else ()))
            if isinstance(truth.function, GraphFunction) and not self.subject:
                self._remark_on_the_graph(ledger, truth, truth.function)
        same_as = SameAs(case.same_as, truth) if case.same_as else None
        if same_as:
            same_as.check(ledger, truth, self.policy, self.outputs)
        if runs:
            check_modes(ledger, truth, runs.function, self.policy)
        if case.order == 2 and ledger.verdict != "fail" and truth.judged.any():
            self._second_order(ledger, truth, same_as)
        return truth

    def call_again(self, ledger: Ledger, truth: Truth, upstream_scale: float = 1, **setting: Any) -> None:
        """Call the subject in another way, and hold it against the same truth unless it gives what has passed."""
        assert self.runs
        function = self.runs.function.with_setting(**setting)
        if upstream_scale != 1:
            function.subject = LossScaled(function.subject, upstream_scale)
        usual, runs = self.runs, runs_of(function, truth.upstreams)
        is_same = (runs.gradients == usual.gradients) | (np.isnan(runs.gradients) & np.isnan(usual.gradients))
        if runs.misshapen or not is_same.all(where=runs.computed):
            policy = self.policy._replace(at_edge=True)
            flaws.check_shapes_and_writes(ledger, runs)
            check_subject(ledger, truth, runs, policy)

    def _at_finite_inputs(self) -> Array:
        """The true value once the inputs that are not finite, such as a mask of -inf, are made so."""
        changes = {
            name: each._replace(values=np.nan_to_num(each.values, nan=1.0, posinf=1e4, neginf=-1e4))
            for name, each in self.problem.inputs.items()
            if not (np.isfinite(each.values).all() or (each.is_weight and self.problem.model))
        }
        if not changes:
            return self.function.value
        problem = self.problem.changed(changes)
        return Examination(problem, self.recording and record(problem), self.implementations).function.value

    def verify(self, ledger: Ledger) -> Truth:
        """Check the first-order gradient alone."""
        return self._audit(ledger, self.function, self.subject, self.upstreams)[0]

    def _audit(
        self, ledger: Ledger, function: Differentiable, subject: SubjectFunction | None, upstreams: Upstreams
    ) -> tuple[Truth, Runs | None]:
        """Establish the truth, hold the subject against it, and verify it by finite differences."""
        truth, own = self._truth_of(function, upstreams)
        if subject and function is self.function and (rows := rows_to_mute(truth)) is not None:
            truth, own = self._truth_of(function, upstreams.only_at(~rows), muted=int(rows.sum()))
        context, policy = Context(own, own.absent if own else function.absent), self.policy
        is_audited = self.source == "subject" or not subject
        flaws.check_flaws(ledger, truth, policy, context, is_audited=is_audited)
        compared, runs = ledger.fresh(), None
        if own and own.function.is_as_stated:
            # It is its own truth, so only its conduct is left.
            flaws.check_conduct(compared, runs := own, policy, self._first if function is self.function else None)
        elif subject:
            runs = compare(compared, truth, subject, policy, self._first if subject is self.subject else None)
        if own and self.source == "subject" and own.function.codomain is own.function.audited:
            flaws.check_layouts(compared, own.function)
        if is_audited or not policy.at_edge or compared.verdict == "fail":  # At an edge, agreement is proof enough.
            self._verify(ledger, truth, context, compared, runs)
        else:
            ledger.merge(compared)
        return truth, runs

    def _truth_of(self, function: Differentiable, upstreams: Upstreams, muted: int = 0) -> tuple[Truth, Runs | None]:
        """Differentiate the function, under upstreams that leave out the outputs which have no derivative."""
        announce("the backward pass")
        upstreams = upstreams.only_at(~function.codomain.whole_numbers(~np.isfinite(function.value)))
        precision, is_first, open_ends = self.policy.precision, function is self.function, list[Ambiguity]()
        if isinstance(function, GraphFunction):
            open_ends = ambiguities(function, precision, self._nodes_of_a_kernel())
            open_ends += on_branch_cuts(function) if self.subject else ()
        elif is_first and isinstance(function, SubjectFunction):
            open_ends = ambiguities_of_code(function, self.outputs, precision, at_edge=bool(self.usual))
        for each in open_ends:
            upstreams = each.upstreams_around(upstreams)
        if isinstance(function, GraphFunction):
            function.differentiate(upstreams.rows[-1])
            own, gradients = None, function.gradient_tensors(upstreams.rows)
        else:
            assert isinstance(function, SubjectFunction)
            own = runs_of(function, upstreams) if self.source == "subject" else Runs(function, upstreams)
            gradients = own.tensors
        detached = int(np.count_nonzero(self.is_detached)) if is_first else 0
        truth = Truth(self.problem, self.source, function, upstreams, gradients, open_ends, self.usual, detached, muted)
        return establish(truth, self.policy, own.computed if own and own.masks else None), own

    def _nodes_of_a_kernel(self) -> list[int]:
        """The graph's results, before any loss, if the subject computes them by code of its own."""
        subject, stated = self.implementations.subject, self.case.subject
        if not (self.recording and subject and subject.has_forward and stated and stated.target):
            return []
        return [each.index for each in self.recording.before_loss.values() if each.graph]

    def _verify(self, ledger: Ledger, truth: Truth, context: Context, compared: Ledger, runs: Runs | None) -> None:
        """Difference the truth. Where that refutes it, the comparison with it says nothing about the subject."""
        numeric = ledger.fresh()
        check_differences(numeric, truth, self.policy, context)
        refuted = {check.input for check in numeric.checks if check.verdict == "fail"}
        if refuted and self.source == "reference" and not self.case.reference:  # Its own forward is no reference here.
            ledger.add(
                Check("numeric", "inconclusive"), doubt="autograd cannot differentiate the subject's forward pass"
            )
            return
        if refuted and self.source == "reference":
            place = self.case.reference and self.case.reference.location
            numeric, own = ledger.fresh(), numeric
            numeric.merge(
                own, reword=lambda each: each._replace(message=f"in the reference, {each.message}", location=place)
            )
        differing = refuted & {check.input for check in compared.checks if check.verdict == "fail"}
        if differing and self.source == "subject" and runs and runs is not context.runs:
            # A wide run that is wrong, and differs from the narrow one, does not count. Its forward pass still does.
            again, others = ledger.fresh(), truth.function.domain.shapes.keys() - differing
            narrow = (truth.searched() if truth.searched else truth)._replace(tensors=runs.tensors, borne_out={})
            check_differences(again, narrow, self.policy, Context(runs, runs.absent))
            numeric, compared = numeric.without(differing), compared.without(differing, "subject")
            numeric.merge(again.without(others))
        if self.source == "subject":  # Its wide run is the truth, and is known to be right only so far.
            resolved = {each.input: each.detectable_error or 0.0 for each in numeric.checks}
            ledger.merge(compared, recheck=lambda each: _no_sharper_than(each, resolved.get(each.input, 0.0)))
        else:
            ledger.merge(compared.without(refuted, "subject"))
        ledger.merge(numeric)

    def _remark_on_the_graph(self, ledger: Ledger, truth: Truth, function: GraphFunction) -> None:
        assert self.recording
        ledger.note(*origins.blocked_inputs(truth, function, self.recording))
        if self.policy.precision is not FLOAT64:
            nonzero = [check.input for check in ledger.checks if check.input and check.detectable_error]
            warn_of_precision_loss(ledger, truth, self.policy.precision, function, nonzero)

    def _second_order(self, ledger: Ledger, first: Truth, same_as: SameAs | None) -> None:
        """Audit the backward pass as a function of its own, of the inputs and the upstream."""
        upstream, second = first.upstreams.rows[-1], ledger.fresh()
        if not np.isfinite(self.function.value).all():
            ledger.note(Finding("unchecked", "note", "second order is unchecked, as the output is not finite"))
            return
        if degenerate := [each for each in first.ambiguities if each.is_degenerate]:
            second.add(Check("numeric", "inconclusive"), doubt=f"second order is unchecked, as {degenerate[0].why}")
            ledger.merge(second, "order-2")
            return
        try:
            function = self.function.derivative(upstream)
            subject = self.subject.derivative(upstream) if self.subject else None
            upstreams = draw_upstreams(function.codomain, function.domain.size, self.problem.dtype, self.case.seed + 1)
            self.function.domain.project(upstreams.rows)
            truth, _ = self._audit(second, function, subject, upstreams)
            if same_as:
                same_as.check_second_order(second, truth, self.policy, upstream)
        except Unsupported as error:
            second.add(Check("subject", "inconclusive"), doubt=error.message)
        ledger.merge(second, "order-2")


def _no_sharper_than(check: Check, error: float) -> Check:
    return check._replace(detectable_error=max(check.detectable_error, error)) if check.detectable_error else check


def _unused_weights(ledger: Ledger, truth: Truth, absent: Collection[str]) -> Iterator[Finding]:
    failed = {check.input for check in ledger.checks if check.verdict == "fail"}
    for name in absent:
        if truth.problem.inputs[name].is_weight and name not in failed:
            yield Finding("blocked", "warning", f"no gradient reaches {name}: the outputs do not depend on it", name)
