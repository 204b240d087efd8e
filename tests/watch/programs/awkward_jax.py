"""Rules under each of JAX's transformations. Those named `wrong_...` must fail, and the others pass."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.experimental import pallas
from jax.extend.core import Primitive
from jax.interpreters import ad, mlir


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


@jax.custom_vjp
def unit(row, weight):
    """It takes one example, and the weight is shared by the batch."""
    return weight * row / jnp.sqrt(row @ row)


unit.defvjp(lambda *both: (unit(*both), both), lambda both, upstream: jax.vjp(unit.fun, *both)[1](upstream))
print(jax.jit(jax.grad(lambda both: jax.vmap(unit, (1, None))(*both)[0].sum()))((x, x[:, 0]))[0].tolist())
print(jax.vmap(jax.grad(lambda row: sine("per_example", 1)(row).sum()))(x).tolist())
print(jax.jacfwd(sine("jacobian", 1, jax.custom_jvp))(x[0]).tolist())


@jax.custom_vjp
def dropout(x, key):
    return x * jax.random.bernoulli(key, 0.5, x.shape)


dropout.defvjp(lambda x, key: (dropout(x, key), key), lambda key, upstream: (dropout(upstream, key), None))
print(jax.jit(jax.grad(lambda x, key: dropout(x, key).sum()))(x, jax.random.key(1)).tolist())


@jax.custom_gradient
def wrong_gradient(x):
    return x * x, lambda upstream: 3 * upstream * x


@eqx.filter_custom_vjp
def filtered(x):
    return jnp.sin(x)


@eqx.filter_custom_vjp
def wrong_filtered(x):
    return jnp.sin(x)


@eqx.filter_custom_jvp
def wrong_filtered_jvp(x):
    return jnp.sin(x)


for rule, slope in (filtered, 1), (wrong_filtered, 2):
    rule.def_fwd(lambda _, x: (jnp.sin(x), None))
    rule.def_bwd(lambda _, upstream, __, x, slope=slope: slope * upstream * jnp.cos(x))
wrong_filtered_jvp.def_jvp(lambda xs, tangents: (jnp.sin(*xs), tangents[0]))


def primitive(name, slope):
    made = Primitive(name)
    made.def_impl(lambda x, *, power: x**power)
    made.def_abstract_eval(lambda x, *, power: x)
    mlir.register_lowering(made, mlir.lower_fun(made.impl, multiple_results=False))
    ad.defjvp(made, lambda tangent, x, *, power: slope * tangent * x ** (power - 1))
    return lambda x: made.bind(x, power=3)


rules = wrong_gradient, filtered, wrong_filtered, wrong_filtered_jvp
rules += primitive("cube", 3), primitive("wrong_cube", 2)
print(jax.jit(jax.grad(lambda x: sum(rule(x) for rule in rules).sum()))(x).tolist())


def kernel(x, out):
    out[...] = sine("in_a_kernel", 1, jax.custom_jvp)(x[...])


print(pallas.pallas_call(kernel, jax.ShapeDtypeStruct(x.shape, x.dtype), interpret=True)(x).tolist())
exported = jax.export.export(step)(x, x)
print(exported.call(x, x).tolist(), len(exported.mlir_module_serialized) > 0)
