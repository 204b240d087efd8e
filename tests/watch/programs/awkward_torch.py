"""Functions that are hard to record or to send to a worker. Those named `Wrong...` must fail, and the others pass."""

import ctypes
import ctypes.util
import functools

import numpy as np
import torch
from torch.utils.checkpoint import checkpoint

libm = ctypes.CDLL(ctypes.util.find_library("m"))
libm.cos.argtypes, libm.cos.restype = [ctypes.c_double], ctypes.c_double


@functools.cache
def three():
    return 3


def doubling(name, slope):
    def forward(ctx, x, *settings):
        return x * 2

    def backward(ctx, upstream):
        return upstream * slope, *[None] * (len(ctx.needs_input_grad) - 1)

    return type(
        name, (torch.autograd.Function,), {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    )


class Native(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.x = x.detach().numpy().copy()
        return torch.from_numpy(np.sin(ctx.x)) * three()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, upstream):
        return upstream * torch.tensor(np.vectorize(lambda each: libm.cos(each))(ctx.x), dtype=upstream.dtype) * three()


class Recomputed(torch.autograd.Function):
    """Takes a module and its weights, as adjoint solvers do."""

    @staticmethod
    def forward(ctx, module, x, *weights):
        ctx.module = module
        ctx.save_for_backward(x, *weights)
        return module(x)

    @staticmethod
    def backward(ctx, upstream):
        x, *weights = ctx.saved_tensors
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            return None, *torch.autograd.grad(ctx.module(x), (x, *weights), upstream)


class WithStatistics(torch.autograd.Function):
    """Nothing differentiates the mask, nor the last two outputs."""

    @staticmethod
    def forward(ctx, x, mask, options):
        ctx.factor = mask * options["scale"]
        return x * ctx.factor, x.argmax(), x.sum()

    @staticmethod
    def backward(ctx, upstream, _index, _total):
        return upstream * ctx.factor, None, None


class WholeRows(torch.autograd.Function):
    """Needs each row in one piece, as many kernels do."""

    @staticmethod
    def forward(ctx, x):
        return x.as_strided(x.shape, (x.stride(0), 1)) * 2

    @staticmethod
    def backward(ctx, upstream):
        return upstream * 2


class WrongStrides(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, upstream):
        return upstream.as_strided(upstream.shape, (upstream.shape[1], 1)) * 2


class WrongMapped(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x):
        return x * 2

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, upstream):
        return upstream


library = torch.library.Library("awkward", "DEF")
library.define("WrongSum(Tensor[] terms, *, float scale) -> Tensor")
library.impl("WrongSum", lambda terms, scale: sum(terms) * scale, "CPU")
library.define("twice(Tensor x) -> Tensor")
library.impl("twice", lambda x: x * 2, "CPU")
torch.library.register_autograd("awkward::WrongSum", lambda ctx, upstream: [torch.ops.awkward.twice(upstream)] * 2)

torch.manual_seed(0)
x, layer = torch.randn(3, 4, requires_grad=True), torch.nn.Linear(4, 4)
for step in range(10):
    terms = [
        doubling("MadeEachStep", 2).apply(x[: 1 + step % 3], "text", None),
        doubling("Scheduled", 2).apply(x, step / 10),
        checkpoint(doubling("WrongCheckpointed", 3).apply, x, use_reentrant=False),
        checkpoint(doubling("WrongReentrant", 3).apply, x, use_reentrant=True),
        Native.apply(x),
        Recomputed.apply(layer, x, *layer.parameters()),
        WithStatistics.apply(x, torch.rand(3, 4), {"scale": 2.0})[0],
        WholeRows.apply(x[:, 1:3]),
        WrongStrides.apply(x).t() * torch.randn(4, 3),
        torch.ops.awkward.WrongSum([x, x * x], scale=3.0),
    ]
    with torch.autocast("cpu", torch.bfloat16):
        terms.append(doubling("Autocast", 2).apply(layer(x)))
    with torch.no_grad():
        doubling("NeverDifferentiated", 3).apply(x)
    sum((term * torch.randn(term.shape)).sum() for term in terms).backward()
mapped = torch.func.vmap(torch.func.grad(lambda row: WrongMapped.apply(row).sum()))(x.detach())
print(x.grad.tolist(), mapped.tolist(), torch.rand(1).item())
