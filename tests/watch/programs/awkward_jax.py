"""Rules under each of JAX's transformations. Those named `wrong_...` must fail, and the others pass."""

import dataclasses

import jax
import jax.numpy as jnp


def sine(name, slope, kind=jax.custom_vjp):
    def function(x):
        return jnp.sin(x)

    function.__qualname__ = name
    custom = kind(function)
    if kind is jax.custom_vjp:
        custom.defvjp(lambda x: (custom(x), x), lambda x, upstream: (slope * upstream * jnp.cos(x),))
    else:
        custom.defjvp(lambda xs, tangents: (custom(*xs), slope * tangents[0] * jnp.cos(*xs)))
    return custom


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weight: jax.Array
    bias: jax.Array


@jax.custom_vjp
def masked(layer, mask, index):
    """Nothing differentiates the mask, nor the second output."""
    return (layer.weight * mask + layer.bias)[index], layer.weight.sum()


def masked_backward(kept, upstreams):
    mask, index = kept
    spread = jnp.zeros_like(mask).at[index].add(upstreams[0])
    return Layer(spread * mask, spread), None, None


masked.defvjp(lambda layer, mask, index: (masked(layer, mask, index), (mask, index)), masked_backward)
scanned, wrong_scanned = sine("scanned", 1), sine("wrong_scanned", 2)


def loss(x, mask):
    y, _ = jax.lax.scan(lambda carry, _: (scanned(carry) + wrong_scanned(carry), None), x, length=3)
    y += jax.vmap(sine("wrong_mapped", 2))(x) + jax.checkpoint(sine("wrong_checkpointed", 2))(x)
    y += jax.lax.cond(x.sum() < 100, sine("wrong_branch", 2, jax.custom_jvp), jnp.cos, x)
    y += sine("never_differentiated", 2)(mask) + jax.nn.relu(x) + sine("narrow", 1)(x.astype(jnp.bfloat16))
    return y.sum() + masked(Layer(x, x * x), mask, index=jnp.array([0, 0, 2]))[0].sum()


x = jax.random.normal(jax.random.key(0), (3, 4))
step = jax.jit(jax.grad(loss))
print([step(x + shift, x * 2).tolist() for shift in range(2)])
print(jax.grad(lambda x: jax.jit(sine("wrong_jitted_inside", 2))(x).sum())(x).tolist())
print(jax.grad(lambda x: sine("wrong_eager", 2)(x).sum())(x).tolist())
print(jax.jvp(sine("wrong_forward_mode", 2, jax.custom_jvp), (x,), (x,))[1].tolist())
print(jax.hessian(sine("second_order", 1, jax.custom_jvp))(0.5))
