"""Complex kernels with a fault that can be switched on. Run as a program, it is a command subject for `z * z`."""

import json
import sys

import numpy as np


def matmul(a, b, fault=None):
    def adjoint(x):
        return x.T if fault == "conjugate" else x.T.conj()

    def vjp(upstream):
        upstream = upstream.conj() if fault == "upstream" else upstream
        of_a = upstream @ adjoint(b)
        of_a = {"imaginary": of_a.real.astype(a.dtype), "real": of_a.real}.get(fault, of_a)
        return of_a, adjoint(a) @ upstream

    return (a @ b).real if fault == "output" else a @ b, vjp


def rfft(x, fault=None):
    def vjp(upstream):
        size = x.shape[-1]
        if fault == "factor":  # `irfft` counts the inner bins twice, and the transpose does not.
            return np.fft.irfft(upstream, size, norm="forward").astype(x.dtype)
        gradient = np.fft.ifft(upstream, size, norm="forward")
        return gradient if fault == "complex" else gradient.real.astype(x.dtype)

    return np.fft.rfft(x), vjp


def _read(tensor):
    assert tensor["dtype"] == "complex128"
    return np.array([complex(*pair) for pair in tensor["data"]]).reshape(tensor["shape"])


def _written(array):
    return {"shape": array.shape, "data": [[each.real, each.imag] for each in array.ravel().tolist()]}


if __name__ == "__main__":
    for line in sys.stdin:
        request = json.loads(line)
        z = _read(request["inputs"]["z"])
        reply = {"id": request["id"], "output": _written(z * z)}
        if request["upstream"]:
            slope = 2 * (z if request["args"].get("fault") else z.conj())
            reply["grad"] = {"z": _written(_read(request["upstream"]) * slope)}
        print(json.dumps(reply), flush=True)
