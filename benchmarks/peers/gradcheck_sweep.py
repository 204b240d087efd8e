"""What a PyTorch user would run in place of workloads/sweep.yaml."""

from itertools import product

import torch

for m, k, n in product(range(1, 9), repeat=3):
    inputs = [torch.randn(k, size, dtype=torch.float64, requires_grad=True) for size in (m, n)]
    torch.autograd.gradcheck(lambda a, b: a.T @ b, inputs, fast_mode=True)
