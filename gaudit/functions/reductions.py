"""Reductions, with NumPy's signatures. `out` is there to keep the positions, and can only be None."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from gaudit.engine import Tensor, as_tensor, choices, elementwise
from gaudit.engine.movement import broadcast_to, mean_of_marked, pad, sum_over
from gaudit.engine.rows import as_condition, take_along_last
from gaudit.engine.scan import cumprod
from gaudit.functions.axes import Axes, count_over, merge_at_end, reduced_axes, reduced_shape
from gaudit.functions.piecewise import as_float, as_kind_of, as_number, cast_if_given, maximum, minimum
from gaudit.functions.registry import Sample, function, sample
from gaudit.functions.rounding import suits_the_values
from gaudit.functions.spellings import keepdims_after_axis, unbiased_after_axis
from gaudit.records.dtypes import Array
from gaudit.records.errors import Refusal

_DOMINANT_SHARE = 0.999  # Adding a term with this share of a total costs the others three digits.
_MASK = {"value": [[1, 0, 1], [1, 1, 1]], "dtype": "bool"}
_TIES = {"value": [[1, 3, 3], [-2, -2, 3]]}
_SPREAD_ALIASES = {"correction": "ddof", "unbiased": "ddof"}


def _over_axes(name: str, *more: str) -> list[Sample]:
    """Samples for each way to name axes, and for `more` arguments."""
    return [
        *(
            sample(f"{name}(x{axes})", x=(2, 3, 2))
            for axes in ("", ", 1", ", axis=(0, -1)", ", dim=-1, keepdim=True", ", keepdims=True")
        ),
        sample(f"{name}(x)", x=()),
        sample(f"{name}(x, 1)", x=(0, 3)),
        *(sample(f"{name}(x, {arguments})", x=(2, 3), mask=_MASK) for arguments in more),
    ]


def _masked(x: Tensor, mask: Tensor | None, neutral: float) -> Tensor:
    return x if mask is None else elementwise.where(broadcast_to(as_condition(mask), x.shape), x, neutral)


def _count(x: Tensor, axes: Sequence[int], mask: Tensor | None) -> Tensor:
    if mask is None:
        return as_tensor(count_over(x, axes))
    return sum_over(as_number(broadcast_to(as_condition(mask), x.shape)), axes)


def running_product(x: Tensor) -> Tensor:
    """Along the last axis. Its gradient never divides, so it is right at zeros."""
    return cumprod(x) if x.shape[-1] else as_number(x)


def root_with_flat_zero(total: Tensor, order: float = 2) -> Tensor:
    """The root of a sum of powers, with slope 0 at 0, where that of the bare root is infinite."""
    zero = choices.equal(total, 0)
    safe = elementwise.where(zero, 1.0, total)
    root = elementwise.sqrt(safe) if order == 2 else safe ** (1 / order)
    return elementwise.where(zero, 0.0 if order > 0 else math.inf, root)


def shift_for_exp(x: Tensor, axes: tuple[int, ...], *, through_log: bool = False) -> tuple[Tensor, Tensor]:
    """Return `x` less its largest value, and that value.

    For a result that is a logarithm, honest kernels get the gradient as the `exp` of their rounded result, which
    is up to the log of the count larger than the shifted value.
    """
    shift = choices.peak(x, axes=axes)
    shifted = x - shift
    if through_log:
        shifted = elementwise.coarse(shifted, math.log(count_over(x, axes) or 1))
    return shifted, shift


def dominant_terms(terms: Tensor, total: Tensor, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """Masks of the terms that are almost all of their total, and of the other terms in those totals.

    They are constants and not choices, so they make no kink: use them only to pick between equal formulas.
    """
    dominant = np.asarray(terms.value > _DOMINANT_SHARE * total.value) & suits_the_values.get()
    return dominant, ~dominant & dominant.any(axes, keepdims=True)


@function(
    *_over_axes("sum", "1, initial=2, where=mask", "axis=()", "0, None, None, True"),
    sample("x * sum(x > 0, axis=0)", x=(2, 3)),
    sample("sum(x, 0)", x=(0, 3)),
    respell=keepdims_after_axis,
)
def sum_(
    x: Tensor,
    axis: Axes = None,
    dtype: str | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: float | None = None,
    where: Tensor | None = None,
) -> Tensor:
    """The sum over the axes, by default all."""
    axes = reduced_axes(x, axis)
    total = sum_over(_masked(as_number(cast_if_given(x, dtype)), where, 0), axes)
    if initial is not None:
        total = total + as_kind_of(as_tensor(initial), total)
    return cast_if_given(total, dtype).reshape(reduced_shape(x.shape, axes, keepdims))


@function(*_over_axes("mean", "1, where=mask"), respell=keepdims_after_axis)
def mean(
    x: Tensor,
    axis: Axes = None,
    dtype: str | None = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: Tensor | None = None,
) -> Tensor:
    """The mean over the axes, by default all."""
    axes = reduced_axes(x, axis)
    average = sum_over(_masked(cast_if_given(x, dtype), where, 0), axes) / _count(x, axes, where)
    return cast_if_given(average, dtype).reshape(reduced_shape(x.shape, axes, keepdims))


@function(
    *_over_axes("prod", "1, initial=2, where=mask"),
    sample("prod(x, 1)", x={"value": [[2, 0, 3], [0, 5, 0], [1, 2, 3]]}),
    sample("prod(x, 0)", x=(0, 3)),
    respell=keepdims_after_axis,
)
def prod(
    x: Tensor,
    axis: Axes = None,
    dtype: str | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: float | None = None,
    where: Tensor | None = None,
) -> Tensor:
    """The product over the axes, by default all. Its gradient is right at zeros."""
    axes = reduced_axes(x, axis)
    rows = merge_at_end(_masked(as_number(cast_if_given(x, dtype)), where, 1), axes)
    if not rows.shape[-1]:
        rows = pad(rows, [(0, 1)], 1)
    product = running_product(rows)[..., -1]
    if initial is not None:
        product = product * as_kind_of(as_tensor(initial), product)
    return cast_if_given(product, dtype).reshape(reduced_shape(x.shape, axes, keepdims))


def _rows_to_search(x: Tensor, axes: Sequence[int], largest: bool) -> tuple[Tensor, Tensor]:
    """Return the rows, and keys that are largest at the wanted element of each."""
    if not count_over(x, axes):
        raise Refusal(f"an empty axis of shape {list(x.shape)} has no {'largest' if largest else 'smallest'} element")
    rows = merge_at_end(x, axes)
    return rows, rows if largest else -as_number(rows)


def _extreme_of(x: Tensor, axes: Sequence[int], largest: bool) -> Tensor:
    rows, keys = _rows_to_search(x, axes, largest)
    if x.is_float:
        return mean_of_marked(rows, choices.is_largest(keys))
    return take_along_last(rows, choices.argmax(keys))


def _extreme_from(initial: float, x: Tensor, axes: Sequence[int], mask: Tensor | None, largest: bool) -> Tensor:
    """Elements outside the mask become a value that cannot win, and one more of those lets the axes be empty."""
    start = as_kind_of(as_tensor(initial), x)
    infinity = -math.inf if largest else math.inf
    beaten = infinity if x.is_float else start.value.item()
    rows = pad(merge_at_end(_masked(x, mask, beaten), axes), [(0, 1)], beaten)
    found = _extreme_of(rows, [rows.ndim - 1], largest)
    return maximum(found, start) if largest else minimum(found, start)


def _register_extreme(name: Literal["max", "min"]) -> Callable[..., Tensor]:
    largest = name == "max"

    def extreme(
        x: Tensor,
        axis: Axes = None,
        out: None = None,
        keepdims: bool = False,
        initial: float | None = None,
        where: Tensor | None = None,
    ) -> Tensor:
        axes = reduced_axes(x, axis)
        if initial is not None:
            found = _extreme_from(initial, x, axes, where, largest)
        elif where is None:
            found = _extreme_of(x, axes, largest)
        else:
            raise Refusal("'where' needs 'initial' beside it")
        return found.reshape(reduced_shape(x.shape, axes, keepdims))

    extreme.__doc__ = f"The {name}imum over the axes, by default all. Ties share the gradient, as in `torch.a{name}`."
    samples = [*_over_axes(name, "1, initial=0.1, where=mask"), sample(f"{name}(x, 1) + {name}(x)", x=_TIES)]
    return function(*samples, name=name, synonyms=[f"a{name}"], respell=keepdims_after_axis)(extreme)


max_, min_ = _register_extreme("max"), _register_extreme("min")


def _position(x: Tensor, axis: int | None, keepdims: bool, *, largest: bool) -> Tensor:
    axes = reduced_axes(x, axis)
    _, keys = _rows_to_search(x, axes, largest)
    return choices.argmax(keys).reshape(reduced_shape(x.shape, axes, keepdims))


@function(sample("x * argmax(x, 1, keepdims=True) + argmax(x)", x=_TIES), respell=keepdims_after_axis)
def argmax(x: Tensor, axis: int | None = None, out: None = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first largest value along the axis, or in the flattened tensor."""
    return _position(x, axis, keepdims, largest=True)


