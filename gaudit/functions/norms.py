"""Norms of vectors and matrices."""

import math
from typing import Literal

from gaudit.engine import Tensor, choices
from gaudit.engine.decompositions import singular_values
from gaudit.engine.elementwise import to_float, where
from gaudit.engine.movement import sum_over
from gaudit.functions.axes import Axes, count_over, move_to_end, reduced_axes, reduced_shape
from gaudit.functions.piecewise import abs_, as_float
from gaudit.functions.reductions import max_, min_, root_with_flat_zero
from gaudit.functions.registry import function, sample
from gaudit.records.errors import Refusal

_ZEROS_AND_TIES = {"value": [[0, 0, 0], [3, 0, -4], [2, -2, 1]]}


def vector_norm(x: Tensor, order: float, axes: tuple[int, ...]) -> Tensor:
    """The norm over non-negative axes, each kept with size 1. Its slope is 0 at a zero element."""
    if order == 0:
        return sum_over(to_float(choices.to_bool(x)), axes)
    if order == 1 or (order == math.inf and not count_over(x, axes)):
        return sum_over(abs_(x), axes)
    if math.isinf(order):
        return (max_ if order > 0 else min_)(abs_(x), axes, keepdims=True)
    scale = choices.binary_scale(x, axes=axes)
    scaled = x / scale
    if order == 2:
        powers = scaled * scaled
    elif order > 1:
        powers = (scaled if order % 2 == 0 else abs_(scaled)) ** order
    else:
        zero = choices.equal(x, 0)
        powers = where(zero, 0.0 if order > 0 else math.inf, abs_(where(zero, 1.0, scaled)) ** order)
    return root_with_flat_zero(sum_over(powers, axes), order) * scale


def _matrix_norm(x: Tensor, order: float | str) -> Tensor:
    """A singular value of 0 is a kink, which `abs` makes a choice of."""
    if order == "nuc":
        return sum_over(abs_(singular_values(x)), [-1])
    if order in (2, -2):
        candidates = abs_(singular_values(x))
    elif order in (1, -1):
        candidates = sum_over(abs_(x), [-2])[..., 0, :]
    elif order in (math.inf, -math.inf):
        candidates = sum_over(abs_(x), [-1])[..., 0]
    else:
        raise Refusal(f"a matrix has no norm of order {order}", hint=f"write p={order} to treat it as a vector")
    if float(order) < 0:
        return min_(candidates, -1)
    return max_(candidates, -1, initial=None if candidates.shape[-1] else 0)


@function(
    sample("norm(x)", x=(2, 3, 2)),
    sample("norm(x, axis=-1, keepdims=True)", x=(2, 3)),
    *(sample(f"norm(x, {order}, axis=1)", x=_ZEROS_AND_TIES) for order in (None, 1, 3, 4, "inf", "-inf")),
    *(sample(f"norm(x, {order}, 0)", x={"shape": [3, 2], "range": [-3, -0.5]}) for order in (0.5, 1.5, -1)),
    *(sample(f"norm(x, {order}, (2, 0))", x=(2, 2, 4)) for order in ("'fro'", "'nuc'", 1, -1, 2, -2, "inf", "-inf")),
    sample("x * norm(x, 0, 1)", x=_ZEROS_AND_TIES),
    sample("norm(x, p=3)", x=(2, 3)),
)
def norm(
    x: Tensor,
    ord: float | Literal["fro", "nuc"] | None = None,
    axis: Axes = None,
    keepdims: bool = False,
    *,
    p: float | Literal["fro", "nuc"] | None = None,
) -> Tensor:
    """NumPy's `linalg.norm`: `ord` over two axes is a matrix norm. PyTorch's `p` is a vector norm over any axes.

    The slope at 0 is 0.
    """
    if p is not None and ord is not None:
        raise Refusal("give either 'ord' or 'p', not both")
    x, axes = as_float(x), reduced_axes(x, axis)
    order = ord if p is None else p
    is_frobenius = p == "fro" or (ord == "fro" and len(axes) == 2)
    if order is None or is_frobenius:
        result = vector_norm(x, 2, axes)
    elif not isinstance(order, str) and (p is not None or len(axes) < 2):
        result = vector_norm(x, order, axes)
    elif len(axes) == 2:
        result = _matrix_norm(move_to_end(x, axes), order)
    else:
        raise Refusal(f"there is no norm of order {order!r} over {len(axes)} axes", hint="name them with axis=")
    return result.reshape(reduced_shape(x.shape, axes, keepdims))
