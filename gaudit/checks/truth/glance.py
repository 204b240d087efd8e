"""One finite difference along one random direction. It can bear out a costly truth, and never refutes one."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from gaudit.checks.blocks import Namespace, Rows, in_blocks
from gaudit.checks.comparison import rms
from gaudit.checks.differentiable.base import FURTHER, Differentiable, Moving
from gaudit.checks.differentiable.tensors import Tensors
from gaudit.checks.policy import GLANCE_AGREES, GLANCE_RESOLVES, GLANCE_STEPS, ROUNDINGS_AT_A_GLANCE
from gaudit.records.dtypes import FLOAT64, Array
from gaudit.records.tensors import Tensor, to_numpy

_MOST_GLANCES = 3
_TYPICAL_STEP = 0.75  # Of a component along a direction, in its input's typical size.


class Resolution(NamedTuple):
    """The smallest error in one input's gradient that would have been caught."""

    relative: float = np.inf
    absolute: float = 0.0
    step: float | None = None
    is_directional: bool = False
    is_settled: bool = False  # Whether some probe has borne out each of its components.


def glance(
    function: Differentiable, upstreams: Array, gradients: Tensors, moving: Moving, share: float
) -> dict[str, Resolution]:
    """Return the inputs that are borne out, or nothing if the difference misses.

    Those whose effect is drowned by that of the others then move alone, for as long as that helps.
    """
    found = dict[str, Resolution]()
    for _ in range(_MOST_GLANCES):
        if not (resolved := dict(_resolutions(function, upstreams, gradients, moving))):
            break
        found |= resolved
        blunt = {name: moving[name] for name in moving if not is_sharp(resolved[name], share)}
        if not 0 < len(blunt) < len(moving):
            break
        moving = blunt
    return found


def is_sharp(resolution: Resolution, share: float) -> bool:
    return resolution.relative <= max(share, GLANCE_RESOLVES)


def claims(function: Differentiable, gradients: Tensors, moving: Moving) -> tuple[Mapping[str, Array], Array]:
    """The slope along each input's direction that the gradients claim, and the length of all their terms."""

    def of_block(xp: Namespace, gradient: Tensor, direction: Tensor) -> Array:
        terms = gradient * direction
        terms = terms if xp.isfinite(terms.sum()) else xp.where(direction == 0, 0.0, terms)
        return to_numpy(xp.stack([terms.sum(1), (terms * terms).sum(1)]))

    def of_input(name: str, rows: Rows) -> Array:
        direction = function.direction(name, moving[name])
        return np.asarray(sum(in_blocks(of_block, rows, lambda some: direction(some)[None])))

    sums = {name: of_input(name, gradients[name]) for name in moving}
    return {name: slope for name, (slope, _) in sums.items()}, np.sqrt(sum(squares for _, squares in sums.values()))


def _resolutions(
    function: Differentiable, upstreams: Array, gradients: Tensors, moving: Moving
) -> Iterator[tuple[str, Resolution]]:
    slopes, terms = claims(function, gradients, moving)
    for step in GLANCE_STEPS:  # The first may cross a kink.
        slope, rounding = _slope(function, upstreams, moving, step)
        allowed = rounding + GLANCE_AGREES * terms
        if ((miss := np.abs(slope - sum(slopes.values()))) <= allowed).all() and np.isfinite(allowed).all():
            for name, own in slopes.items():
                stride, caught = _TYPICAL_STEP * function.typical[name], allowed + 2 * miss
                relative = float(np.fmin.reduce(caught / np.abs(own), initial=np.inf))
                yield name, Resolution(relative, float(caught[-1] / stride), step * stride, True, True)
            return


def _slope(function: Differentiable, upstreams: Array, moving: Moving, step: float) -> tuple[Array, Array]:
    """Fit a parabola through the point and two values to one side of it. Return its slope, and that one's rounding."""
    near, far = function.ahead(step, moving)[:, None]
    typical = rms(function.value[:: len(function.value) // 4093 + 1])

    def of_block(xp: Namespace, upstream: Tensor, here: Tensor, near: Tensor, far: Tensor) -> Array:
        rise, sizes = FURTHER**2 * (near - here) - (far - here), abs(here) + typical
        if not xp.isfinite(sizes.sum()):  # Those outputs get no upstream.
            rise, sizes = (xp.where(xp.isfinite(here), each, 0.0) for each in (rise, sizes))
        terms = upstream * sizes
        return to_numpy(xp.stack([(upstream * rise).sum(1), terms.sum(1), (terms * terms).sum(1)]))

    rise, total, squares = np.sum(in_blocks(of_block, upstreams, function.value[None], near, far), 0)
    # Errors that share a cause add up in full under an upstream of one sign.
    rounding = ROUNDINGS_AT_A_GLANCE * FLOAT64.roundoff * np.maximum(np.sqrt(squares), np.abs(total))
    return rise / (FURTHER * (FURTHER - 1) * step), rounding / step
