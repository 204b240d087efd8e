"""Naming what is wrong with a gradient. Each code is a hypothesis that the evidence must bear out."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from gaudit.checks.comparison import Comparison, length
from gaudit.checks.finite_differences.differences import QUICK_STEP
from gaudit.checks.naming.whereabouts import describe_place
from gaudit.checks.upstreams import Upstreams
from gaudit.checks.views.differentiable import Differentiable
from gaudit.checks.views.graph_function import GraphFunction
from gaudit.engine.graph import Primitive
from gaudit.engine.replay import Replay
from gaudit.records.dtypes import Array, Shape
from gaudit.records.findings import Finding

TRUE, EXPECTED = "the true one", "the expected one"
USUAL_CAUSES = {
    "non-finite": "usually a division by a value that can be 0, or 0 * inf from a branch that is masked too late",
    "bad-subgradient": "at a tie the tied elements must share one gradient, and at a kink the slope must lie "
    "between those of the two sides",
    "sign-flipped": "usually a lost minus sign, or two operands' gradients swapped",
    "scaled": "usually a wrong constant, a mean taken for a sum, or one of several equal terms left out",
    "permuted": "usually a transpose, flip or shift that the backward pass repeats instead of undoing",
    "not-accumulated": "usually '=' where '+=' is needed: an assignment to repeated indices, or a racing write",
    "ignores-upstream": "usually the incoming gradient is not multiplied in, or is read in the wrong order; a test of "
    "sum(output) cannot see this",
    "missing": "usually a detached value, a forgotten input, or a mask or loop that leaves these components out",
    "spurious": "usually a mask that the forward pass applies and the backward pass does not",
    "mismatch": "compare the worst components with the derivative worked out by hand; a fault in one region "
    "usually lies in a boundary, tail or block case",
}
_COLUMNS_TRIED = 8


class Evidence(NamedTuple):
    """All that is known about one input's wrong gradient."""

    name: str
    comparison: Comparison  # Of this input's components.
    function: Differentiable  # The true one.
    upstreams: Upstreams
    inputs: Mapping[str, Array]
    at_kink: Array | None = None
    is_absent: bool = False
    versus: str = TRUE  # What the gradient was compared with.

    @property
    def shape(self) -> Shape:
        return self.function.domain.shapes[self.name]


def diagnose(evidence: Evidence, causes: Sequence[Finding] = ()) -> list[Finding]:
    """Return every finding that is true of the gradient, after the `causes` that other tests have found."""
    name, comparison = evidence.name, evidence.comparison
    wrong = np.reshape(comparison.wrong.any(0), evidence.shape)
    matters = (comparison.judged & ((comparison.reference != 0) | (comparison.actual != 0))).any(0) | wrong.ravel()
    place = describe_place(name, wrong, matters.reshape(evidence.shape), evidence.inputs)
    if not comparison.judged.any(0).all() and comparison.judged.any(0).sum() < comparison.judged.shape[1] / 2:
        place = f"at {wrong.sum():,} of the {comparison.judged.any(0).sum():,} components that were examined"
    # Beside a proven cause these two are coincidences: of equal inputs, and of ones looking alike in any layout.
    statements = [each for each in _statements(evidence) if not (causes and each[0] in ("scaled", "ignores-upstream"))]
    statements = statements or ([] if causes else [("mismatch", "differs from the true one")])

    findings = list(causes)
    for code, statement in statements:
        is_everywhere = code in ("scaled", "sign-flipped", "permuted", "ignores-upstream") or evidence.is_absent
        statement = statement.replace(TRUE, evidence.versus)
        message = f"the gradient of {name} {statement}" + ("" if is_everywhere or not place else f", {place}")
        findings.append(
            Finding(code, "error", message, name, hint=USUAL_CAUSES[code] if evidence.versus == TRUE else None)
        )
    first, row = findings[0], comparison.worst_row()
    if row > evidence.upstreams.ones and first.code != "ignores-upstream":
        first = first._replace(message=f"{first.message}, under a random upstream")
    return [first._replace(worst=comparison.worst(evidence.shape)), *findings[1:]]


