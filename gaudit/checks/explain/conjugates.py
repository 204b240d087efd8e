"""Is a wrong complex gradient the right one but for a conjugate?"""

import numpy as np

from gaudit.checks.explain.hypotheses import TRUE, Evidence
from gaudit.checks.policy import ELEMENTS_FOR_EVIDENCE, QUICK_STEP
from gaudit.records.pairs import is_complex

LACKS = "lacks a conjugate"
HINT = (
    "the gradient of a complex product is the upstream times the conjugate of the other factor, and a transpose is a "
    "conjugate one; in JAX's own convention neither is, and gaudit converts that"
)
_DIRECTIONS = 4
_CLOSE = 2e-2  # Of the size of a directional derivative's terms.


def lost_conjugate(evidence: Evidence) -> str | None:
    """Say which conjugate it lacks, if that explains all of the error."""
    function, comparison, (rows, *_) = evidence.function, evidence.comparison, evidence.upstreams
    signs = np.tile([1, -1], comparison.actual.shape[1] // 2) if is_complex(evidence.shape) else np.ones(1)
    if is_complex(evidence.shape) and not comparison._replace(actual=comparison.actual * signs).wrong.any():
        return f"{LACKS}: it is the complex conjugate of {TRUE}"
    has_complex_output = any(map(is_complex, function.codomain.shapes.values()))
    if not (has_complex_output and function.affords(2 * _DIRECTIONS, ELEMENTS_FOR_EVIDENCE)):
        return None
    # Differences serve for a black box too, whose true gradient under another upstream nothing else can give.
    part, steps = function.domain.slices[evidence.name], np.zeros((_DIRECTIONS, function.domain.size))
    size = max(QUICK_STEP / 16, function.precision.roundoff ** (1 / 3)) * function.scale[part]
    steps[:, part] = size * np.random.default_rng(0).uniform(-1, 1, (_DIRECTIONS, len(size)))
    steps = function.domain.project(steps)
    changes = (function.values(function.point + steps) - function.values(function.point - steps)) / 2

    def fits(*, conjugated: bool, under_conjugate: bool) -> bool:
        terms = (comparison.actual * signs**conjugated)[:, None] * steps[:, part]
        true = (function.codomain.conjugate(rows) if under_conjugate else rows) @ changes.T
        return bool((np.abs(terms.sum(-1) - true) <= _CLOSE * np.linalg.norm(terms, axis=-1).max()).all())

    if fits(conjugated=False, under_conjugate=False):
        return None
    if fits(conjugated=True, under_conjugate=True):
        return f"{LACKS}: it has the upstream times the derivative, where the derivative's conjugate is due"
    if fits(conjugated=False, under_conjugate=True):
        return f"{LACKS}, or has one too many: it is right for the conjugate of the upstream"
    return None
