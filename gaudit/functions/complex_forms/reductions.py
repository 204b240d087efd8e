"""Products, spreads and norms of complex numbers."""

from typing import Any

from gaudit.engine import Tensor, choices
from gaudit.engine.movement import broadcast_to, concat, pad, sum_over
from gaudit.engine.rows import as_condition
from gaudit.functions import norms, reductions
from gaudit.functions.axes import (
    Axes,
    along,
    at_least_1d,
    doublings,
    merge_at_end,
    move_to_end,
    reduced_axes,
    reduced_shape,
)
from gaudit.functions.complex_forms.elementwise import abs_, exp, log
from gaudit.functions.complex_forms.general import Real
from gaudit.functions.complex_forms.matrices import as_blocks
from gaudit.functions.complex_tensor import Complex, select


def _joined(head: Complex, tail: Complex) -> Complex:
    return Complex(concat([head.real, tail.real], -1), concat([head.imag, tail.imag], -1))


def _running_product(rows: Tensor) -> Complex:
    """Each round doubles the reach. Nothing divides, so the gradient is right at zeros."""
    z = Complex.of(rows)
    for reach in doublings(z.shape[-1]):
        z = _joined(z[..., :reach], z[..., reach:] * z[..., :-reach])
    for part in (z.real, z.imag):
        if part.graph:
            part.graph.complex_products.append(part.index)
    return z


def cumprod(_: Real, x: Tensor, axis: int | None, **__: Any) -> Tensor:
    return along(at_least_1d(x), axis, _running_product)


def prod(_: Real, x: Tensor, axis: Axes, keepdims: bool, initial: float | None, where: Any, **__: Any) -> Tensor:
    axes = reduced_axes(x, axis)
    masked = x if where is None else select(broadcast_to(as_condition(where), x.shape), x, 1.0)
    z = Complex.of(merge_at_end(masked, axes))
    if not z.shape[-1]:
        z = Complex(pad(z.real, [(0, 1)], 1))
    while half := z.shape[-1] // 2:
        z = _joined(z[..., :half] * z[..., half : 2 * half], z[..., 2 * half :])
    return (z if initial is None else z * initial).reshape(reduced_shape(x.shape, axes, keepdims))


def var(_: Real, x: Tensor, mean: Tensor | None, **settings: Any) -> Tensor:
    z, centre = Complex.of(x), None if mean is None else Complex.of(mean)
    of_real = reductions.var(z.real, mean=None if centre is None else centre.real, **settings)
    return of_real + reductions.var(z.imag, mean=None if centre is None else centre.imag, **settings)


def std(function: Real, **arguments: Any) -> Tensor:
    return reductions.root_with_flat_zero(var(function, **arguments))


def logsumexp(_: Real, x: Complex, axis: Axes, keepdims: bool) -> Tensor:
    axes = reduced_axes(x, axis)
    shift = choices.peak(x.real, axes=axes)
    total = exp(x - shift).map(lambda part: sum_over(part, axes))
    return (log(total) + shift).reshape(reduced_shape(x.shape, axes, keepdims))


def norm(function: Real, x: Complex, ord: Any, axis: Axes, keepdims: bool, p: Any) -> Tensor:
    axes, order = reduced_axes(x, axis), ord if p is None else p
    # The real function refuses what makes no sense, and is right for every norm that needs only the moduli.
    of_moduli: Tensor = function(x=abs_(x), ord=ord, axis=axis, keepdims=keepdims, p=p)
    if len(axes) == 2 and (order == "nuc" or ord in (2, -2)):
        of_blocks = norms.norm(as_blocks(move_to_end(x, axes)), order, (-2, -1))  # Each singular value comes twice.
        return (of_blocks / 2 if order == "nuc" else of_blocks).reshape(of_moduli.shape)
    if order in (None, "fro", 2):  # This one is smooth where a single element is 0, and the modulus is not.
        return norms.vector_norm(x.pairs(), 2, (*axes, x.ndim)).reshape(of_moduli.shape)
    return of_moduli
