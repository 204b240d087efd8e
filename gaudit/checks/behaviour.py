"""How a subject behaves, apart from its values: writes, repeatability, threads, layout and dtype."""

from collections.abc import Mapping, Sequence

import numpy as np

from gaudit.build.space import Space
from gaudit.checks.comparison import Comparison
from gaudit.checks.ledger import Ledger
from gaudit.checks.upstreams import Upstreams
from gaudit.checks.views.subject_function import Answer, SubjectFunction
from gaudit.records.dtypes import Array
from gaudit.records.errors import SubjectError, Unsupported
from gaudit.records.findings import Finding
from gaudit.records.results import Check


class Runs:
    """A subject's answers for each upstream, and the further experiments that they call for."""

    def __init__(self, function: SubjectFunction, upstreams: Upstreams) -> None:
        self.function, self.upstreams = function, upstreams
        self.answers = [function.ask(function.point, upstream) for upstream in upstreams.rows]
        self.again = function.ask(function.point, upstreams.rows[-1])
        self.value = self.answers[0].value
        self.gradients = np.array([answer.gradient for answer in self.answers])
        self.computed = np.array([answer.computed for answer in self.answers])
        self.absent = self.answers[-1].absent
        self.misshapen = {name: shape for answer in self.answers for name, shape in answer.misshapen.items()}
        self.stated = [
            name
            for name, part in function.domain.slices.items()
            if self.computed[:, part].any() or part.start == part.stop
        ]
        self._reruns: dict[str, Array | None] = {}

    def check_conduct(self, ledger: Ledger) -> None:
        findings = []
        for name, shape in self.misshapen.items():
            own = self.function.domain.shapes[name]
            message = f"the gradient of {name} has shape {list(shape)}, and {name} has {list(own)}"
            hint = "a gradient must be summed over the axes along which its input was broadcast"
            findings.append(Finding("wrong-shape", "error", message, name, hint=hint))
        for name in dict.fromkeys(name for answer in self.answers for name in answer.mutated):
            is_input = name in self.function.problem.inputs
            hint = "its caller may read that again; if the write is intended, add 'allow: [mutates-input]'"
            message = f"the subject writes to {'its input ' + name if is_input else 'the upstream'}"
            findings.append(Finding("mutates-input", "error", message, name if is_input else None, hint=hint))
        ledger.add(Check("behaviour", "fail" if findings else "pass"), *findings)

    def check_repeatable(self, ledger: Ledger, bound: Array) -> None:
        """Two equal calls that differ by more than rounding can explain (`bound`) fail. By less, they get a warning."""
        twice = Comparison.of(self.again.gradient, self.gradients[-1], 2 * bound, self.computed[-1])
        for name, part in self.function.domain.slices.items():
            if not (own := twice.part(part)).error.any():
                continue
            message = f"the gradient of {name} differs between two equal calls"
            if own.wrong.any():
                hint = "usually memory that is read before it is written, state kept between calls, or a race"
                finding = Finding(
                    "nondeterministic",
                    "error",
                    message,
                    name,
                    hint=hint,
                    worst=own.worst(self.function.domain.shapes[name]),
                )
                ledger.add(Check("behaviour", "fail", name), finding)
            elif self.function.problem.case.threads:
                ledger.add(
                    Check("threads", "fail", name),
                    Finding("nondeterministic", "error", f"{message}, by rounding", name),
                )
            else:
                ledger.note(Finding("nondeterministic", "warning", f"{message}, but only by rounding", name))

    def check_threads(self, ledger: Ledger) -> None:
        function = self.function
        answers: dict[int, Answer] = {
            count: function.with_setting(threads=count).ask(function.point, self.upstreams.rows[-1])
            for count in function.problem.case.threads
        }
        results = {count: (answer.value, answer.gradient) for count, answer in answers.items()}
        settle_threads(ledger, results, function.codomain, function.domain)

    def causes(self, name: str, comparison: Comparison) -> Sequence[Finding]:
        """Run a wrong gradient again under kinder conditions, to see what makes it right."""
        function, part = self.function, self.function.domain.slices[name]
        if Comparison.of(self.again.gradient[part], self.gradients[-1, part], 2 * comparison.bound[-1]).wrong.any():
            return [
                Finding("nondeterministic", "error", f"the gradient of {name} differs between two equal calls", name)
            ]

        def is_right_with(key: str, value: str) -> bool:
            if key not in self._reruns:
                try:
                    self._reruns[key] = function.with_setting(**{key: value}).gradients(self.upstreams.rows)
                except (SubjectError, Unsupported):
                    self._reruns[key] = None
            gradients = self._reruns[key]
            return gradients is not None and not comparison._replace(actual=gradients[:, part]).wrong.any()

        layouts = {other: each.layout for other, each in function.problem.inputs.items()}
        layouts["the upstream"] = function.setting.upstream_layout
        unusual = [f"{other} is {layout}" for other, layout in layouts.items() if layout != "contiguous"]
        if unusual and is_right_with("layout", "contiguous"):
            message = f"the gradient of {name} is right for contiguous tensors, but not when {' and '.join(unusual)}"
            hint = "usually a kernel that reads memory in order and ignores strides: use them, or copy first"
            return [Finding("layout-dependent", "error", message, name, hint=hint)]
        dtype = function.setting.dtype or function.problem.dtype
        if dtype != "float64" and is_right_with("dtype", "float64"):
            message = f"the gradient of {name} is right in float64, but not in {dtype}, even allowing for its rounding"
            hint = "usually a sum kept in the narrow dtype, an intermediate that overflows, or a formula that cancels"
            return [Finding("precision-loss", "error", message, name, hint=hint)]
        return []


def settle_threads(ledger: Ledger, results: Mapping[int, tuple[Array, Array]], codomain: Space, domain: Space) -> None:
    """`results` holds the value and the gradient at each thread count. Every bit must agree."""
    (first, expected), *others = results.items()
    findings = {}
    for count, found in others:
        for space, noun, old, new in zip((codomain, domain), ("output", "gradient of"), expected, found, strict=True):
            for name, part in space.slices.items():
                differs = (old[part].view(np.int64) != new[part].view(np.int64)) & ~(
                    np.isnan(old[part]) & np.isnan(new[part])
                )
                if differs.any() and (noun, name) not in findings:
                    label = "output" if name == noun else f"{noun} {name}"
                    share = f"{differs.sum():,} of {differs.size:,} components"
                    message = f"the {label} differs between {first} and {count} threads, at {share}"
                    hint = "split the work by output, not by input, so that each sum keeps its order"
                    worst = Comparison.of(new[part], old[part], 0.0).worst(space.shapes[name])
                    findings[noun, name] = Finding(
                        "nondeterministic", "error", message, name if space is domain else None, hint=hint, worst=worst
                    )
    method = f"{', '.join(map(str, results))} threads"
    ledger.add(Check("threads", "fail" if findings else "pass", method=method), *findings.values())
