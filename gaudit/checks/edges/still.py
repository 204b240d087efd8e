"""Gradients that claim a slope where the outputs stand still.

At the inputs where this is asked, the bounds of rounding are wider than any such gradient.
"""

import numpy as np

from gaudit.checks.comparison import Comparison, finite
from gaudit.checks.differentiable.graph import GraphFunction
from gaudit.checks.examination import Examination
from gaudit.checks.explain import failures
from gaudit.checks.ledger import Ledger
from gaudit.checks.policy import BLUNT, FAR_BEYOND, FARTHER, NEGLIGIBLE, SAFETY, STEEP
from gaudit.checks.truth.truth import Truth
from gaudit.records.dtypes import Array
from gaudit.records.findings import Finding
from gaudit.records.results import Check

_HINT = "usually two large terms that should cancel: subtract before you multiply, or use a series"


def check_steep_slopes(ledger: Ledger, truth: Truth, usual: Truth) -> None:
    """At tiny inputs, a slope that is far steeper than usual must move the outputs at some longer step."""
    function, upstream, gradient = truth.function, truth.upstreams.rows[-1], finite(truth.gradients[-1])
    for name, part in function.domain.slices.items():
        slopes = np.abs(gradient[part]) * (truth.judged & (function.point != 0))[part]
        if not slopes.max(initial=0.0) > STEEP * _largest(usual):
            continue
        at, slope = part.start + int(slopes.argmax()), slopes.max()
        longest = function.precision.roundoff ** (1 / 3) * usual.function.typical[name]
        steps = np.exp(np.arange(np.log(abs(function.point[at])), np.log(longest), np.log(FARTHER)))
        if not len(steps):
            continue
        points = np.tile(function.point, (len(steps), 1))
        points[:, at] += np.sign(function.point[at]) * steps
        moved = np.abs((function.values(points) - function.value) * upstream).sum(1)
        rounding = SAFETY * function.precision.roundoff * np.abs(function.value * upstream).sum()
        if (moved <= slope * steps / FAR_BEYOND + rounding).all() and slope * steps[-1] > FAR_BEYOND * rounding:
            is_tried = np.arange(part.start, part.stop) == at
            comparison = Comparison.of(gradient[part], np.zeros(1), slope / FAR_BEYOND, is_tried)
            message = f"the gradient of {name} reaches {slope:.3g} where the output does not move"
            _fail(ledger, truth, name, comparison, message)


def check_lone_values(ledger: Ledger, large: Examination, plain: Examination, usual: Truth) -> None:
    """Both have rows of one element, and the same outputs. A gradient that is zero must not grow with that element."""
    assert large.subject
    assert plain.subject
    rows, size = large.upstreams.rows, _largest(usual)
    if isinstance(large.function, GraphFunction):
        large.function.differentiate(rows[-1])
    true, actual, before = (each.gradients(rows) for each in (large.function, large.subject, plain.subject))
    for name, part in large.function.domain.slices.items():
        if np.abs(true[:, part]).max(initial=0.0) <= NEGLIGIBLE * size:
            bound = BLUNT * size + FARTHER * np.abs(before[:, part]).max(initial=0.0)
            comparison = Comparison.of(actual[:, part], np.zeros(1), bound, np.isfinite(actual[:, part]))
            if comparison.wrong.any():
                message = f"the gradient of {name} is not zero, although the output does not depend on {name} here"
                _fail(ledger, large, name, comparison, message)


def are_alike(first: Array, second: Array) -> bool:
    """Whether two outputs are finite, and the same but for rounding."""
    return bool(np.abs(first - second).max(initial=0.0) <= NEGLIGIBLE * np.abs(finite(second)).max(initial=1.0))


def _largest(truth: Truth) -> float:
    return float(max((finite(each)[-1] for each in truth.tensors.largest.values()), default=0.0)) or 1.0


def _fail(ledger: Ledger, at: Truth | Examination, name: str, comparison: Comparison, message: str) -> None:
    shape = at.function.domain.shapes[name]
    check = failures.failed(Check("subject", "fail", name, components=comparison.actual.shape[1]), comparison, shape)
    ledger.add(check, Finding("spurious", "error", message, name, hint=_HINT, worst=comparison.worst(shape)))
