"""Upstreams of the sizes that training gives."""

import math
from collections.abc import Iterator

import numpy as np

from gaudit.checks.comparison import finite
from gaudit.checks.edges.edge import Edge
from gaudit.checks.edges.site import Site

_TINY, _LARGE = -24, 16  # Powers of two: a mean over some million values, and the first scale of a loss scaler.
# So many powers of two are left to a kernel's intermediate values, at each end of the dtype's range.
_ROOM_BELOW, _ROOM_ABOVE = 10, 6


def upstreams(site: Site) -> Iterator[Edge]:
    """Scale the upstream down and up, as far as every gradient stays well within the dtype's range."""
    if not site.subject:
        return
    truth, precision = site.truth, site.usual.policy.precision
    gradients = [finite(each) for each in truth.tensors.largest.values()]
    smallest = min([1.0, *(each[-1] for each in gradients if each[-1])])
    # A backward pass multiplies the upstream by inputs and outputs, and adds it up along an axis.
    factors = (truth.function.point, truth.function.value, *map(np.array, truth.function.codomain.shapes.values()))
    largest = max(np.abs(finite(each)).max(initial=1.0) for each in (*gradients, *factors, truth.upstreams.rows))
    lowest = math.log2(precision.underflow / precision.roundoff) - math.log2(smallest) + _ROOM_BELOW
    highest = math.log2(precision.largest / largest) - _ROOM_ABOVE
    tiny, large = max(_TINY, math.ceil(lowest)), min(_LARGE, math.floor(highest))
    yield _scaled(tiny, "as after a mean over many tokens") if tiny < 0 else Edge("a tiny upstream", untried="refused")
    yield _scaled(large, "as under a loss scaler") if large > 0 else Edge("a large upstream", untried="refused")


def _scaled(power: int, when: str) -> Edge:
    return Edge(f"the upstream scaled by {2.0**power:.5g}, {when}", setting={"upstream_scale": 2.0**power})
