"""Faults of PyTorch 2.13.0 on the CPU, shown without gaudit."""

import torch
import torch.nn.functional as F
from showing import show


def pull(function, values, dtype=torch.float64):
    x = torch.tensor(values, dtype=dtype, requires_grad=True)
    return lambda: torch.autograd.grad(function(x).real.sum(), x)[0].double()


show("det", pull(torch.linalg.det, [[0, 0], [3, 4]]), [[4, -3], [0, 0]])

# The last few digits.
show("cumprod", pull(lambda x: x.cumprod(0)[1], [1e-25, 1e-25], torch.float32), [1e-25, 1e-25])
show("hardsigmoid", pull(F.hardsigmoid, 0), 1 / 6, rtol=1e-12)
