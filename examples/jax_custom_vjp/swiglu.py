"""SwiGLU with a `custom_vjp` that saves only its inputs, and recomputes the sigmoid in the backward pass."""

import jax


def with_slope(slope_of_silu):
    @jax.custom_vjp
    def swiglu(gate, value):
        return jax.nn.silu(gate) * value

    def forward(gate, value):
        return swiglu(gate, value), (gate, value)

    def backward(saved, upstream):
        gate, value = saved
        sigmoid = jax.nn.sigmoid(gate)
        return upstream * value * slope_of_silu(gate, sigmoid), upstream * gate * sigmoid

    swiglu.defvjp(forward, backward)
    return swiglu


swiglu = with_slope(lambda gate, sigmoid: sigmoid * (1 + gate * (1 - sigmoid)))
forgetful_swiglu = with_slope(lambda gate, sigmoid: sigmoid)
