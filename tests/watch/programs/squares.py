"""What the tests' short programs have in common. A factor of 2 gives the right gradient of a square."""

import torch


def square(name, factor=lambda ctx: 2):
    def forward(ctx, x, *rest):
        ctx.save_for_backward(x)
        ctx.rest = rest
        return x * x

    def backward(ctx, upstream):
        return factor(ctx) * upstream * ctx.saved_tensors[0], *[None] * len(ctx.rest)

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type(name, (torch.autograd.Function,), methods)


def step(function, *rest, x=(1.0, 2.0, 3.0)):
    x = torch.as_tensor(x).requires_grad_()
    getattr(function, "apply", function)(x, *rest).sum().backward()
    return x.grad


Right, Wrong = square("Right"), square("Wrong", lambda ctx: 3)
