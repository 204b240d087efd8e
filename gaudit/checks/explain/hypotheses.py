"""The evidence about a wrong gradient, and tests of whether it is scaled, rearranged or not added up."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np

from gaudit.checks.comparison import Comparison, length
from gaudit.checks.differentiable.base import Differentiable
from gaudit.checks.differentiable.graph import GraphFunction
from gaudit.checks.policy import ELEMENTS_FOR_EVIDENCE, QUICK_STEP
from gaudit.checks.upstreams import Upstreams
from gaudit.engine.graph import Primitive
from gaudit.engine.replay import Replay
from gaudit.records.dtypes import FLOAT64, Array, Shape
from gaudit.records.pairs import is_complex, natural_shape

TRUE, EXPECTED = "the true one", "the expected one"
_COLUMNS_TRIED = 8


class Evidence(NamedTuple):
    """All that is known about one input's wrong gradient."""

    name: str
    comparison: Comparison  # Of this input's components.
    function: Differentiable  # The true one.
    upstreams: Upstreams
    inputs: Mapping[str, Array]
    factor: float | None  # By which the true gradient was multiplied, if one fits.
    at_kink: Array | None = None
    is_absent: bool = False
    versus: str = TRUE  # What the gradient was compared with.
    is_diffuse: bool = False  # Whether the fault is spread over components that are each within their bound.

    @property
    def is_wrong_only_at_kinks(self) -> bool:
        wrong = self.comparison.wrong
        return bool(self.at_kink is not None and wrong.any() and not (wrong & ~self.at_kink).any())

    @property
    def shape(self) -> Shape:
        return self.function.domain.shapes[self.name]


def constant_factor(comparison: Comparison) -> float | None:
    """The number by which the true gradient was multiplied: a simple one, if that fits about as well as the best."""
    actual, reference, bound = (array[comparison.judged] for array in comparison[:3])
    is_clear = np.abs(reference) > 2 * bound
    if not actual[is_clear].any():
        return None
    sizes = np.abs(reference[is_clear])
    weights = np.square(sizes / np.maximum(bound[is_clear], FLOAT64.roundoff * sizes))
    fitted = float(np.average(actual[is_clear] / reference[is_clear], weights=weights))
    if not np.isfinite(fitted) or not fitted:
        return None
    # A lone component is always some multiple of its true value, so there only a simple factor means anything.
    is_lone = (comparison.judged & (np.abs(comparison.reference) > 2 * comparison.bound)).any(0).sum() == 1
    simple = [-1.0, float(np.rint(fitted)), 1 / (np.rint(1 / fitted) or 1)]
    most_left = min(length(actual - reference) / 4, 4 * length(actual - fitted * reference) + length(bound) / 64)
    for factor in (each for each in (simple if is_lone else [*simple, fitted]) if each not in (0, 1)):
        residual = actual - factor * reference
        is_multiple = length(residual) <= min(most_left, length(actual) / 8)  # Anything small is near a small multiple.
        if is_multiple and (np.abs(residual) <= max(1.0, abs(factor)) * bound).all():
            return factor
    return None


def rearrangement(comparison: Comparison, shape: Shape) -> str | None:
    """How the true values were moved, in words."""
    if not comparison.judged.all() or comparison.wrong.any(0).sum() < 2:
        return None
    if comparison.part(np.flatnonzero(comparison.wrong.any(0))).relative_error < 1 / 16:  # Close values sort alike.
        return None
    for words, order in _common_orders(shape):
        if not comparison.part(order)._replace(actual=comparison.actual).wrong.any():
            return words
    # Any other order: it must be the same one for every upstream, or many values would match by chance.
    part = comparison.part(np.flatnonzero(comparison.wrong.any(0)))
    for actual, reference in zip(part.actual[::-1], part.reference[::-1], strict=True):
        if not part.part(reference.argsort())._replace(actual=part.actual[:, actual.argsort()]).wrong.any():
            return "in the wrong places"
    is_sharp = length(part.bound) < 1e-4 * length(part.reference)
    in_order = Comparison.of(np.sort(part.actual), np.sort(part.reference), part.bound.max(1, keepdims=True))
    return "in the wrong places" if is_sharp and not in_order.wrong.any() else None


