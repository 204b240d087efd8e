"""What watching costs a training step: `gaudit watch -q benchmarks/watched_steps.py`."""

import time
import timeit

import jax
import torch

from gaudit.watch.inside.on_torch import internals

LAYERS = 4


def torch_step(batch, width, is_watched):
    class Tanh(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(output := x.tanh())
            return output

        @staticmethod
        def backward(ctx, upstream):
            return upstream * (1 - ctx.saved_tensors[0] ** 2)

    if not is_watched:
        Tanh.apply = internals.plain_apply(Tanh)
    layers = torch.nn.ModuleList(torch.nn.Linear(width, width) for _ in range(LAYERS))
    optimizer, data = torch.optim.SGD(layers.parameters(), lr=0.01), torch.randn(batch, width)

    run_backward = torch.autograd._engine_run_backward

    def step():
        torch.autograd._engine_run_backward = run_backward if is_watched else run_backward.__wrapped__
        x = data
        for layer in layers:
            x = Tanh.apply(layer(x))
        optimizer.zero_grad()
        x.square().mean().backward()
        optimizer.step()
        torch.autograd._engine_run_backward = run_backward

    return step


def jax_step(batch, width, is_watched):
    unwatched = type("Unwatched", (jax.custom_vjp,), {"__call__": jax.custom_vjp.__call__.__wrapped__})
    tanh = (jax.custom_vjp if is_watched else unwatched)(lambda x: jax.numpy.tanh(x))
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
    for make in (torch_step, jax_step):
        for size, rounds in {(32, 64): 500, (128, 512): 100, (512, 1024): 10}.items():
            steps = [make(*size, is_watched) for is_watched in (False, True)]
            # In turns, so that the machine's load falls on both alike.
            times = [[timeit.timeit(step, timer=time.process_time, number=1) for step in steps] for _ in range(rounds)]
            print(make.__name__, size, *(f"{1000 * min(each):.2f} ms" for each in zip(*times, strict=True)))