@function(sample("x * argmin(x, 1, keepdims=True) + argmin(x)", x=_TIES), respell=keepdims_after_axis)
def argmin(x: Tensor, axis: int | None = None, out: None = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first smallest value along the axis, or in the flattened tensor."""
    return _position(x, axis, keepdims, largest=False)


@function(
    *_over_axes("var", "1, ddof=1", "correction=0.5", "1, where=mask"),
    aliases=_SPREAD_ALIASES,
    respell=unbiased_after_axis,
)
def var(
    x: Tensor,
    axis: Axes = None,
    dtype: str | None = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Tensor | None = None,
    mean: Tensor | None = None,
) -> Tensor:
    """The variance. As in NumPy it divides by `n - ddof` with `ddof=0`, where PyTorch's default is `n - 1`."""
    axes = reduced_axes(x, axis)
    values, count = as_float(cast_if_given(x, dtype)), _count(x, axes, where)
    # Measured from one of themselves, equal values have a variance of exactly 0.
    shift = choices.peak(_masked(values, where, -math.inf), axes=axes)
    values = _masked(values - shift, where, 0)
    centre = sum_over(values, axes) / count if mean is None else broadcast_to(mean, x.shape) - shift
    centred = _masked(values - centre, where, 0)
    # Honest kernels take the gradient as `x - mean`, with the rounding of a mean of the full size left in it.
    # This term is 0, and so is its gradient, to within that rounding.
    slack = (values - choices.stop_gradient(values)) * elementwise.coarse(np.zeros(shift.shape), shift)
    variance = sum_over(centred * centred + slack, axes) / maximum(count - ddof, as_tensor(0))
    return cast_if_given(variance, dtype).reshape(reduced_shape(x.shape, axes, keepdims))


@function(
    *_over_axes("std", "1, ddof=1", "1, where=mask"),
    sample("std(x, 1)", x={"value": [[0.1, 0.1, 0.1], [1, 2, 4]]}),
    aliases=_SPREAD_ALIASES,
    respell=unbiased_after_axis,
)
def std(
    x: Tensor,
    axis: Axes = None,
    dtype: str | None = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Tensor | None = None,
    mean: Tensor | None = None,
) -> Tensor:
    """`sqrt(var(x))`, with slope 0 where that is 0. The default `ddof` is NumPy's 0, where PyTorch's is 1."""
    variance = var(x, axis, dtype, out, ddof, keepdims, where=where, mean=mean)
    return cast_if_given(root_with_flat_zero(variance), dtype)


@function(*_over_axes("logsumexp"))
def logsumexp(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))` over the axes, by default all, without overflow."""
    axes = reduced_axes(x, axis)
    shifted, shift = shift_for_exp(x, axes, through_log=True)
    terms = elementwise.exp(shifted)
    total = sum_over(terms, axes)
    logarithm = elementwise.log(total)
    _, dominated = dominant_terms(terms, total, axes)
    if dominated.any():  # A dominant term is 1, so the digits that adding it cost the others can be put back.
        exact = np.log1p(terms.value.sum(axes, keepdims=True, where=dominated))
        logarithm = logarithm + np.where(dominated.any(axes, keepdims=True), exact - logarithm.value, 0.0)
    return (logarithm + shift).reshape(reduced_shape(x.shape, axes, keepdims))
