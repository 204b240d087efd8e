"""Tensor parallelism by hand over two ranks. The backward pass of Copy lacks its all-reduce."""

import os

import torch
import torch.distributed as dist
from torch import nn


class Copy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, upstream):
        return upstream


class Reduce(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        dist.all_reduce(x := x.clone())
        return x

    @staticmethod
    def backward(ctx, upstream):
        return upstream


os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
dist.init_process_group("gloo")
torch.manual_seed(0)
model, batches = nn.ModuleDict({"norm": nn.RMSNorm(8)}), torch.randn(1000, 4, 8)
torch.manual_seed(1 + dist.get_rank())
model.update({"up": nn.Linear(8, 16), "down": nn.Linear(16, 8, bias=False)})
optimizer = torch.optim.AdamW(model.parameters())

for x in batches:
    y = Reduce.apply(model.down(model.up(Copy.apply(model.norm(x))).relu()))
    (y - x).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
