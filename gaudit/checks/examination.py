"""The audit of one problem at one point: establish the truth, and hold each implementation against it."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from gaudit.checks.explain import origins
from gaudit.checks.explain.failures import Context
from gaudit.checks.explain.precision import warn_of_precision_loss
from gaudit.checks.judge import flaws
from gaudit.checks.judge.differences import check_differences
from gaudit.checks.judge.subject import check_subject
from gaudit.checks.ledger import Ledger
from gaudit.checks.measure.conduct import Runs
from gaudit.checks.policy import Policy, Rule
from gaudit.checks.progress import announce
from gaudit.checks.stated.expectations import check_expectations
from gaudit.checks.stated.same_as import SameAs
from gaudit.checks.stated.thread_counts import check_threads
from gaudit.checks.truth.ambiguity import Ambiguity, ambiguities, ambiguities_of_code
from gaudit.checks.truth.branch_cuts import on_branch_cuts
from gaudit.checks.truth.differentiable import Differentiable
from gaudit.checks.truth.establish import establish
from gaudit.checks.truth.graph_function import GraphFunction
from gaudit.checks.truth.subject_function import SubjectFunction
from gaudit.checks.truth.truth import Source, Truth
from gaudit.checks.truth.widest import widest_black_box, widest_reference
from gaudit.checks.upstreams import Upstreams, draw_upstreams, stated_layout, stated_upstream
from gaudit.engine.memory import reserve_vectors
from gaudit.problems.model_memory import footprint_of
from gaudit.problems.problem import Problem
from gaudit.problems.recording import Recording, audited_outputs, record
from gaudit.problems.space import Space
from gaudit.records.case import Layout
from gaudit.records.dtypes import ARITHMETICS, FLOAT64, PRECISIONS, Array, Precision, real_dtype
from gaudit.records.errors import SubjectError, Unsupported
from gaudit.records.findings import Finding
from gaudit.records.pairs import held_shape, natural
from gaudit.records.results import Check
from gaudit.subjects.protocol import LossOutOfRange, Subject, WrongKindOfGradient, WrongOutputs, default_names

# How many arrays of inputs and outputs an audit holds at its peak, for each upstream.
_COPIES = 6


class Implementations(NamedTuple):
    """The code that a case runs, beside its graph."""

    subject: Subject | None = None
    reference: Subject | None = None


class BackwardError(SubjectError):
    """The forward pass works, and the backward pass raises."""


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
        self.outputs, constant = self._true_outputs()
        audited = audited_outputs(self.case, {name: each.dtype.kind in "fc" for name, each in self.outputs.items()})
        codomain = Space({name: held_shape(self.outputs[name]) for name in audited})

        def view(implementation: Subject) -> SubjectFunction:
            function = SubjectFunction(implementation, problem, list(self.outputs), codomain)
            return function.with_setting(upstream_layout=upstream_layout or stated_layout(self.case))

        self.subject = view(implementations.subject) if implementations.subject else None
        self.policy = Policy.of(self.case, precision_of(problem, recording, self.subject), at_edge=bool(usual))
        self.runs: Runs | None = None  # The subject's answers, once it has been run.
        self.function: Differentiable
        if recording:
            self.function = GraphFunction.of(problem, recording)
        elif implementations.reference:
            self.function = widest_reference(view(implementations.reference))
        else:
            assert self.subject
            like = usual.function if usual and usual.source == "subject" else None
            self.function = widest_black_box(self.subject, like if isinstance(like, SubjectFunction) else None)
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

    def _true_outputs(self) -> tuple[Mapping[str, Array], list[str]]:
        """They are in their natural form. Also return the names of those that are marked as having no gradient."""
        if self.recording:
            return {name: natural(output.value, output.shape) for name, output in self.recording.outputs.items()}, []
        implementation = self.implementations.reference or self.implementations.subject
        assert implementation
        function = SubjectFunction(implementation, self.problem, [], Space({}))
        response = (function.with_setting(dtype="float64") if self.implementations.reference else function).forward()
        names = default_names(len(response.outputs))
        return dict(zip(names, response.natural_outputs, strict=True)), [names[at] for at in response.constant]

    def run(self, ledger: Ledger) -> Truth:
        case = self.case
        truth, runs = self._audit(ledger, self.function, self.subject, self.upstreams.only_at(~self.is_detached))
        if ledger.verdict == "inconclusive":
            ledger.doubts = (
                *dict.fromkeys(each.why for each in truth.ambiguities if each.slopes.any()),
                *ledger.doubts,
            )
        self.runs = runs
        if not self.usual:
            own = runs if runs and runs.function.subject.has_forward else None
            flaws.check_nan_output(
                ledger,
                truth,
                own.value if own else truth.function.value,
                runs.gradients if runs else truth.gradients,
                self._at_finite_inputs,
            )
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
            self._other_modes(ledger, truth, runs.function)
        if case.order == 2 and ledger.verdict != "fail" and truth.judged.any():
            self._second_order(ledger, truth, same_as)
        return truth

    def call_again(self, ledger: Ledger, truth: Truth, **setting: Any) -> None:
        """Call the subject in another way, and hold it against the same truth unless it gives what has passed."""
        assert self.runs
        usual, runs = self.runs, _runs_of(self.runs.function.with_setting(**setting), truth.upstreams)
        is_same = (runs.gradients == usual.gradients) | (np.isnan(runs.gradients) & np.isnan(usual.gradients))
        if runs.misshapen or not is_same.all(where=runs.computed):
            policy = self.policy._replace(is_thorough=False)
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
        announce("the backward pass")
        policy, upstreams = (
            self.policy,
            upstreams.only_at(~function.codomain.whole_numbers(~np.isfinite(function.value))),
        )
        open_ends: list[Ambiguity] = []
        if isinstance(function, GraphFunction):
            open_ends = ambiguities(function, policy.precision, self._nodes_of_a_kernel())
            open_ends += on_branch_cuts(function) if subject else ()
        elif function is self.function and isinstance(function, SubjectFunction):
            open_ends = ambiguities_of_code(function, self.outputs, policy.precision, at_edge=bool(self.usual))
        for each in open_ends:
            upstreams = each.upstreams_around(upstreams)
        if isinstance(function, SubjectFunction):
            own = _runs_of(function, upstreams) if self.source == "subject" else Runs(function, upstreams)
            gradients, context = own.gradients, Context(own, own.absent)
        else:
            assert isinstance(function, GraphFunction)
            function.differentiate(upstreams.rows[-1])
            own, gradients, context = None, function.gradients(upstreams.rows), Context(None, function.absent)
        truth, found = establish(
            self.problem, self.source, function, upstreams, gradients, policy, own.computed if own else None, open_ends
        )
        truth = truth._replace(
            usual=self.usual, detached=int(self.is_detached.sum()) if function is self.function else 0
        )
        is_audited = self.source == "subject" or not subject
        flaws.check_flaws(ledger, truth, found, context, is_audited=is_audited)

        compared, runs = ledger.fresh(), None
        if subject and own and self.source == "subject" and own.function.setting.dtype in (None, self.problem.dtype):
            flaws.check_conduct(compared, runs := own, policy)  # It is its own truth, so only its conduct is left.
        elif subject:
            runs = self._compare(compared, truth, subject, policy)
        if own and self.source == "subject" and own.function.codomain is own.function.audited:
            flaws.check_layouts(compared, own.function)
        if is_audited or policy.is_thorough or compared.verdict == "fail":  # At an edge, agreement is proof enough.
            self._verify(ledger, truth, context, compared, runs)
        else:
            ledger.merge(compared)
        return truth, runs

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
            check_differences(again, truth._replace(gradients=runs.gradients), self.policy, Context(runs, runs.absent))
            numeric, compared = numeric.without(differing), compared.without(differing, "subject")
            numeric.merge(again.without(others))
        ledger.merge(compared.without(refuted, "subject") if self.source != "subject" else compared)
        ledger.merge(numeric)

    def _compare(self, ledger: Ledger, truth: Truth, subject: SubjectFunction, policy: Policy) -> Runs | None:
        try:
            runs = _runs_of(subject, truth.upstreams)
        except WrongOutputs as error:
            ledger.add(Check("forward", "fail"), Finding("forward-mismatch", "error", error.message))
            return None
        flaws.check_conduct(ledger, runs, policy)
        check_subject(ledger, truth, runs, policy)
        return runs

    def _remark_on_the_graph(self, ledger: Ledger, truth: Truth, function: GraphFunction) -> None:
        assert self.recording
        ledger.note(*origins.blocked_inputs(truth, function, self.recording))
        if self.policy.precision is not FLOAT64:
            nonzero = [check.input for check in ledger.checks if check.input and check.detectable_error]
            warn_of_precision_loss(ledger, truth, self.policy.precision, function, nonzero)

    def _other_modes(self, ledger: Ledger, truth: Truth, subject: SubjectFunction) -> None:
        is_new_to_a_compiler = self.usual and (
            subject.odd_layouts or subject.domain.shapes != self.usual.function.domain.shapes
        )
        for mode in self.case.modes:
            # Compiling anew takes far longer than all the other edges.
            if mode == "eager" or (mode == "compiled" and is_new_to_a_compiler):
                continue
            other, policy = ledger.fresh(), self.policy
            if mode == "autocast" and self.problem.dtype != "float64":  # Which autocast leaves alone.
                precision = coarsest([policy.precision, PRECISIONS["bfloat16"]], self.problem.dtype)
                policy = Policy.of(self.case, precision, at_edge=bool(self.usual))
            try:
                self._compare(other, truth, subject.with_setting(mode=mode), policy)
                if mode == "vmap" and other.verdict == "pass":
                    self._outside_vmap(other, truth, subject, policy)
            except BackwardError as error:
                if self.usual:
                    raise
                flaws.fail_for_raising(other, error)
            except Unsupported as error:
                flaws.check_unsupported(other, truth, "subject", error.message)
            ledger.merge(other, mode)

    def _outside_vmap(self, ledger: Ledger, truth: Truth, subject: SubjectFunction, policy: Policy) -> None:
        """Here a rule for `vmap` is itself differentiated."""
        outside = ledger.fresh()
        self._compare(outside, truth, subject.with_setting(mode="vmap", order="outside"), policy)
        how = "differentiated from outside"
        outside.checks = tuple(check._replace(method=how) for check in outside.checks)
        ledger.merge(outside, reword=lambda each: each._replace(message=f"{how}, {each.message}"))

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


def _unused_weights(ledger: Ledger, truth: Truth, absent: Collection[str]) -> Iterator[Finding]:
    failed = {check.input for check in ledger.checks if check.verdict == "fail"}
    for name in absent:
        if truth.problem.inputs[name].is_weight and name not in failed:
            yield Finding("blocked", "warning", f"no gradient reaches {name}: the outputs do not depend on it", name)


def _runs_of(subject: SubjectFunction, upstreams: Upstreams) -> Runs:
    try:
        return Runs(subject, upstreams, watches_writes=subject.setting.dtype in (None, subject.problem.dtype))
    except (WrongOutputs, LossOutOfRange):
        raise
    except SubjectError as error:
        is_a_fault = subject.subject.has_forward or isinstance(error, WrongKindOfGradient)
        if not is_a_fault or subject.codomain is not subject.audited:
            raise
        subject.ask(subject.point, None)
        raise BackwardError(error.message, error.location, error.hint) from error


def precision_of(problem: Problem, recording: Recording | None, subject: SubjectFunction | None = None) -> Precision:
    """The coarsest arithmetic that the case touches, within the narrowest range."""
    names = {problem.dtype, *(each.dtype for each in problem.inputs.values())}
    if recording and recording.calls:
        names.update(
            real_dtype(str(call.arguments.get("dtype"))) for call in recording.calls.calls if call.function == "cast"
        )
    if subject and subject.subject.has_forward:
        with suppress(WrongOutputs):  # The comparison reports that.
            names.update(subject.forward().dtypes)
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
