"""The edges at which no kernel could be right in the dtype."""

from collections.abc import Iterable

import numpy as np

from gaudit.checks.comparison import finite, length
from gaudit.checks.policy import ILL_CONDITIONED
from gaudit.checks.truth.truth import Truth
from gaudit.engine import Graph
from gaudit.engine.decompositions import exponential
from gaudit.engine.scan import cumprod
from gaudit.records.dtypes import Array, Precision
from gaudit.records.errors import Refusal
from gaudit.records.findings import Finding

_INVERTING = ("solve", "cholesky", "log_abs_det")


class IllPosed(Refusal):
    """gaudit itself refuses the edge."""


def refuse_if_ill_posed(graph: Graph, precision: Precision) -> None:
    if _is_ill_conditioned(graph, precision):
        raise IllPosed("a matrix is singular to within rounding")
    if _overflows_in_a_matrix(graph, precision):
        raise IllPosed("the exponential of a matrix overflows")
    if _overflows_on_the_way(graph, precision):
        raise IllPosed("a running product overflows before it returns to the dtype's range")


def rounding_chooses(tiny: Truth, usual: Truth) -> bool:
    """Whether tiny inputs vanish in values that are then compared, as in the largest of a softmax.

    A gradient that chooses among the inputs themselves, as that of `relu` does, keeps its direction however small they
    are. One that turns only because an epsilon takes over, as that of a norm does, is even or odd in each input.
    """
    function, upstream, roundoff = tiny.function, tiny.upstreams.rows[-1], tiny.function.precision.roundoff
    seen, lost = roundoff ** (1 / 3), roundoff ** (4 / 3)
    is_scaled, parts = function.point != usual.function.point, list(function.domain.slices.values())

    def directions(factor: float, negated: slice = slice(0)) -> list[Array]:
        point = factor * usual.function.point
        point[negated] *= -1
        (gradient,) = function.gradients_at(np.where(is_scaled, point, function.point)[None], upstream)
        return [gradient[part] / (length(gradient[part]) or 1.0) for part in parts]

    def differ(first: list[Array], second: list[Array]) -> bool:
        return any(min(length(a - b), length(a + b)) > seen**0.5 for a, b in zip(first, second, strict=True))

    try:
        small, scaled = directions(seen), [part for part in parts if is_scaled[part].any()]
        return differ(small, directions(lost)) and any(differ(small, directions(seen, part)) for part in scaled)
    except Refusal:  # The code takes no such inputs.
        return False


def overflow_has_spread(truth: Truth, findings: Iterable[Finding], precision: Precision) -> bool:
    """Whether the true output is too large for the dtype, and each fault is a value that is not finite.

    A kernel that works in blocks multiplies such an infinity by a mask's 0, and that step of training is lost anyway.
    """
    errors = [each for each in findings if each.severity == "error" and each.worst]
    is_spoilt = bool(errors) and not any(np.isfinite(each.worst[0].actual) for each in errors)
    return is_spoilt and bool((np.abs(finite(truth.function.value)) > precision.largest).any())


def _is_ill_conditioned(graph: Graph, precision: Precision) -> bool:
    """Whether a matrix that must be inverted is singular to within rounding, so that no answer would be wrong."""
    inverted = (
        graph.values[args[0]] for primitive, args, _, _ in graph.nodes if primitive and primitive.name in _INVERTING
    )
    limit = ILL_CONDITIONED / precision.roundoff
    return any(
        matrix.size and not (np.isfinite(matrix).all() and np.linalg.cond(matrix).max() < limit) for matrix in inverted
    )


def _overflows_in_a_matrix(graph: Graph, precision: Precision) -> bool:
    """Kernels square a matrix to get its exponential, so that one infinite element spoils all the others."""
    results = (graph.values[at] for at, node in enumerate(graph.nodes) if node.primitive is exponential)
    return any(not (np.abs(result) <= precision.largest).all() for result in results)


def _overflows_on_the_way(graph: Graph, precision: Precision) -> bool:
    """A running product that is kept in the dtype stays infinite, where the true one may become small again."""
    products = [at for at, node in enumerate(graph.nodes) if node.primitive is cumprod] + graph.complex_products
    beyond = (np.abs(graph.values[at]) > precision.largest for at in products)
    return any((each[..., :-1] & ~each[..., 1:]).any() for each in beyond)
