"""A gradient assembled from forward mode: one Jacobian-vector product for each component of an input."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from gaudit.records.dtypes import Array
from gaudit.records.errors import Unsupported
from gaudit.subjects.in_python.python_calls import audited_positions, same_inputs, snapshot
from gaudit.subjects.protocol import Request, Response

MOST_COMPONENTS = 512  # Of each input.
_MOST_BYTES_KEPT = 2**28

# (request, an input's name, its tangent) -> each output's tangent, or None where that is zero.
Product: TypeAlias = Callable[[Request, str, Array], Sequence[Array | None]]


class ForwardMode:
    """Keeps the Jacobian's columns, since requests for the same inputs come with several upstreams."""

    def __init__(self, product: Product) -> None:
        self.product = product
        self.request: Request | None = None
        self.columns: dict[tuple[str, int, complex], Sequence[Array | None]] = {}

    def add_gradients(self, request: Request, forward: Response) -> Response:
        if request.second_upstream is not None:
            raise Unsupported("second order is not checked in forward mode")
        if self.request is None or not same_inputs(self.request, request):
            self.request, self.columns = snapshot(request), {}
        positions = audited_positions(request, [output.shape for output in forward.outputs])
        upstreams = {at: given.values for at, given in enumerate(request.upstream or ()) if given and at in positions}
        room = _MOST_BYTES_KEPT // max(sum(output.nbytes for output in forward.outputs), 1)
        gradients, masks = {}, {}
        for name in request.wrt:
            gradients[name], computed = self._gradient(request, name, upstreams, room)
            if not computed.all():
                masks[name] = computed
        return forward._replace(gradients=gradients, computed=masks)

    def _gradient(self, request: Request, name: str, upstreams: dict[int, Array], room: int) -> tuple[Array, Array]:
        given = request.inputs[name]
        assert given is not None
        gradient, computed = np.zeros(given.values.shape, given.values.dtype), np.zeros(given.values.shape, bool)
        for component in spread_sample(gradient.size):
            for part, unit in [(gradient.real, 1), (gradient.imag, 1j)][: 1 + np.iscomplexobj(gradient)]:
                if (column := self.columns.get((name, component, unit))) is None:
                    column = self.product(request, name, _along(gradient, component, unit))
                    if len(self.columns) < room:
                        self.columns[name, component, unit] = column
                part.flat[component] = _weighted_sum(column, upstreams)
            computed.flat[component] = True
        if np.isinf(gradient).any():  # A pole times another component's tangent of 0 is NaN, and says nothing.
            computed &= ~np.isnan(gradient)
        return np.where(computed, gradient, 0.0), computed


def _along(like: Array, component: int, unit: complex) -> Array:
    tangent = np.zeros_like(like)
    tangent.flat[component] = unit
    return tangent


@np.errstate(all="ignore")
def _weighted_sum(column: Sequence[Array | None], upstreams: dict[int, Array]) -> float:
    return float(
        sum(np.vdot(upstream, slopes).real for at, upstream in upstreams.items() if (slopes := column[at]) is not None)
    )


def spread_sample(size: int) -> list[int]:
    """Every component, or both ends and one from each of equal stretches, at offsets that follow no row length."""
    if size <= MOST_COMPONENTS:
        return list(range(size))
    bounds = np.linspace(1, size - 1, MOST_COMPONENTS - 1).astype(int)
    return [0, *np.random.default_rng(0).integers(bounds[:-1], bounds[1:]).tolist(), size - 1]
