"""Kernels that work in the program and not in their audit, and calls that cannot be recorded."""

import os
import sys
import time

import torch
from squares import Right, square, step

if "jax" in sys.argv:  # Then the process cannot fork.
    import jax

    jax.numpy.ones(1)


def in_float64(trouble):
    return lambda ctx: trouble() if ctx.saved_tensors[0].dtype is torch.float64 else 2


class Traced(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, upstream):
        return upstream * 2


def in_numpy(name, trouble):
    """Autograd cannot follow its forward pass, so the audit runs it in float64."""
    function = square(name, in_float64(trouble))
    forward = function.forward
    function.forward = staticmethod(lambda ctx, x: torch.from_numpy(forward(ctx, x).detach().numpy()))
    return function


step(Right)
step(in_numpy("Hangs", lambda: time.sleep(600)))
step(in_numpy("Crashes", os.abort))
step(square("Last"))
if "jax" not in sys.argv:
    square("Huge").apply(torch.ones(1, requires_grad=True).expand(70_000_000))
    step(torch.compile(lambda x: Traced.apply(x), fullgraph=True, backend="eager"))
