"""Do the output and the gradients equal the values that the case expects?"""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from gaudit.checks.comparison import Comparison, rounding_bound, stated_bound
from gaudit.checks.differentiable.graph import GraphFunction
from gaudit.checks.differentiable.runs import Runs
from gaudit.checks.explain import failures
from gaudit.checks.explain.diagnosis import diagnose, digits_in_common
from gaudit.checks.explain.hypotheses import EXPECTED
from gaudit.checks.ledger import Ledger
from gaudit.checks.policy import Policy, Rule
from gaudit.checks.truth.truth import Truth
from gaudit.problems.stated import by_output, place_of, stated_values
from gaudit.records.case import Stated, TensorSpec
from gaudit.records.dtypes import Array, round_to
from gaudit.records.errors import GauditError, Location, did_you_mean
from gaudit.records.findings import Finding
from gaudit.records.pairs import as_pairs, held_shape, natural
from gaudit.records.results import Check

_FEW_DIGITS = "if the expected values come from a narrower type, set 'dtype' to that, or state a 'tolerance'"


def check_expectations(
    ledger: Ledger, truth: Truth, policy: Policy, outputs: Mapping[str, Array], runs: Runs | None
) -> None:
    """Expected values were written for the spec's own subject, or else for the graph."""
    case, function, checker = truth.problem.case, truth.function, _Checker(ledger, truth, policy)
    own = runs if case.subject and not case.subject.from_option else None
    if case.expect.output:
        has_outputs = own and own.function.subject.has_forward
        checker.outputs({**outputs, **(function.codomain.natural(own.value) if own and has_outputs else {})})
    if case.expect.grad:
        gradients = truth.stated_gradients
        if own:  # Where the subject states none, the expected value must still be the true one.
            is_stated = function.domain.unpack(own.computed)
            gradients |= {
                name: each for name, each in function.domain.unpack(own.gradients[0]).items() if is_stated[name].all()
            }
        checker.gradients({name: natural(each, function.domain.shapes[name]) for name, each in gradients.items()})


