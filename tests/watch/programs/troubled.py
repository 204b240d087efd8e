"""Kernels that work in the program and not in their audit, calls that cannot be recorded, and a crash at the end."""

import os
import time

import torch

PROGRAM = os.getpid()


def doubling(name, trouble=lambda: None):
    def backward(ctx, upstream):
        if os.getpid() != PROGRAM:
            trouble()
        return upstream * 2

    methods = {"forward": staticmethod(lambda ctx, x: x * 2), "backward": staticmethod(backward)}
    return type(name, (torch.autograd.Function,), methods)


class Traced(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, upstream):
        return upstream * 2


x, steps = torch.randn(3, requires_grad=True), (step for step in range(3))
doubling("Crashes", os.abort).apply(x).sum().backward()
doubling("Hangs", lambda: time.sleep(600)).apply(x).sum().backward()
doubling("Right").apply(x).sum().backward()
doubling("HoldsAGenerator", lambda: next(steps)).apply(x).sum().backward()
doubling("Huge").apply(x[:1].expand(70_000_000))
torch.compile(lambda x: Traced.apply(x).sum(), fullgraph=True, backend="eager")(x).backward()
os.abort()
