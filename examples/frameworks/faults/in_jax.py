"""Faults of JAX 0.10.2 on the CPU, shown without gaudit."""

import subprocess
import sys

import jax
import jax.numpy as jnp
from jax.scipy import linalg, special
from showing import show

jax.config.update("jax_enable_x64", True)


def pull(function, x, dtype=jnp.float64):
    return lambda: jax.grad(lambda x: function(x).real.sum())(jnp.array(x, dtype)).astype(jnp.float64)


show("logaddexp", pull(lambda x: jnp.exp(jnp.logaddexp(x, x)), -jnp.inf), 0)
show("digamma", pull(special.digamma, -20.5), 9.82199)
show("sinc", pull(jnp.sinc, [3e-6, 1e-5], jnp.float32), [-9.8696e-6, -3.28987e-5])
show("i0, twice", pull(jax.grad(jnp.i0), 0), 0.5)
show("i0", pull(jnp.i0, 1e-20), 5e-21)
show("det", lambda: pull(jnp.linalg.det, jnp.diag(jnp.arange(4)))()[0, 0], 6)
show("quantile", pull(lambda q: jnp.quantile(jnp.arange(3.0), q), 0.5), 2)
show("pinv", lambda: pull(lambda a: jnp.linalg.pinv(a, rtol=0.3)[0, 1], [[2, 0], [0, 0.5]])()[1, 0], 4 / 15)
show("standardize", pull(jax.nn.standardize, [0, 0], jnp.float16), [0, 0])
show("divide", pull(lambda y: jnp.float16(1e-4) / y, 1e-3, jnp.float16), -100, rtol=0.01)
show("arctan2", pull(lambda y: jnp.arctan2(y, jnp.float16(1e-4)), 1e-4, jnp.float16), 5000, rtol=0.01)
show("softmax", lambda: pull(jax.nn.softmax, jnp.zeros(256), jnp.float16)()[0], 0)
show("det, large", lambda: jnp.linalg.det(jnp.full((3, 3), 100, jnp.float16)), 0)
show("expm", lambda: linalg.expm(jnp.array([[7.8]], jnp.float32))[0, 0], 2440.6)
show("scatter add", lambda: jnp.zeros(1, jnp.float16).at[jnp.zeros(4096, int)].add(1), [4096])
show("scatter max", pull(lambda x: x.at[jnp.zeros(1500, int)].max(1), [0], jnp.float16), [0])
show("broadcast sum", pull(lambda bias: bias + jnp.zeros((31, 31), bias.dtype), 0, "bfloat16"), 961, rtol=0.01)

# It ends its process, so it gets one of its own.
ABORTS = """
import jax, jax.numpy as jnp
x, w = jnp.ones((1, 2, 2, 3, 2)), jnp.ones((1, 2, 2, 2, 3))
jax.lax.conv_general_dilated(x, w, (1, 1, 1), [(0, 0), (0, 0), (1, 1)], (2, 2, 2)).block_until_ready()
"""
show("conv", lambda: subprocess.run([sys.executable, "-c", ABORTS], capture_output=True).returncode, 0)

# These are real functions of a real t, so no convention for complex gradients comes into them.
show("complex arccosh", pull(lambda t: jnp.arccosh(t + 1j), -1), -0.351578)
show("complex sign", pull(lambda t: jnp.sign(t + 1j), 0), 1)
show("power", pull(lambda x: x ** jnp.array(0.0), 0), 0)
show("complex power", lambda: jnp.power(jnp.array(0j), jnp.array(2 + 1j)), 0)
show("complex sinh", lambda: jnp.sinh(1e-20 + 0j).real, 1e-20)
