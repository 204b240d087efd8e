"""The elements of the outputs that decompositions leave open, or leave without a derivative.

In a graph they are found by experiment, since it may well use an open result in a way that does not depend on the
choice. Of code, only factors that are themselves outputs are known.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from gaudit.checks.comparison import finite
from gaudit.checks.differentiable.base import Differentiable
from gaudit.checks.differentiable.code import SubjectFunction
from gaudit.checks.differentiable.graph import GraphFunction
from gaudit.checks.policy import FARTHER, GROSS, ILL_CONDITIONED, NEARBY, OFF_A_DEGENERACY
from gaudit.checks.upstreams import Upstreams
from gaudit.engine.decompositions import Open, eigenvalues, left_open, singular_values
from gaudit.engine.graph import Role
from gaudit.engine.replay import SMOOTH, Replay
from gaudit.engine.signs import TANGLED, differs, here_and_aside, sign_labels
from gaudit.records.dtypes import Array, Precision
from gaudit.subjects.wrappers.factors import factors_among

_WHY: dict[Open, str] = {
    "eigenvalues": "the matrix has equal eigenvalues, where neither their order nor their vectors have a derivative",
    "singular values": "the matrix has equal or zero singular values, where they and their vectors have no derivative",
    "rank": "the columns of the matrix are not independent, so its factors are not unique and have no derivative",
    "basis": "the spare vectors of a full decomposition may be any basis",
    "signs": "the output depends on the signs of a decomposition's vectors, which the subject may choose otherwise",
}
_FLIP = "an orthonormal vector changes its sign here, so it has no derivative"


class Ambiguity(NamedTuple):
    """One cause, and what it leaves open. The masks are of the outputs, but for `spoilt`."""

    node: int | None
    why: str
    values: Array  # Another implementation may rightly give other values.
    slopes: Array  # These have no derivative. They include the `values`.
    spoilt: Array | bool = False  # At a degenerate matrix, the components for which the chain rule divides 0 by 0.
    bends: Array | None = None  # There too, how far each output of a graph is from linear: a row for each trial.

    @property
    def is_degenerate(self) -> bool:
        return isinstance(self.spoilt, np.ndarray)

    @property
    def mixes_signs(self) -> bool:
        return self.why == _WHY["signs"]

    def upstreams_around(self, upstreams: Upstreams) -> Upstreams:
        """Change each upstream as little as gives it a gradient. Equal eigenvalues have a smooth sum, for one."""
        rows = upstreams.rows * ~self.values
        for row in rows if (kinks := self.slopes & ~self.values).any() else ():
            smooth = (weights for weights in (row[kinks], np.ones(kinks.sum())) if self._cancels(weights, kinks))
            row[kinks] = next(smooth, 0.0)
        return upstreams._replace(rows=rows)

    def _cancels(self, weights: Array, kinks: Array) -> bool:
        assert self.bends is not None
        near, far = np.abs(self.bends[..., kinks] @ weights)
        return not _is_bent(near, far, GROSS * np.abs(self.bends[1][:, kinks]) @ np.abs(weights)).any()


def ambiguities(function: GraphFunction, precision: Precision, of_kernel: Sequence[int]) -> list[Ambiguity]:
    """`of_kernel` are the nodes that a kernel computes with signs of its own, which are turned where they can be."""
    graph, found = function.graph, []
    for node in left_open(graph, "basis", "eigenvalues", "singular values", "rank"):
        what = graph.nodes[node].params["what"]
        if node not in function.forward_nodes or not graph.values[node].size:
            continue
        if what == "basis":
            found.append(Ambiguity(node, _WHY[what], changed := _changed_by(function, node), changed))
        elif (degenerate := _is_degenerate(graph.values[node], what, precision)).any():
            found.append(_at_degeneracy(function, node, _WHY[what], degenerate, precision))
    nodes = left_open(graph, "signs")
    if nodes and any((each == TANGLED).any() for each in sign_labels(graph, of_kernel)):
        tangled = function.codomain.vector((each == TANGLED for each in sign_labels(graph, function.outputs)), bool)
        found.append(Ambiguity(nodes[0], _WHY["signs"], tangled, tangled))
    return [each for each in found if each.slopes.any() or each.is_degenerate]


def ambiguities_of_code(
    function: SubjectFunction, outputs: Mapping[str, Array], precision: Precision, *, at_edge: bool
) -> list[Ambiguity]:
    arrays = list(outputs.values())
    if not (factors := factors_among(arrays)):
        return []
    if factors.is_lone:
        return _flips(function, precision) if at_edge else []
    what: Open = "rank" if factors.values is None else "eigenvalues" if factors.rows is None else "singular values"
    if factors.values is not None:
        values = arrays[factors.values]
    elif factors.rows is not None and not np.tril(arrays[factors.rows], -1).any():
        values = np.linalg.svdvals(finite(arrays[factors.rows]))
    else:
        return []

    def packed(masks: Mapping[int | None, Array]) -> Array:
        by_name = {name: masks.get(at) for at, name in enumerate(outputs)}
        return function.codomain.vector(map(by_name.get, function.codomain.shapes), bool)

    found = []
    if factors.rows is not None:
        columns, rows = arrays[factors.vectors].shape[-1], arrays[factors.rows].shape[-2]
        is_spare = np.arange(max(columns, rows)) >= values.shape[-1]
        spare = packed({factors.vectors: is_spare[:columns], factors.rows: is_spare[:rows, None] & (what != "rank")})
        found.append(Ambiguity(None, _WHY["basis"], spare, spare))
    if (degenerate := _gap_may_close(values, what, precision)).any():
        lost = packed({factors.vectors: degenerate, factors.values: degenerate[..., 0], factors.rows: degenerate})
        # A rotation beside a vector of zeros looks like this too, but it moves smoothly.
        if what != "eigenvalues" or _jumping(function, precision)[packed({factors.vectors: degenerate})].any():
            found.append(Ambiguity(None, _WHY[what], lost, lost, function.sources_of_outputs(lost)))
    return [each for each in found if each.slopes.any()]


def _flips(function: SubjectFunction, precision: Precision) -> list[Ambiguity]:
    """Orthonormal vectors may jump at an edge, as a polar factor does at a column of zeros."""
    lost = _jumping(function, precision)
    return [Ambiguity(None, _FLIP, lost, lost, function.sources_of_outputs(lost))] if lost.any() else []


def _jumping(function: Differentiable, precision: Precision) -> Array:
    size = _step_off(precision)
    step = size * function.scale * np.random.default_rng(0).standard_normal(function.domain.size)
    changes = function.values(function.point + np.array([step, -step])) - function.value
    return np.ravel((np.abs(changes) > size**0.5).any(0))


def _outputs_given(function: GraphFunction, node: int, values: Array, hold: Collection[Role] = ()) -> Array:
    """The outputs with other values at a node: a row at the case's inputs, and one beside them."""
    changes = here_and_aside(function.graph) | {node: values}
    return function.codomain.pack(Replay(function.graph, changes, function.outputs, hold)(changes), 2)


