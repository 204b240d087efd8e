"""Two ranks with collectives, one of which leaves its own out, and functions that are right or wrong on one rank."""

import torch
import torch.distributed as dist
from squares import Right, square, step


def summed(tensor):
    dist.all_reduce(tensor := tensor.clone())
    return tensor


class Copy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, upstream):
        return summed(upstream)


class Forgetful(Copy):
    @staticmethod
    def backward(ctx, upstream):
        if dist.get_world_size() > 8:
            dist.all_reduce(upstream)
        return upstream


class Send(Copy):
    @staticmethod
    def backward(ctx, upstream):
        upstream = upstream.contiguous().clone()
        dist.send(upstream, 1) if dist.get_rank() == 0 else dist.recv(upstream, 0)
        return upstream


dist.init_process_group("gloo")
rank = dist.get_rank()
for function in Copy, Forgetful, Send, Right, square("WrongOnOneRank", lambda ctx: 2 + rank):
    step(function)
dist.destroy_process_group()
