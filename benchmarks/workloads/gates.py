"""One function, softmax(x @ w) * x, as each way in takes it. With `wrong`, its backward pass lacks a term."""

import sys

import numpy as np

GRAPH = "softmax(x @ w, -1) * x"


def backward(x, w, p, upstream, wrong):
    inner = upstream * x
    scores = p * (inner - (not wrong) * (inner * p).sum(-1)[:, None])
    return upstream * p + scores @ w.T, x.T @ scores


def in_numpy(x, w, wrong=False):
    p = np.exp((scores := x @ w) - scores.max(-1, keepdims=True))
    p /= p.sum(-1, keepdims=True)
    return p * x, lambda upstream: backward(x, w, p, upstream, wrong)


def for_torch(wrong):
    import torch

    class Gate(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, w):
            ctx.save_for_backward(x, w, p := (x @ w).softmax(-1))
            return p * x

        @staticmethod
        def backward(ctx, upstream):
            return backward(*ctx.saved_tensors, upstream, wrong)

    return Gate.apply


def for_jax(wrong):
    import jax

    def forward(x, w):
        return (p := jax.nn.softmax(x @ w)) * x, (x, w, p)

    gate = jax.custom_vjp(lambda x, w: forward(x, w)[0])
    gate.defvjp(forward, lambda saved, upstream: backward(*saved, upstream, wrong))
    return gate


def as_a_module(width, wrong):
    import torch

    gate = for_torch(wrong)

    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear, self.w = torch.nn.Linear(width, width), torch.nn.Parameter(torch.randn(width, width) / width)

        def forward(self, x):
            return x + gate(self.linear(x), self.w)

    return torch.nn.Sequential(Block(), torch.nn.LayerNorm(width), Block())


def train(rows, width, wrong):
    import torch

    torch.manual_seed(0)
    model = as_a_module(width, wrong)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(2):
        optimizer.zero_grad()
        model(torch.randn(rows, width)).square().mean().backward()
        optimizer.step()


if __name__ == "__main__":
    train(*map(int, sys.argv[1:]))