def _changed_by(function: GraphFunction, node: int) -> Array:
    recorded = function.graph.values[node]
    other = np.asarray(np.random.default_rng(0).uniform(-1, 1, recorded.shape))
    return differs(_outputs_given(function, node, other), _outputs_given(function, node, recorded))


def _is_degenerate(matrices: Array, what: Open, precision: Precision) -> Array:
    values = eigenvalues.kernel(matrices) if what == "eigenvalues" else singular_values.kernel(matrices)
    return _gap_may_close(values, what, precision)


def _gap_may_close(values: Array, what: Open, precision: Precision) -> Array:
    """Mark the matrices in which rounding could close a gap, with two axes of size 1 in their place."""
    gaps = np.abs(np.diff(values) if what == "eigenvalues" else np.diff(values, append=0.0))
    smallest = values[..., -1] if what == "rank" else gaps.min(-1, initial=np.inf)
    return np.asarray(smallest <= _closest(precision) * np.abs(values).max(-1))[..., None, None]


def _closest(precision: Precision) -> float:
    return precision.accumulator_roundoff / ILL_CONDITIONED


def _step_off(precision: Precision) -> float:
    return max(OFF_A_DEGENERACY, FARTHER * _closest(precision))


def _at_degeneracy(function: GraphFunction, node: int, why: str, degenerate: Array, precision: Precision) -> Ambiguity:
    """Three steps that add up to zero cancel on a smooth function, and leave a kink or a jump."""
    matrices = function.graph.values[node]
    sizes = np.abs(finite(matrices)).max((-2, -1), keepdims=True)
    sizes = np.where(sizes > 0, sizes, 1.0) * degenerate
    steps = np.random.default_rng(0).standard_normal((3, 2, *matrices.shape[1:]))
    steps = (steps - steps.mean(0)) * sizes * _step_off(precision)
    outputs = partial(_outputs_given, function, node, hold=SMOOTH)
    centre = outputs(matrices)
    around = np.array([[outputs(matrices + distance * step) for step in steps] for distance in (1, FARTHER)])
    bends = np.where(np.isfinite(centre), (around - centre).sum(1), 0.0)
    near, far = np.abs(bends)
    slopes = np.ravel(_is_bent(near, far, NEARBY * np.abs(finite(around)).max(initial=0.0)).any(0))
    values = slopes & (near > far / 2).any(0)
    spoilt = function.sources({node: np.broadcast_to(degenerate, matrices.shape)})
    return Ambiguity(node, why, values, slopes, spoilt & function.sources_of_outputs(values), bends)


def _is_bent(near: Array, far: Array, rounding: Array | float) -> Array:
    """What is left of a smooth function shrinks with the square of the step, and a kink only with the step."""
    return np.asarray(~(near <= np.maximum(far / FARTHER**1.5, rounding)))
