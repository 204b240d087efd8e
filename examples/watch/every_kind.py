"""A right and a wrong backward pass of each kind that `gaudit watch` knows."""

from functools import partial

import jax
import jax.numpy as jnp
import torch


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, upstream):
        return upstream * 3 * ctx.saved_tensors[0] ** 2


class RoundThrough(torch.autograd.Function):
    """A straight-through estimator: wrong, and meant to be. known.yaml says so."""

    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, upstream):
        return upstream


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(x, factor):
        return x * factor

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.factor = inputs[1]

    @staticmethod
    def backward(ctx, upstream):
        return upstream * ctx.factor, None


class WrongScale(Scale):
    @staticmethod
    def backward(ctx, upstream):
        return upstream / ctx.factor, None


@torch.library.custom_op("example::sine", mutates_args=())
def sine(x: torch.Tensor) -> torch.Tensor:
    return x.sin()


@torch.library.custom_op("example::wrong_cosine", mutates_args=())
def wrong_cosine(x: torch.Tensor) -> torch.Tensor:
    return x.cos()


def keep_input(ctx, inputs, output):
    ctx.save_for_backward(*inputs)


sine.register_autograd(lambda ctx, upstream: upstream * ctx.saved_tensors[0].cos(), setup_context=keep_input)
wrong_cosine.register_autograd(lambda ctx, upstream: upstream * ctx.saved_tensors[0].sin(), setup_context=keep_input)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def power(exponent, x):
    return x**exponent


power.defvjp(lambda n, x: (x**n, x), lambda n, x, upstream: (upstream * n * x ** (n - 1),))


@jax.custom_vjp
def wrong_product(a, b):
    return a * b


wrong_product.defvjp(lambda a, b: (a * b, (a, b)), lambda kept, upstream: (upstream * kept[0], upstream * kept[1]))


@jax.custom_jvp
def softplus(x):
    return jnp.log1p(jnp.exp(x))


softplus.defjvps(lambda tangent, output, x: tangent * jax.nn.sigmoid(x))


@jax.custom_jvp
def wrong_tanh(x):
    return jnp.tanh(x)


@wrong_tanh.defjvp
def wrong_tanh_jvp(primals, tangents):
    output = wrong_tanh(*primals)
    return output, tangents[0] * (1 - output)


def torch_loss(x):
    x = Scale.apply(Cube.apply(x), 0.5) + WrongScale.apply(RoundThrough.apply(x), 2.0)
    return (sine(x) + wrong_cosine(x)).square().mean()


def jax_loss(x):
    return jnp.mean(wrong_product(power(3, x), softplus(x)) + wrong_tanh(x) ** 2)


if __name__ == "__main__":
    torch.manual_seed(0)
    weight = torch.randn(4, 3, requires_grad=True)
    array = jnp.asarray(weight.detach().numpy())
    jax_gradient = jax.jit(jax.grad(jax_loss))
    for _ in range(3):
        weight = weight - 0.01 * torch.autograd.grad(torch_loss(weight), weight)[0]
        array = array - 0.01 * jax_gradient(array)
    print(weight.sum().item(), array.sum().item())
