"""Sliding windows over the last axes, and folding them back: all that convolution and pooling need."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from gaudit.engine import threads
from gaudit.engine.graph import Primitive, Role
from gaudit.engine.memory import reserve
from gaudit.records.dtypes import Array, Shape


class Windows(NamedTuple):
    """Windows over axes of the given sizes, with no padding. The caller checks that at least one fits."""

    sizes: Shape
    kernel: Shape
    stride: Shape
    dilation: Shape

    @property
    def counts(self) -> Shape:
        """How many windows fit along each axis."""
        return tuple((size - dilation * (kernel - 1) - 1) // stride + 1 for size, kernel, stride, dilation in self.axes)

    @property
    def axes(self) -> list[tuple[int, ...]]:
        return list(zip(*self, strict=True))

    def tap_slices(self) -> list[tuple[slice, ...]]:
        """For each tap of the kernel, the elements that it reads in all windows."""
        along_each_axis = (
            [slice(tap * dilation, tap * dilation + (count - 1) * stride + 1, stride) for tap in range(kernel)]
            for (_, kernel, stride, dilation), count in zip(self.axes, self.counts, strict=True)
        )
        return list(itertools.product(*along_each_axis))

    def offsets(self) -> tuple[Array, Array]:
        """The flat position of each window's corner, and of each tap from its corner."""

        def grid(counts: Shape, steps: Shape) -> Array:
            ticks = np.ix_(*(np.arange(count) * step for count, step in zip(counts, steps, strict=True)))
            return np.ravel(np.ravel_multi_index(ticks, self.sizes))

        return grid(self.counts, self.stride), grid(self.kernel, self.dilation)


def _unfold(x: Array, windows: Windows) -> Array:
    outer = x.ndim - len(windows.sizes)
    shape = (*x.shape[:outer], *windows.kernel, *windows.counts)
    reserve(shape[1:])
    steps = [
        byte_step * step
        for spacing in (windows.dilation, windows.stride)
        for byte_step, step in zip(x.strides[outer:], spacing, strict=True)
    ]
    return np.lib.stride_tricks.as_strided(x, shape, (*x.strides[:outer], *steps), writeable=False)


def _fold(parts: Array, windows: Windows) -> Array:
    outer = parts.shape[: parts.ndim - 2 * len(windows.sizes)]
    reserve((*outer[1:], *windows.sizes))
    planes, taps = math.prod(outer), math.prod(windows.kernel)
    result = np.zeros((planes, *windows.sizes), parts.dtype)
    by_tap = parts.reshape(planes, taps, *windows.counts)
    if parts.size and parts.dtype.kind == "f" and (kernels := threads.compiled_kernels(parts.size // 4)):
        flat = np.ascontiguousarray(by_tap).reshape(planes, taps, -1)
        threads.share(kernels.fold, planes, parts.size, flat, *windows.offsets(), result.reshape(planes, -1))
    else:
        for tap, read in enumerate(windows.tap_slices()):
            result[(slice(None), *read)] += by_tap[:, tap]
    return result.reshape(*outer, *windows.sizes)


def _window_argmax(x: Array, taps: Array) -> Array:
    planes = np.ascontiguousarray(x).reshape(math.prod(x.shape[:-1]), x.shape[-1])
    work = len(planes) * taps.size
    if x.dtype.kind == "f" and (kernels := threads.compiled_kernels(work)):
        best = np.empty((len(planes), len(taps)), np.int64)
        threads.share(kernels.window_argmax, len(planes), work, planes, taps.view(np.uint64), best)
    else:
        reserve((*x.shape[1:-1], taps.size))
        values = planes.take(taps, axis=1)
        tap = values.argmax(-1)
        if np.isnan(planes).any():  # PyTorch takes the first of equal values, but the last NaN.
            is_nan = np.isnan(values)
            tap = np.where(is_nan.any(-1), taps.shape[1] - 1 - is_nan[..., ::-1].argmax(-1), tap)
        best = taps[np.arange(len(taps)), tap]
    return best.reshape(*x.shape[:-1], len(taps))


# unfold(x, windows=) turns (..., *sizes) into (..., *kernel, *counts), and fold adds such windows back up.
unfold: Primitive = Primitive("unfold", Role.MOVES, _unfold, [lambda g, y, x, windows: fold(g, windows=windows)])
fold: Primitive = Primitive("fold", Role.SUMS, _fold, [lambda g, y, x, windows: unfold(g, windows=windows)])
# window_argmax(x, taps=) is, for each row of `taps`, the one of those positions at which x's last axis is largest.
window_argmax = Primitive("window_argmax", Role.CHOOSES, _window_argmax)