class _Checker(NamedTuple):
    ledger: Ledger
    truth: Truth
    policy: Policy

    def outputs(self, outputs: Mapping[str, Array]) -> None:
        case, codomain = self.truth.problem.case, self.truth.function.codomain
        key_place = case.places.get("expect.output")
        for name, stated in by_output(case.expect.output, list(outputs), list(codomain.shapes), key_place).items():
            actual, label = outputs[name], "the output" if len(outputs) == 1 else f"the output {name}"
            check = Check("expect", "fail", output=name, components=as_pairs(actual).size)
            expected = self._values_of(stated, "expect.output", actual, outputs)
            if np.iscomplexobj(expected) and not np.iscomplexobj(actual):
                message = f"{label} is real, and a complex one is expected"
                self.ledger.add(check, Finding("forward-mismatch", "error", message, location=place_of(stated)))
                continue
            if not _same_shape(actual, expected):
                message = f"{label} has shape {list(actual.shape)}, and {list(expected.shape)} is expected"
                self.ledger.add(check, Finding("forward-mismatch", "error", message, location=place_of(stated)))
                continue
            check, comparison = self._compare(check, actual, expected, stated, codomain.slices.get(name))
            message, hint = f"{label} differs from the expected one", None
            if digits := digits_in_common(comparison):
                message, hint = f"{label} agrees with the expected one to about {digits} digits", _FEW_DIGITS
            check, *findings = failures.unless_equal(check, comparison, held_shape(actual), message, hint)
            self.ledger.add(check, *(each._replace(location=place_of(stated)) for each in findings))

    def gradients(self, gradients: Mapping[str, Array]) -> None:
        problem, ledger = self.truth.problem, self.ledger
        for name, stated in problem.case.expect.grad.items():
            place = problem.case.places.get(f"expect.grad.{name}") or (place_of(stated) if stated else None)
            if name not in problem.inputs:
                message = f"expect.grad names '{name}', which is not an input"
                raise GauditError(message, place, did_you_mean(name, problem.inputs))
            if name in gradients:
                self._gradient(name, gradients[name], stated, place)
            elif stated is None:
                ledger.add(Check("expect", "pass", name))
            elif not (problem.inputs[name].grad and problem.inputs[name].is_float):
                message = f"a gradient of {name} is expected, but {name} is a constant"
                ledger.add(Check("expect", "fail", name), Finding("missing", "error", message, name, location=place))
            else:
                message = f"a gradient of {name} is expected, but 'wrt' leaves it out"
                ledger.note(Finding("unchecked", "note", message, name))

    def _gradient(self, name: str, actual: Array, stated: Stated | None, place: Location | None) -> None:
        truth = self.truth
        expected = self._values_of(stated, f"expect.grad.{name}", actual, {}) if stated else np.zeros_like(actual)
        if np.iscomplexobj(expected) and not np.iscomplexobj(actual):
            raise GauditError(f"the expected gradient of {name} is complex, and {name} is real", place)
        if not _same_shape(actual, expected):
            shapes = f"{list(expected.shape)}, and {name} has {list(actual.shape)}"
            raise GauditError(f"the expected gradient of {name} has shape {shapes}", place)
        check = Check("expect", "pass", name, components=as_pairs(actual).size)
        check, comparison = self._compare(
            check, actual, expected, stated, truth.function.domain.slices[name] if stated else None
        )
        if not comparison.wrong.any():
            self.ledger.add(check)
            return
        if digits := digits_in_common(comparison):
            message = f"the gradient of {name} agrees with the expected one to about {digits} digits"
            findings = [Finding("mismatch", "error", message, name, hint=_FEW_DIGITS)]
        else:
            own_upstream = truth._replace(upstreams=truth.upstreams._replace(rows=truth.upstreams.rows[:1], ones=0))
            findings = diagnose(failures.evidence_of(own_upstream, name, comparison, failures.Context(versus=EXPECTED)))
        findings[0] = findings[0]._replace(worst=comparison.worst(held_shape(actual)))
        self.ledger.add(
            failures.failed(check, comparison, held_shape(actual)),
            *(each._replace(location=place) for each in findings),
        )

    def _values_of(self, stated: Stated, key: str, like: Array, outputs: Mapping[str, Array]) -> Array:
        truth, unpack = self.truth, self.truth.function.codomain.natural
        output, upstream = unpack(truth.function.value) or outputs, unpack(truth.upstreams.stated)
        return stated_values(truth.problem, stated, key, held_shape(like), output=output, upstream=upstream)

    def _compare(
        self, check: Check, actual: Array, expected: Array, stated: Stated | None, part: slice | None
    ) -> tuple[Check, Comparison]:
        """`part` is where the tensor lies among the outputs or gradients, if its rounding counts."""
        true, flat = as_pairs(expected).ravel().astype(float), as_pairs(actual).ravel()
        precision, _, rules, tolerance, *_ = self.policy
        if flat.dtype.kind != "f":
            return check, Comparison.of(flat, true, 0.0)
        if tolerance:
            dtype = self.truth.problem.dtype
            is_same_when_stored = round_to(flat, dtype) == round_to(true, dtype)
            return check, Comparison.of(np.where(is_same_when_stored, true, flat), true, stated_bound(true, tolerance))
        comparison, excused = Comparison.of(flat, true, rounding_bound(true, 0.0, precision)), {}
        decimals = stated.decimals if isinstance(stated, TensorSpec) else None
        for rule in (Rule.TYPED_DIGITS, Rule.GRAPH_ROUNDING):
            if not (before := int(comparison.wrong.sum())) or rule not in rules:
                continue
            if rule is Rule.TYPED_DIGITS and decimals is not None:
                comparison = comparison.widened(0.5 * 10.0 ** -decimals.ravel().repeat(1 + np.iscomplexobj(actual)))
            elif rule is Rule.GRAPH_ROUNDING and part:
                comparison = comparison.widened(rounding_bound(0.0, self._noise(bool(check.input))[part], precision))
            excused[rule.label] = before - int(comparison.wrong.sum())
        return check._replace(excused={label: count for label, count in excused.items() if count}), comparison

    def _noise(self, of_gradient: bool) -> Array:
        """Expected values were worked out from the inputs as typed, so the rounding of those counts too."""
        function = self.truth.function
        noise_in = (
            partial(function.noise_in, inputs_too=True) if isinstance(function, GraphFunction) else function.noise_in
        )
        return noise_in(self.policy.precision, self.truth.upstreams.stated if of_gradient else None)


def _same_shape(actual: Array, expected: Array) -> bool:
    return actual.shape == expected.shape or actual.size == expected.size <= 1
