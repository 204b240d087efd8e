"""A case that has passed at its own inputs, ready to be audited again at an edge."""

import re

import numpy as np

from gaudit.checks.differentiable.graph import GraphFunction
from gaudit.checks.edges.edge import Attempt, Edge, Outcome, listed
from gaudit.checks.edges.ill_posed import IllPosed, overflow_has_spread, refuse_if_ill_posed, rounding_chooses
from gaudit.checks.edges.still import check_lone_values, check_steep_slopes
from gaudit.checks.examination import Examination
from gaudit.checks.kinks.jumps import poles
from gaudit.checks.ledger import Ledger
from gaudit.checks.policy import POLES_TRIED, Rule
from gaudit.checks.preparation import Implementations
from gaudit.checks.progress import trying
from gaudit.checks.truth.truth import Truth
from gaudit.checks.verdicts import flaws
from gaudit.checks.verdicts.calls import BackwardError
from gaudit.engine.graph import Origin
from gaudit.problems.problem import Input, Problem, named_by
from gaudit.problems.recording import record
from gaudit.records.case import Edges
from gaudit.records.errors import LimitExceeded, Refusal, SubjectError, Unsupported
from gaudit.records.findings import Finding
from gaudit.records.results import Check, CheckVerdict

# With a repeated index it is not defined which write wins, and frameworks differ.
_OVERWRITING = ("scatter", "setitem", "index_copy")
_OUT_OF_MEMORY = re.compile(r"MemoryError|[Oo]ut of memory|can't allocate memory|RESOURCE_EXHAUSTED")
_STEPS_OF_A_FUNCTION = 16  # Code that makes a large tensor inside makes about so many.
_OUTCOMES: dict[str, Outcome] = {"pass": "passed", "fail": "failed", "inconclusive": "had no verdict"}


