"""Functions whose gradient depends on the program's state. Those named `Wrong...` gave the program a wrong one."""

import os
from types import SimpleNamespace

import torch
from squares import square, step

CONFIG, FLAG, SCALE = {"fused": False}, False, [1.0]


class WrongForAWhile(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, upstream):
        return upstream * (2.02 if FLAG else 2)


class Rescaled(torch.autograd.Function):
    """Right, but by the end it is another function."""

    @staticmethod
    def forward(ctx, x):
        return x * SCALE[0]

    @staticmethod
    def backward(ctx, upstream):
        return upstream * SCALE[0]


for number in range(20):
    FLAG = number == 13
    step(WrongForAWhile)
step(Rescaled)
SCALE[0] = 2.0

CONFIG["fused"] = True
step(square("WrongByADict", lambda ctx: 3 if CONFIG["fused"] else 2))
step(Patched := square("WrongOncePatched"))
Patched.backward = staticmethod(lambda ctx, upstream: 3 * upstream * ctx.saved_tensors[0])
step(Patched)
by_object = square("WrongByAnObject", lambda ctx: 3 if ctx.rest[0].mode == "fast" else 2)
by_size = square("WrongAtASize", lambda ctx: 3 if len(ctx.saved_tensors[0]) == 7 else 2)
for size in [4] * 20 + [7]:
    step(by_object, SimpleNamespace(mode="fast" if size == 7 else "safe"))
    step(by_size, x=torch.ones(size))
for name, first in ("WrongAfterNothing", torch.ones(0)), ("WrongAfterZeros", torch.zeros(3)):
    step(function := square(name, lambda ctx: 3), x=first)
    step(function)
step(square("OnlyEmpty"), x=torch.ones(0))
step(sometimes_empty := square("SometimesEmpty"), x=torch.ones(0))
step(sometimes_empty)
many_sizes = square("ManySizes")
for size in range(1, 19):
    step(many_sizes, x=torch.ones(size))


class Mask(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_non_differentiable(mask := (x > 0).float())
        return mask

    @staticmethod
    def backward(ctx, upstream):
        return None


step(lambda x: x * Mask.apply(x))
if os.name == "posix":
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))  # No file can grow from here on, as on a full disk.
step(square("WrongOnAFullDisk", lambda ctx: 3))
