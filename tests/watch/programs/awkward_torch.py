"""Functions that are hard to record or to make again. Those named `Wrong...` must fail, and the others pass."""

import ctypes
import ctypes.util
import functools
from concurrent.futures import ThreadPoolExecutor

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


class Reversible(torch.autograd.Function):
    """Writes the gradients of its module's weights itself, and draws its dropout again."""

    sign = 1

    @staticmethod
    def forward(ctx, x, module):
        ctx.x, ctx.module, ctx.state = x.detach(), module, torch.get_rng_state()
        return module(x)

    @classmethod
    def backward(cls, ctx, upstream):
        with torch.enable_grad(), torch.random.fork_rng():
            torch.set_rng_state(ctx.state)
            x = ctx.x.requires_grad_()
            ctx.module(x).backward(cls.sign * upstream)
        return cls.sign * x.grad, None


class WrongReversible(Reversible):
    sign = -1


class WrongToKeepAWeightOut(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * layer.bias

    @staticmethod
    def backward(ctx, upstream):
        return upstream * layer.bias


class Wrapped(doubling("Inner", 2)):
    @classmethod
    def apply(cls, x, *, shift):
        return super().apply(x + shift)


class Packed(torch.Tensor):
    """A frozen weight that no one can copy, as quantized ones are."""

    @staticmethod
    def __new__(cls, values):
        packed = torch.Tensor._make_wrapper_subclass(cls, values.shape)
        packed.inner = values
        return packed

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise NotImplementedError


class Quantized(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.weight = weight
        return x * weight.inner

    @staticmethod
    def backward(ctx, upstream):
        return upstream * ctx.weight.inner, None


class WrongByKeyword(WrongMapped):
    pass


class Pooled(torch.autograd.Function):
    pool = ThreadPoolExecutor(1)

    @staticmethod
    def forward(ctx, β2):
        return Pooled.pool.submit(torch.mul, β2.detach(), 2).result()

    @staticmethod
    def backward(ctx, upstream):
        return upstream * 2


library = torch.library.Library("awkward", "DEF")
library.define("WrongSum(Tensor[] terms, *, float scale) -> Tensor")
library.impl("WrongSum", lambda terms, scale: sum(terms) * scale, "CPU")
library.define("twice(Tensor x) -> Tensor")
library.impl("twice", lambda x: x * 2, "CPU")
torch.library.register_autograd("awkward::WrongSum", lambda ctx, upstream: [torch.ops.awkward.twice(upstream)] * 2)

torch.manual_seed(0)
x, layer = torch.randn(3, 4, requires_grad=True), torch.nn.Linear(4, 4)
blocks = [torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout(0.3)) for _ in range(2)]
optimizer = torch.optim.SGD(torch.nn.ModuleList([layer, *blocks]).parameters(), lr=0.01)
for step in range(6):
    terms = [
        doubling("MadeEachStep", 2).apply(x[: 1 + step % 3], "text", None),
        doubling("Scheduled", 2).apply(x, step // 3 / 10),
        checkpoint(doubling("WrongCheckpointed", 3).apply, x, use_reentrant=False),
        checkpoint(doubling("WrongReentrant", 3).apply, x, use_reentrant=True),
        Native.apply(x),
        Recomputed.apply(layer, x, *layer.parameters()),
        WithStatistics.apply(x, torch.rand(3, 4), {"scale": 2.0})[0],
        WholeRows.apply(x[:, 1:3]),
        WrongStrides.apply(x).t() * torch.randn(4, 3),
        torch.ops.awkward.WrongSum([x, x * x], scale=3.0),
        Reversible.apply(x, blocks[0]),
        WrongReversible.apply(x, blocks[1]),
        WrongToKeepAWeightOut.apply(x),
        Wrapped.apply(x, shift=1.0),
        Quantized.apply(x, Packed(torch.rand(4))),
        WrongByKeyword.apply(x=x) if torch.__version__ >= "2.14" else WrongByKeyword.apply(x),
        Pooled.apply(x),
    ]
    with torch.autocast("cpu", torch.bfloat16):
        terms.append(doubling("Autocast", 2).apply(layer(x)))
    with torch.no_grad():
        doubling("NeverDifferentiated", 3).apply(x)
    sum((term * torch.randn(term.shape)).sum() for term in terms).backward()
    optimizer.step()
blocks[0].eval()
mapped = torch.func.vmap(torch.func.grad(lambda row: WrongMapped.apply(row).sum()))(x.detach())
print(x.grad.tolist(), mapped.tolist(), torch.rand(1).item())