class Site:
    """`data` are the inputs that an edge may change, and `floats` those of them whose values it may invent.

    Here and in an edge, a complex input is in its natural form, so that its axes are the user's.
    """

    def __init__(self, usual: Examination, truth: Truth) -> None:
        self.usual, self.truth, self.problem, self.case = usual, truth, usual.problem, usual.case
        self.graph = usual.function if isinstance(usual.function, GraphFunction) else None
        self.subject = usual.implementations.subject
        self.has_code = bool(self.subject and self.subject.has_forward)
        kept = named_by(self.case, (self.case.edges or Edges()).keep, list(self.problem.inputs), "edges")
        self.data = {
            name: each.in_natural_form()
            for name, each in self.problem.inputs.items()
            if each.values.size and not each.is_weight and name not in kept
        }
        # With no graph, a constant may be a mask or a setting, and so stays.
        self.floats = {name: each for name, each in self.data.items() if each.is_float and (each.grad or self.graph)}
        calls = usual.recording and usual.recording.calls
        self.overwrites = bool(calls and any(call.function in _OVERWRITING for call in calls.calls))
        self.branches_taken = set[tuple[Origin, str]]()  # By edges, and not by the case itself.
        self.remarks: list[Finding] = []
        self._attempts: dict[tuple[object, ...], Attempt] = {}

    def tidied(self, edge: Edge) -> Edge:
        """The edge without the changes that change nothing, and with the names of the others in its words."""
        changes = {name: each for name, each in edge.changes.items() if _differs(each, self.data[name])}
        return edge._replace(changes=changes, words=edge.words.replace("{}", listed(list(changes))))

    def problem_at(self, edge: Edge) -> Problem:
        return self.problem.changed({name: each.in_pairs() for name, each in edge.changes.items()}, **edge.keys)

    def examination_at(self, edge: Edge, *, as_black_box: bool = False) -> Examination:
        problem = self.problem_at(edge._replace(keys={**edge.keys, **self._fewer_modes(edge)}))
        recording = record(problem) if self.graph else None
        if recording and Rule.ILL_POSED in self.usual.policy.rules:
            refuse_if_ill_posed(recording.graph, self.usual.policy.precision)
        code = Implementations(self.subject) if as_black_box else self.usual.implementations
        examination = Examination(problem, recording, code, self.truth, edge.upstream_layout)
        examination.function.cost = max(examination.function.cost, _STEPS_OF_A_FUNCTION * edge.footprint)
        return examination

    def _fewer_modes(self, edge: Edge) -> dict[str, object]:
        """The keys that leave out what an edge is not run under. Other modes would fill the memory between far rows."""
        case = self.case
        if "far-strided" in edge.layouts:
            return {"modes": (), "order": 1} if {*case.modes} - {"eager"} or case.order > 1 else {}
        if "compiled" in case.modes and not edge.is_compiled:
            return {"modes": tuple(mode for mode in case.modes if mode != "compiled")}
        return {}

    def attempt(self, edge: Edge) -> Attempt:
        """Audit the case at an edge, once."""
        if (key := edge.fingerprint) not in self._attempts:
            with trying(edge.words):
                self._attempts[key] = self._attempt(edge)
        return self._attempts[key]

    def _attempt(self, edge: Edge) -> Attempt:
        ledger = Ledger(self.case.allow)
        if edge.untried:
            return Attempt(edge.untried, ledger)
        try:
            self._audit_at(edge, ledger)
            is_own_reference = self.truth.source == "reference" and not self.case.reference
            if ledger.verdict == "inconclusive" and is_own_reference and not edge.setting:
                # Autograd may fail on the forward pass just where a backward pass had to be written by hand.
                self._audit_at(edge, ledger := ledger.fresh(), as_black_box=True)
        except LimitExceeded:
            return Attempt("too large", ledger.fresh())
        except (Refusal, Unsupported) as error:
            ledger = ledger.fresh()
            if _OUT_OF_MEMORY.search(error.message):
                return Attempt("too large", ledger)
            if isinstance(error, SubjectError):  # No wrong gradient, but worth knowing of.
                ledger.note(Finding("unchecked", "note", f"the subject refuses an edge: {error.message}"))
            if isinstance(error, IllPosed):
                ledger.add(Check("edges", "inconclusive", excused={Rule.ILL_POSED.label: self.problem.space.size}))
            return Attempt("refused", ledger)
        if self._fewer_modes(edge):
            verdict: CheckVerdict = "pass" if Rule.OTHER_MODES in self.usual.policy.rules else "inconclusive"
            ledger.add(Check("edges", verdict, excused={Rule.OTHER_MODES.label: self.problem.space.size}))
        return Attempt(_OUTCOMES[ledger.verdict], ledger)

    def _audit_at(self, edge: Edge, ledger: Ledger, *, as_black_box: bool = False) -> None:
        examination = self.usual if edge.setting else self.examination_at(edge, as_black_box=as_black_box)
        if edge.masks_upstream:
            random = examination.upstreams.rows[-1]
            random[: max(len(random) // 2, 1)] = 0
        if edge.is_confident and self.case.subject and self.case.subject.names_a_function:
            # That rule lets each step round, and a probability that is rounded before 1 is taken off is the fault here.
            policy = examination.policy
            examination.policy = policy._replace(rules=policy.rules - {Rule.GRAPH_ROUNDING})
        try:
            if edge.setting:
                examination.call_again(ledger, self.truth, **edge.setting)
            elif edge.lone:
                check_lone_values(ledger, examination, self.examination_at(edge.lone), self.truth)
            elif (truth := examination.run(ledger)) and edge.is_mask:
                flaws.check_masked(ledger, truth, examination.runs, may_be_hidden=len(edge.changes) > 1)
            elif truth and edge.is_tiny and self._may_be_another_choice(ledger, examination, truth):
                raise IllPosed("rounding decides a choice")
            elif truth and self._is_spoilt_by_overflow(ledger, truth):
                raise IllPosed("the true output overflows")
            elif truth and edge.is_tiny and truth.source == "subject" and ledger.verdict != "fail":
                check_steep_slopes(ledger, truth, self.truth)
        except BackwardError as error:
            if _OUT_OF_MEMORY.search(error.message):
                raise
            if edge.upstream_layout:
                code, fault = "layout-dependent", "a caller cannot choose the upstream's layout, and here"
            elif self._has_a_finite_gradient(examination):
                is_layout = any(each.layout != self.problem.inputs[name].layout for name, each in edge.changes.items())
                code = "layout-dependent" if is_layout else "backward-error"
                fault = "the forward pass works, but in the backward pass"
            else:
                raise
            finding = Finding(code, "error", f"{fault} {error.message}", location=error.location, hint=error.hint)
            ledger.add(Check("behaviour", "fail"), finding)

    def _is_spoilt_by_overflow(self, ledger: Ledger, truth: Truth) -> bool:
        policy = self.usual.policy
        return Rule.ILL_POSED in policy.rules and overflow_has_spread(truth, ledger.findings, policy.precision)

    def _may_be_another_choice(self, ledger: Ledger, examination: Examination, truth: Truth) -> bool:
        is_finite = (examination.runs or truth).tensors.is_finite
        is_suspect = ledger.verdict == "fail" and is_finite and Rule.ILL_POSED in self.usual.policy.rules
        return is_suspect and rounding_chooses(truth, self.truth)

    def _has_a_finite_gradient(self, examination: Examination) -> bool:
        function, usual = examination.function, self.truth.function
        if examination is self.usual:
            return True
        if not np.isfinite(function.value).all():
            return False
        if self.truth.source != "subject":
            return bool(np.isfinite(function.gradients(examination.upstreams.rows)).all())
        # A black box is tried for poles at one component for each value that the edge has brought in.
        (changed,) = np.nonzero(~np.isin(function.point, usual.point) & np.isfinite(function.point))
        tried = changed[np.unique(np.abs(function.point[changed]), return_index=True)[1][:POLES_TRIED]]
        return not poles(function, np.isin(np.arange(function.domain.size), tried)).any()


def _differs(new: Input, old: Input) -> bool:
    is_held_alike = (new.layout, new.same_as) == (old.layout, old.same_as)
    return not (is_held_alike and np.array_equal(new.values, old.values, equal_nan=new.is_float))
