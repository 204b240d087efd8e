"""How a subject behaves, apart from its values: writes, repeatability, layout and dtype."""

from collections.abc import Sequence

import numpy as np

from gaudit.checks.comparison import Comparison
from gaudit.checks.ledger import Ledger
from gaudit.checks.upstreams import Upstreams
from gaudit.checks.views.subject_function import SubjectFunction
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
        by_input = function.domain.unpack(self.computed)
        self.stated = [name for name, computed in by_input.items() if computed.any() or not computed.size]
        self._reruns: dict[tuple[str, int], Array | None] = {}  # By the setting that is changed, and the upstream.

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
            finding = _unrepeatable(name)
            if own.wrong.any():
                hint = "usually memory that is read before it is written, state kept between calls, or a race"
                worst = own.worst(self.function.domain.shapes[name])
                ledger.add(Check("behaviour", "fail", name), finding._replace(hint=hint, worst=worst))
            elif self.function.problem.case.threads:
                ledger.add(Check("threads", "fail", name), finding._replace(message=f"{finding.message}, by rounding"))
            else:
                ledger.note(finding._replace(severity="warning", message=f"{finding.message}, but only by rounding"))

    def causes(self, name: str, comparison: Comparison) -> Sequence[Finding]:
        """Run a wrong gradient again under kinder conditions, to see what makes it right."""
        function, part = self.function, self.function.domain.slices[name]
        if Comparison.of(self.again.gradient[part], self.gradients[-1, part], 2 * comparison.bound[-1]).wrong.any():
            return [_unrepeatable(name)]

        def is_right_with(key: str, value: str) -> bool:
            for row, upstream in enumerate(self.upstreams.rows):
                if (key, row) not in self._reruns:
                    self._reruns[key, row] = _gradient_or_none(function.with_setting(**{key: value}), upstream)
                gradient, true = self._reruns[key, row], comparison.row(row)
                if gradient is None or true._replace(actual=gradient[None, part]).wrong.any():
                    return False
            return True

        if function.odd_layouts and is_right_with("layout", "contiguous"):
            what = f"the gradient of {name} is right for contiguous tensors, but not"
            return [layout_dependent(what, function, name)]
        dtype = function.setting.dtype or function.problem.dtype
        if dtype != "float64" and is_right_with("dtype", "float64"):
            message = f"the gradient of {name} is right in float64, but not in {dtype}, even allowing for its rounding"
            hint = "usually a sum kept in the narrow dtype, an intermediate that overflows, or a formula that cancels"
            return [Finding("precision-loss", "error", message, name, hint=hint)]
        return []


def _gradient_or_none(function: SubjectFunction, upstream: Array) -> Array | None:
    try:
        return function.ask(function.point, upstream).gradient
    except (SubjectError, Unsupported):
        return None


def layout_dependent(what: str, function: SubjectFunction, name: str | None = None) -> Finding:
    message = f"{what} when {' and '.join(function.odd_layouts)}"
    hint = "usually a kernel that reads memory in order and ignores strides: use them, or copy first"
    return Finding("layout-dependent", "error", message, name, hint=hint)


def _unrepeatable(name: str) -> Finding:
    return Finding("nondeterministic", "error", f"the gradient of {name} differs between two equal calls", name)