def _statements(evidence: Evidence) -> Iterator[tuple[str, str]]:
    """Yield (code, what is so), the most telling first."""
    comparison = evidence.comparison
    actual, reference, bound, _ = comparison
    wrong = comparison.wrong
    if (is_broken := wrong & ~np.isfinite(actual)).any():
        kind = "NaN" if np.isnan(actual[is_broken]).any() else "infinite"
        yield "non-finite", f"is {kind} where the output is finite"
        return
    if evidence.at_kink is not None and not (wrong & ~evidence.at_kink).any():
        yield "bad-subgradient", "is none of the valid choices at a kink or tie"
        return
    if factor := _constant_factor(comparison):
        yield ("sign-flipped", "is the negative of the true one") if factor == -1 else ("scaled", _times(factor))
    elif rearrangement := _rearrangement(comparison, evidence.shape):
        yield "permuted", f"holds the right values {rearrangement}"
    else:
        is_missing, is_spurious = (
            wrong & (actual == 0),
            wrong & (np.abs(reference) <= np.minimum(bound, 1e-6 * np.abs(actual))),
        )
        kept = None if evidence.versus == EXPECTED else _the_one_contribution(evidence)
        if kept == "own":
            yield "mismatch", "has only what each element sends to its own output, not to the others"
        elif kept:
            yield "not-accumulated", "keeps one contribution where several must be added"
        elif not (wrong & ~is_missing & ~is_spurious).any():
            if is_missing.any():
                yield "missing", "is absent" if evidence.is_absent else "is zero where the true one is not"
            if is_spurious.any():
                yield "spurious", "is not zero where the true one is"
    ones = evidence.upstreams.ones
    is_telling = (comparison.judged[ones] & (np.abs(reference[ones]) > bound[ones]) & wrong.any(0)).any()
    if len(wrong) > 1 and is_telling and not wrong[ones].any() and wrong[evidence.upstreams.random].any(1).all():
        is_unmoved = (actual[-1] == actual[ones]).all()
        effect = "it is the same for any other" if is_unmoved else "it sends any other astray"
        yield "ignores-upstream", f"is right only when the upstream is all ones: {effect}"


def _constant_factor(comparison: Comparison) -> float | None:
    actual, reference, bound = (array[comparison.judged] for array in comparison[:3])
    is_clear = np.abs(reference) > 2 * bound
    if not is_clear.any():
        return None
    weights = np.square(
        np.abs(reference[is_clear]) / np.maximum(bound[is_clear], 2.0**-53 * np.abs(reference[is_clear]))
    )
    factor = float(np.average(actual[is_clear] / reference[is_clear], weights=weights))
    if not np.isfinite(factor) or not actual[is_clear].any():
        return None
    # A lone component is always some multiple of its true value, so there only a simple factor means anything.
    is_lone = (comparison.judged & (np.abs(comparison.reference) > 2 * comparison.bound)).any(0).sum() == 1
    simple = [-1.0, float(np.rint(factor)), 1 / (np.rint(1 / factor) or 1)] if factor else []
    for candidate in [*simple, *([] if is_lone else [factor])]:
        residual = actual - candidate * reference
        is_within = (np.abs(residual) <= max(1.0, abs(candidate)) * bound).all()
        best = length(actual - factor * reference)
        if (
            candidate
            and is_within
            and length(residual) <= min(length(actual - reference) / 4, 4 * best + length(bound) / 64)
        ):
            return candidate
    return None


def _times(factor: float) -> str:
    digits = max(4, 2 - int(np.floor(np.log10(abs(factor - 1)))))
    return f"is {factor:.{digits}g} times the true one"


