"""Faults of MLX 0.32.5 on the CPU, shown without gaudit."""

import math

import mlx.core as mx
import numpy as np
from mlx import nn
from showing import show

mx.set_default_device(mx.cpu)
mx.disable_compile()


def slope(function):
    return mx.grad(lambda x: mx.real(function(x)).sum())


def pull(function, x, dtype=mx.float32):
    return lambda: slope(function)(mx.array(np.array(x), dtype))


def assign(row):
    x = mx.zeros((3, 3))
    x[mx.array([2, 0]), 1:] = row
    return x


show("logaddexp", pull(lambda x: mx.exp(mx.logaddexp(x, x)), -math.inf), 0)
show("full", pull(lambda x: mx.full((2, 3), x), [1, 2, 3]), [2, 2, 2])
show("astype", pull(lambda x: x * x.astype(mx.int32), [2.5]), [2])
show("power", pull(lambda x: x**0 + x, [0]), [1])
show("scatter maximum", pull(lambda x: x.at[mx.array([0])].maximum(x), [1]), [1])
show("mean", lambda: mx.full(8, 10_000, mx.float16).mean(), 10_000)
show("BatchNorm", pull(nn.BatchNorm(1, affine=False), [[0], [0]], mx.float16), [[0], [0]])
show("cumprod, large", pull(mx.cumprod, [100, 100, 6], mx.float16), [701, 700, 10_000])
small = mx.array(1e-4, mx.float16)
show("divide", pull(lambda y: small / y, 1e-4, mx.float16), -10_000, rtol=0.01)
show("arctan2", pull(lambda y: mx.arctan2(y, small), 1e-4, mx.float16), 5000, rtol=0.01)
show("rsqrt", pull(mx.rsqrt, 5e-4, mx.float16), -44_721, rtol=0.01)
show("elu, large", pull(nn.elu, [100]), [1])
show("assignment", pull(assign, [1, 1]), [2, 2])

# These are real functions of a real t, so no convention for complex gradients comes into them.
show("complex cumprod", pull(lambda t: mx.cumprod(mx.stack([t * 1j, mx.array(1j)]))[1], 2), -1)
show("complex sign", pull(lambda t: mx.sign(t + 1j), 0), 1)
show("complex abs, twice", pull(slope(lambda t: mx.abs(t + 1j)), 0), 1)
show("complex prod, twice", pull(slope(lambda t: mx.prod(mx.stack([t * 1j, t + 0j, mx.array(1j)]))), 1), -2)
show("complex norm", lambda: mx.linalg.norm(mx.array([3 + 4j]), 1).dtype == mx.float32, True)

# The last few digits.
show("huber_loss", pull(lambda x: nn.losses.huber_loss(x, mx.zeros(1)), [1e-8]), [1e-8])
show("elu", lambda: nn.elu(mx.array(-1e-9)), -1e-9)
show("erf", lambda: mx.erf(mx.array(1e-9)), 2e-9 / math.sqrt(math.pi))
show("cumprod", pull(lambda x: mx.cumprod(x)[1], [1e-25, 1e-25]), [1e-25, 1e-25])
show("sum", lambda: mx.full(2**18, 1.1).sum(), 1.1 * 2**18)
firsts = mx.zeros(4096, mx.int32)
show("scatter add", lambda: mx.zeros(1, mx.float16).at[firsts].add(mx.ones(4096, mx.float16)), [4096])
ones = mx.ones(512, mx.bfloat16)
show("cumsum", lambda: mx.cumsum(ones)[-1].item(), 512)
show("softmax", lambda: mx.softmax(ones).sum().item(), 1)
signs = mx.array([[1.5]] * 1003 + [[-1.5]] * 998, mx.bfloat16)
show("BatchNorm, mean", lambda: nn.BatchNorm(1, affine=False)(signs).astype(mx.float32).sum() + 1, 1, rtol=1)
half_slope = pull(mx.logcumsumexp, [100, 100], mx.bfloat16)
show("logcumsumexp", lambda: half_slope().astype(mx.float32), [1.5, 0.5], rtol=0.05)
show("log2", pull(mx.log2, 1, mx.float64), 1 / math.log(2), rtol=1e-12)
wide = mx.array(np.array([1, 2]), mx.float64)
show("rms_norm", lambda: mx.fast.rms_norm(wide, None, 0), np.array([1, 2]) / math.sqrt(2.5), rtol=1e-12)
show("selu", lambda: nn.selu(wide[0]), 1.0507009873554805, rtol=1e-12)
