"""Telling jumps and poles, at which no gradient is right, from kinks."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gaudit.checks.views.differentiable import NEARBY, Differentiable
from gaudit.checks.views.graph_function import GraphFunction
from gaudit.records.dtypes import Array

FARTHER = 16  # How many times as far as a nearby point the second one lies, by which a jump is told from a slope.
POLES_TRIED = 16
_WELL_AWAY = 2.0**-3  # A relative step that leaves the neighbourhood of a pole.


class Jumps(NamedTuple):
    components: Array  # Those at which the value jumps.
    beside: Array  # All that feed an output that jumps: no piece binds their gradient.
    node: int


def find_jumps(function: GraphFunction) -> Jumps | None:
    """Among the exact ties of a graph, find those across which an output jumps."""
    ties, step = function.ties, function.tipping_step()
    jumped = np.zeros(function.codomain.size, bool)
    for side in (1, -1):
        near, far = (function.point + side * distance * step[None] for distance in (1, FARTHER))
        jumped |= has_jumped(function, *(function.free_values(at) - function.values(at) for at in (near, far)))[0]
    if not jumped.any():
        return None
    feeding = function.sources_of_outputs(jumped, through_choices=True)
    at_fault = (index for index in sorted(ties) if (function.sources({index: ties[index]}) & feeding).any())
    return Jumps(feeding & function.sources(ties), feeding, next(at_fault, min(ties)))


def has_jumped(function: Differentiable, near: Array, far: Array) -> Array:
    """Whether a change in value, seen at a nearby point and at a farther one, fails to shrink with the step."""
    jumped: Array = (np.abs(near) > np.abs(far) / 2) & (np.abs(near) > NEARBY * np.abs(function.value))
    return jumped


def with_a_finite_answer(function: Differentiable, values: Callable[[Array], Array], marked: Array) -> Array:
    """Keep marked components whose slope stays bounded on both sides: at a true pole no gradient would be right."""
    (components,) = np.nonzero(marked)
    is_finite, roundoff = np.isfinite(function.value), function.precision.roundoff
    closest = roundoff**0.5

    def rise(component: int, step: float) -> Array:
        steps = np.zeros((2, function.domain.size))
        steps[:, component] = np.array([step, -step]) * function.scale[component]
        largest: Array = np.abs(values(function.point + steps) - function.value).max(0)[is_finite]
        return largest

    kept = np.zeros_like(marked)
    for component in components[np.linspace(0, len(components) - 1, min(len(components), POLES_TRIED)).astype(int)]:
        near, far = rise(component, closest), rise(component, _WELL_AWAY)
        rounding = 4 * roundoff * np.abs(function.value[is_finite])
        is_representable = far / function.scale[component] < function.precision.largest / 2**20
        kept[component] = (is_representable & (near <= 2 * far * closest / _WELL_AWAY + rounding)).all()
    return kept
