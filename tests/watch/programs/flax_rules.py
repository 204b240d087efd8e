"""Rules of Flax NNX, on an array and on a module."""

import jax
import jax.numpy as jnp
from flax import nnx

x = jnp.arange(3.0)


@nnx.custom_vjp
def wrong_in_flax(x):
    return jnp.sin(x)


class Scaled(nnx.Module):
    def __init__(self):
        self.weight = nnx.Param(x)


@nnx.custom_vjp
def of_a_module(module):
    return jnp.sin(module.weight[...])


def of_a_module_backward(weight, upstreams):
    (state,), upstream = upstreams
    return (jax.tree.map(lambda own: own + upstream * jnp.cos(weight), state),)


wrong_in_flax.defvjp(lambda x: (jnp.sin(x), x), lambda x, upstreams: (upstreams[1],))
of_a_module.defvjp(lambda module: (of_a_module(module), module.weight[...]), of_a_module_backward)
print(nnx.grad(lambda module: of_a_module(module).sum())(Scaled())["weight"][...].tolist())
print(jax.grad(lambda x: wrong_in_flax(x).sum())(x).tolist())