def has_the_symmetric_part(comparison: Comparison, shape: Shape) -> bool:
    """Whether the gradient of a real matrix is right along every step that keeps the matrix symmetric."""
    if is_complex(shape) or len(shape) < 2 or not 1 < shape[-1] == shape[-2] or not comparison.judged.all():
        return False
    mirrored = comparison.part(np.arange(np.prod(shape)).reshape(shape).mT.ravel())
    sums = (own + other for own, other in zip(comparison[:3], mirrored[:3], strict=True))
    return bool(comparison.wrong.any() and not Comparison.of(*sums).wrong.any())


def _common_orders(shape: Shape) -> Iterator[tuple[str, Array]]:
    positions = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    if (rank := len(natural_shape(shape))) >= 2:
        yield "transposed", positions.swapaxes(rank - 1, rank - 2).ravel()
    if is_complex(shape):
        yield "with the real and imaginary parts swapped", np.flip(positions, -1).ravel()
    for axis in range(rank):
        yield f"flipped along axis {axis}", np.flip(positions, axis).ravel()
        for shift in (1, -1, 2, -2):
            yield f"shifted by {shift} along axis {axis}", np.roll(positions, shift, axis).ravel()


def misreading(evidence: Evidence) -> str | None:
    """How the upstream would have to be changed for the true function to give this gradient, in words."""
    function, upstream, comparison = evidence.function, evidence.upstreams.rows[-1], evidence.comparison
    part, last = function.domain.slices[evidence.name], comparison.row(len(comparison.actual) - 1)
    if not function.affords(64, ELEMENTS_FOR_EVIDENCE):
        return None

    def explains(changed: Array) -> bool:
        other = last._replace(reference=function.gradients(changed[None])[:, part])
        return length(other.error) < length(last.error) / 64

    # Only a black box stands for its own truth. If another order leaves its gradient as it is, that proves nothing.
    is_black_box = explains(upstream)
    for name, values in function.codomain.unpack(upstream).items():
        for words, misread in chain(_misreadings(values), () if is_black_box else _other_orders(values)):
            changed = upstream.copy()
            function.codomain.unpack(changed)[name][...] = misread
            if explains(changed):
                return words
    return None


def _misreadings(upstream: Array) -> Iterator[tuple[str, Array | float]]:
    yield "for ones, at one of the outputs", 1.0
    yield "for its first element", upstream.flat[0] if upstream.size else 0.0
    yield "for its mean", upstream.mean()
    yield "without its signs", np.abs(upstream)
    yield "for its signs", np.sign(upstream)
    yield "twice over", np.square(upstream)
    for axis in range(upstream.ndim if upstream.size else 0):
        yield f"for its first slice along axis {axis}", upstream.take([0], axis)


def _other_orders(upstream: Array) -> Iterator[tuple[str, Array]]:
    yield "in column-major order", upstream.reshape(upstream.shape[::-1]).T
    for words, order in _common_orders(upstream.shape):
        yield words, upstream.ravel()[order].reshape(upstream.shape)


def the_one_contribution(evidence: Evidence) -> Literal["own", "other"] | None:
    """Whether wrong components each equal what just one of the several outputs that read them sends back.

    If that is always the output at their own position, the Jacobian was taken for diagonal, and no sum is at fault.
    """
    function, comparison = evidence.function, evidence.comparison
    (wrong,) = np.nonzero(comparison.wrong.any(0))
    if not len(wrong) or not function.affords(2 * _COLUMNS_TRIED, ELEMENTS_FOR_EVIDENCE):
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
    return "own" if is_own and 2 * len(wrong) > comparison.judged.any(0).sum() else "other"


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
