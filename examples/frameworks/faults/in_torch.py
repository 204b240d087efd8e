"""Faults of PyTorch 2.16.0 on the CPU, shown without gaudit."""

import math
from functools import partial

import torch
import torch.nn.functional as F
from showing import show

torch.set_num_threads(1)  # Each thread has its own sum, so several would need longer sums to show a fault.


def pull(function, values, dtype=torch.float64):
    x = torch.tensor(values, dtype=dtype, requires_grad=True)
    return lambda: torch.autograd.grad(function(x).real.sum(), x)[0].double()


show("logaddexp", pull(lambda x: x.logaddexp(x).exp(), -math.inf), 0)
show("det", pull(torch.linalg.det, [[0, 0], [3, 4]]), [[4, -3], [0, 0]])
one, first = torch.ones(1, dtype=torch.float64), torch.tensor([0])
show("scatter_reduce", pull(lambda src: one.scatter_reduce(0, first, src, "amax", include_self=False), [1]), [1])
show("quantile", pull(lambda q: torch.quantile(torch.arange(3).double(), q), 0.5), 2)
show("cdist", lambda: pull(lambda a: torch.cdist(a, torch.zeros(1, 3).double(), math.inf), [[1, 1, 1]])().sum(), 1)
show("pinv", lambda: pull(lambda a: torch.linalg.pinv(a, rtol=0.3)[0, 1], [[2, 0], [0, 0.5]])()[1, 0], 4 / 15)
show("ctc_loss", pull(lambda x: F.ctc_loss(x, torch.tensor([1]), [1], [1]), [[0, 0]]), [[0, -1]])
hidden = [[0, 0, -math.inf]]
show("ctc_loss, masked", pull(lambda x: F.ctc_loss(x.log_softmax(1), first + 1, [1], [1]), hidden), [[0.5, -0.5, 0]])
show("sinc, twice", pull(lambda x: torch.autograd.grad(x.sinc(), x, create_graph=True)[0], 0), -(math.pi**2) / 3)
show("matrix_exp", lambda: torch.linalg.matrix_exp(torch.eye(2).half())[0, 0], math.e)
show("normalize", lambda: F.normalize(torch.zeros(2).half(), dim=0), [0, 0])
show("norm", pull(lambda x: x.norm(3), [1e-3, 1e-3], torch.float16), [0.63, 0.63])
show("cumprod, large", pull(lambda x: x.cumprod(0), [100, 100, 6], torch.float16), [701, 700, 10_000])
show("digamma, large", pull(lambda x: x.digamma() / 4, -0.003, torch.float16), 27_773)
show("atan2", pull(lambda y: y.atan2(y.detach()), 1e-4, torch.float16), 5000, rtol=0.01)
show("rsqrt", pull(torch.rsqrt, 5e-4, torch.float16), -44_721, rtol=0.01)
show("polar", pull(lambda r: torch.polar(r, 0 * one), [0]), [1])
show("complex pow", pull(lambda t: torch.tensor(0j) ** (t + 1j), 2), 0)
show("complex sigmoid", lambda: torch.tensor(-1000 + 1j).sigmoid(), 0)

# The last few digits.
show("cumprod", pull(lambda x: x.cumprod(0)[1], [1e-25, 1e-25], torch.float32), [1e-25, 1e-25])
product = partial(torch.scatter_reduce, one.half(), 0, first.repeat(2), reduce="prod")
show("scatter_reduce, prod", pull(product, [1e-4, 1e-4], torch.float16), [1e-4, 1e-4])
show("logcumsumexp", pull(lambda x: x.logcumsumexp(0), [100, 100], torch.bfloat16), [1.5, 0.5], rtol=0.05)
scaled = pull(lambda a: 65536 * a.matrix_exp(), [[0.5, 0], [0, 0.5]], torch.float32)
show("matrix_exp, scaled", lambda: scaled()[0, 0] / 65536, math.exp(0.5), rtol=1e-5)
show("erf", lambda: torch.tensor(1e-10).bfloat16().erf().float(), 1.128e-10, rtol=0.05)
rows, ids = torch.zeros(512, 1).bfloat16(), first.repeat(512)
show("layer_norm", pull(lambda bias: F.layer_norm(rows, [1], torch.ones_like(bias), bias), [0], torch.bfloat16), [512])
show("embedding", pull(lambda table: F.embedding(ids, table) + table[ids], [[0]], torch.bfloat16), [[1024]])
image, centres = [[[[0]]]], torch.zeros(1, 1, 512, 2).bfloat16()
show("grid_sample", pull(lambda x: F.grid_sample(x, centres, align_corners=False), image, torch.bfloat16), [[[[512]]]])
heads, key = rows.reshape(1, 512, 1, 1), rows[:1].reshape(1, 1, 1, 1)
attention = partial(F.scaled_dot_product_attention, heads, key, enable_gqa=True)
show("grouped attention", pull(attention, image, torch.bfloat16), [[[[512]]]])
show("digamma", pull(torch.digamma, 1), math.pi**2 / 6, rtol=1e-12)
show("sinc", pull(torch.sinc, [3e-6, 1e-5], torch.float32), [-9.8696e-6, -3.28987e-5])
show("hardsigmoid", pull(F.hardsigmoid, 0), 1 / 6, rtol=1e-12)
