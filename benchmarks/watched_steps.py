"""The CPU time of a training step with custom backward passes. Run it under `python` and under `gaudit watch`."""

import sys
import time
import timeit

LAYERS = 4


def torch_step(batch, width):
    import torch

    class Tanh(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(output := x.tanh())
            return output

        @staticmethod
        def backward(ctx, upstream):
            return upstream * (1 - ctx.saved_tensors[0] ** 2)

    layers = torch.nn.ModuleList(torch.nn.Linear(width, width) for _ in range(LAYERS))
    optimizer, data = torch.optim.SGD(layers.parameters(), lr=0.01), torch.randn(batch, width)

    def step():
        x = data
        for layer in layers:
            x = Tanh.apply(layer(x))
        optimizer.zero_grad()
        x.square().mean().backward()
        optimizer.step()

    return step


def jax_step(batch, width):
    import jax

    tanh = jax.custom_vjp(lambda x: jax.numpy.tanh(x))
    tanh.defvjp(lambda x: (tanh(x),) * 2, lambda output, upstream: (upstream * (1 - output**2),))
    weights = [jax.random.normal(jax.random.key(at), (width, width)) / width**0.5 for at in range(LAYERS)]
    data = jax.random.normal(jax.random.key(LAYERS), (batch, width))

    def loss(weights, x):
        for weight in weights:
            x = tanh(x @ weight)
        return (x**2).mean()

    gradient = jax.jit(jax.grad(loss))
    return lambda: jax.block_until_ready(gradient(weights, data))


if __name__ == "__main__":
    for size in [(32, 64), (128, 512), (512, 1024)]:
        step = {"torch": torch_step, "jax": jax_step}[sys.argv[1]](*size)
        seconds = timeit.repeat(step, timer=time.process_time, number=1, repeat=10_000_000 // (size[0] * size[1]))
        print(size, f"{1000 * min(seconds):.3f} ms")