def _rearrangement(comparison: Comparison, shape: Shape) -> str | None:
    if not comparison.judged.all() or comparison.wrong.any(0).sum() < 2:
        return None
    for words, order in _common_orders(shape):
        if not comparison._replace(
            reference=comparison.reference[:, order], bound=comparison.bound[:, order]
        ).wrong.any():
            return words
    # Any other order: it must be the same one for every upstream, or many values would match by chance.
    (misplaced,) = np.nonzero(comparison.wrong.any(0))
    part = comparison.part(misplaced)
    for key in range(len(part.actual)):
        actual, reference = (
            part.actual[:, part.actual[-1 - key].argsort()],
            part.part(part.reference[-1 - key].argsort()),
        )
        if not reference._replace(actual=actual).wrong.any():
            return "in the wrong places"
    is_sharp = length(part.bound) < 1e-4 * length(part.reference)
    in_order = Comparison.of(np.sort(part.actual), np.sort(part.reference), part.bound.max(1, keepdims=True))
    return "in the wrong places" if is_sharp and not in_order.wrong.any() else None


def _common_orders(shape: Shape) -> Iterator[tuple[str, Array]]:
    positions = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    if len(shape) >= 2:
        yield "transposed", positions.swapaxes(-1, -2).ravel()
    for axis in range(len(shape)):
        yield f"flipped along axis {axis}", np.flip(positions, axis).ravel()
        for shift in (1, -1, 2, -2):
            yield f"shifted by {shift} along axis {axis}", np.roll(positions, shift, axis).ravel()


def _the_one_contribution(evidence: Evidence) -> Literal["own", "other"] | None:
    """Whether wrong components each equal what just one of the several outputs that read them sends back.

    If that is always the output at their own position, the Jacobian was taken for diagonal, and no sum is at fault.
    """
    function, comparison = evidence.function, evidence.comparison
    (wrong,) = np.nonzero(comparison.wrong.any(0))
    if not function.affords(2 * _COLUMNS_TRIED, 1e8):
        return None
    is_own = list(function.codomain.shapes.values()) == [evidence.shape]
    for local in wrong[np.unique(np.linspace(0, len(wrong) - 1, _COLUMNS_TRIED).astype(int))]:
        component = function.domain.slices[evidence.name].start + local
        step = np.zeros(function.domain.size)
        step[component] = max(QUICK_STEP / 16, function.precision.roundoff ** (1 / 3)) * function.scale[component]
        ahead, behind = function.values(function.point + np.array([step, -step]))
        column = (ahead - behind) / (2 * step[component])
        (readers,) = np.nonzero(np.abs(column) > 1e-9 * np.abs(column).max(initial=0.0))
        contributions, actual = (evidence.upstreams.rows * column)[:, readers], comparison.actual[:, local, None]
        close = np.minimum(comparison.bound[:, local, None], np.abs(actual) / 16) + 1e-6 * np.abs(contributions)
        kept = readers[(np.abs(contributions - actual) <= close).all(0)]
        if len(readers) < 2 or not len(kept):
            return "other" if isinstance(function, GraphFunction) and _matches_overwriting(evidence, function) else None
        is_own &= local in kept
    return "own" if is_own and 2 * len(wrong) > comparison.actual.shape[1] else "other"


def _matches_overwriting(evidence: Evidence, function: GraphFunction) -> bool:
    """Whether the graph gives this gradient when its scatters keep the last, or the first, row for each id."""
    changes = dict(zip(function.upstreams, function.codomain.unpack(evidence.upstreams.rows).values(), strict=True))
    replay = Replay(function.graph, changes, function.gradient_nodes)

    def overwriting(order: slice, index: int, primitive: Primitive, args: list[Array]) -> Array:
        result = primitive.kernel(*args, **function.graph.nodes[index].params)
        if primitive.name == "add_rows":
            rows, ids = args
            result[:, ids[0, order]] = rows[:, order]
        return result

    if not any(primitive.name == "add_rows" for _, primitive, _ in replay.steps):
        return False
    for order in (slice(None), slice(None, None, -1)):
        gradients = function.pack_gradients(replay(changes, partial(overwriting, order)), len(evidence.upstreams.rows))
        if not evidence.comparison._replace(reference=gradients[:, function.domain.slices[evidence.name]]).wrong.any():
            return True
    return False
