"""Fourier transforms along one axis or several, with NumPy's signatures."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np

from gaudit.engine import Tensor
from gaudit.engine.elementwise import where
from gaudit.engine.fourier import fourier
from gaudit.engine.movement import pad
from gaudit.functions.axes import Integers, as_tuple, checked_axes, checked_axis, move_axis
from gaudit.functions.complex_tensor import Complex
from gaudit.functions.registry import Sample, Twins, function, sample
from gaudit.records.dtypes import Array
from gaudit.records.errors import Refusal

Norm: TypeAlias = Literal["backward", "ortho", "forward"] | None
Transform: TypeAlias = Callable[..., Tensor]  # Of a tensor, `n`, `axis` and `norm`.


def _length(n: int) -> int:
    if n < 1:
        raise Refusal(f"the length of the transform must be at least 1, not {n}")
    return n


def _fitted(rows: Tensor, size: int) -> Tensor:
    """Cut the last axis to a size, or fill it up with zeros."""
    resized = partial(pad, widths=[(0, size - rows.shape[-1])])
    return rows.map(resized) if isinstance(rows, Complex) else resized(rows)


def _is_own_mirror(count: int, n: int) -> Array:
    """The bins that are real in the spectrum of a real signal. The others stand for their mirror images too."""
    return np.asarray(2 * np.arange(count) % n == 0)


def _transformed(rows: Tensor, norm: Norm, inverse: bool) -> Complex:
    n = rows.shape[-1]
    result = Complex.from_pairs(fourier(Complex.of(rows).pairs(), inverse=inverse))
    if not isinstance(rows, Complex):  # Rounding must not pick a side of the branch cut for these.
        result = Complex(result.real, where(_is_own_mirror(n, n), 0.0, result.imag))
    if norm == "ortho":
        return result / math.sqrt(n)
    return result / n if inverse != (norm == "forward") else result


def transform(x: Tensor, n: int | None, axis: int, norm: Norm, *, inverse: bool, onesided: bool = False) -> Tensor:
    """With `onesided`, only the bins that are not mirror images."""
    axis = checked_axis(axis, x.ndim)
    n = _length(x.shape[axis] if n is None else n)
    spectrum = _transformed(_fitted(move_axis(x, axis, -1), n), norm, inverse)
    return move_axis(spectrum[..., : n // 2 + 1] if onesided else spectrum, -1, axis)


def from_half_spectrum(x: Tensor, n: int | None, axis: int, norm: Norm) -> Tensor:
    axis = checked_axis(axis, x.ndim)
    n = _length(2 * (x.shape[axis] - 1) if n is None else n)
    half, is_real = Complex.of(_fitted(move_axis(x, axis, -1), n // 2 + 1)), _is_own_mirror(n // 2 + 1, n)
    weighted = Complex(half.real, where(is_real, 0.0, half.imag)) * np.where(is_real, 1.0, 2.0)
    return move_axis(_transformed(_fitted(weighted, n), norm, inverse=True).real, -1, axis)


_forward, _inverse = partial(transform, inverse=False), partial(transform, inverse=True)
_to_half_spectrum = partial(transform, inverse=False, onesided=True)


def _samples(name: str, *arguments: str) -> list[Sample]:
    signal = "a" if name.startswith("r") else "complex(a, b)"
    calls = [*(f"{name}({signal}{each})" for each in arguments), f"{name}(a)"]
    return [sample(call if name.startswith("ir") else f"view_as_real({call})", a=(2, 3, 4), b=(4,)) for call in calls]


def _twins(name: str) -> Twins:
    def on_jax(jax: Any, x: Any, size: Any, axes: Any, norm: Norm) -> Any:
        if name.endswith("2"):  # JAX takes just two axes under that name, and does not know a size of -1.
            axes = as_tuple(axes)
            size = size and [x.shape[axis] if n == -1 else n for n, axis in zip(as_tuple(size), axes, strict=True)]
        return getattr(jax.numpy.fft, name.replace("2", "n"))(x, size, axes, norm)

    return {"torch": lambda torch, *arguments: getattr(torch.fft, name)(*arguments), "jax": on_jax}


def _register(name: str, along_last: Transform, along_others: Transform, description: str) -> None:
    """Register a transform of one axis, and as `name2` that of several."""

    def of_one(x: Tensor, n: int | None = None, axis: int = -1, norm: Norm = None) -> Tensor:
        return along_last(x, n, axis, norm)

    def of_two(x: Tensor, s: Integers | None = None, axes: Integers = (-2, -1), norm: Norm = None) -> Tensor:
        s, axes = None if s is None else as_tuple(s), as_tuple(axes)
        if not checked_axes(axes, x.ndim) or (s is not None and len(s) != len(axes)):
            raise Refusal("there must be at least one axis, and one size in 's' for each")
        sizes = [None] * len(axes) if s is None else s
        steps = [
            partial(along_last if axis == axes[-1] else along_others, n=x.shape[axis] if n == -1 else n, axis=axis)
            for n, axis in zip(sizes, axes, strict=True)
        ]
        for step in steps if along_last is from_half_spectrum else reversed(steps):
            x = step(x, norm=norm)
        return x

    of_one.__doc__ = f"{description} `n` cuts the signal or pads it with zeros."
    of_two.__doc__ = f"`{name}` over several axes, by default the last two. `s` has the signal's size along each."
    samples = _samples(name, "", ", 7, 1, 'ortho'", ", n=2, dim=-1, norm='forward'")
    function(*samples, name=name, unsupported=["out"], twins=_twins(name))(of_one)
    samples = _samples(f"{name}2", "", ", (3, 5), (2, 0), 'ortho'", ", s=(-1, 2), dim=(0, 2), norm='forward'")
    function(*samples, name=f"{name}2", aliases={"dim": "axes"}, unsupported=["out"], twins=_twins(f"{name}2"))(of_two)


_register("fft", _forward, _forward, "The discrete Fourier transform along an axis.")
_register("ifft", _inverse, _inverse, "The inverse of `fft`.")
_register("rfft", _to_half_spectrum, _forward, "The first `n // 2 + 1` bins of the `fft` of a real signal.")
_register("irfft", from_half_spectrum, _inverse, "The real signal that has this `rfft`, by default of even length.")
