"""A training script with a hand-written backward pass that is slightly wrong. The loss falls all the same."""

import torch


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * torch.sigmoid(x)

    @staticmethod
    def backward(ctx, upstream):
        (x,) = ctx.saved_tensors
        gate = torch.sigmoid(x)
        return upstream * gate * (1 + x * (1 - gate)) * 0.9


if __name__ == "__main__":
    torch.manual_seed(0)
    x, layer = torch.randn(16, 4), torch.nn.Linear(4, 2)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.5)
    for _ in range(50):
        optimizer.zero_grad()
        Swish.apply(layer(x)).square().mean().backward()
        optimizer.step()
