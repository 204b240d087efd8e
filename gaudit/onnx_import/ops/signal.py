"""Fourier transforms. A last axis of 2 holds complex numbers."""

import numpy as np

from gaudit.engine import Tensor, as_tensor
from gaudit.engine.memory import reserve
from gaudit.functions.axes import checked_axis
from gaudit.functions.complex_tensor import Complex
from gaudit.functions.fourier import from_half_spectrum, transform
from gaudit.onnx_import.numbers import as_kind, in_type
from gaudit.onnx_import.ops.indexing import gather
from gaudit.onnx_import.registry import operator
from gaudit.onnx_import.tensors import dtype_of
from gaudit.onnx_import.values import Typed
from gaudit.records.errors import Refusal

_MEL_BREAK_HERTZ = 700  # The mel scale is linear below this, and logarithmic above.


@operator("DFT", since=20)
def dft(x: Tensor, dft_length: int | None = None, axis: int = -2, *, inverse: int = 0, onesided: int = 0) -> Tensor:
    if checked_axis(axis, x.ndim) == x.ndim - 1 or x.shape[-1] not in (1, 2):
        raise Refusal(f"the last axis of shape {list(x.shape)} must hold only the real and imaginary parts")
    signal, axis = Complex.from_pairs(x) if x.shape[-1] == 2 else x[..., 0], checked_axis(axis, x.ndim)
    if inverse and onesided:
        return from_half_spectrum(signal, dft_length, axis, None)[..., None]
    return Complex.of(transform(signal, dft_length, axis, None, inverse=bool(inverse), onesided=bool(onesided))).pairs()


@operator("DFT")
def dft_after_batch(
    x: Tensor, dft_length: int | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Tensor:
    return dft(x, dft_length, axis, inverse=inverse, onesided=onesided)


@operator("STFT")
def stft(
    signal: Tensor, frame_step: int, window: Tensor | None = None, frame_length: int | None = None, *, onesided: int = 1
) -> Tensor:
    signal = signal[..., None] if signal.ndim == 2 else signal  # As PyTorch's exporter leaves it.
    length = frame_length or (signal.shape[1] if window is None else window.size)
    if frame_step < 1 or not 0 < length <= signal.shape[1]:
        raise Refusal(f"frames of {length} in steps of {frame_step} do not fit a signal of {signal.shape[1]}")
    starts = np.arange(0, signal.shape[1] - length + 1, frame_step)
    reserve((len(starts), length))
    times = as_tensor(starts[:, None] + np.arange(length))
    frames = gather(signal, times, axis=1)
    return dft(frames if window is None else frames * window[:, None], onesided=onesided)


@operator("MelWeightMatrix")
def mel_weight_matrix(
    bands: int, dft_length: int, sample_rate: int, lower_hertz: float, upper_hertz: float, *, output_datatype: int = 1
) -> Typed:
    reserve((dft_length // 2 + 1, bands + 2))
    lowest, highest = np.log1p(np.array([lower_hertz, upper_hertz]) / _MEL_BREAK_HERTZ)
    mels = np.linspace(lowest, highest, bands + 2, endpoint=False)
    edges = (dft_length + 1) * _MEL_BREAK_HERTZ * np.expm1(mels) // sample_rate
    left, centre, right = edges[:-2], edges[1:-1], edges[2:]
    bins = np.arange(dft_length // 2 + 1)[:, None]
    sides = np.where(bins < centre, (bins - left) / (centre - left), (right - bins) / (right - centre))
    triangles = np.select([bins == centre, (left < bins) & (bins < right)], [1.0, sides], 0.0)
    dtype = dtype_of(output_datatype)
    return Typed(as_kind(as_tensor(in_type(triangles, dtype)), dtype), dtype)
