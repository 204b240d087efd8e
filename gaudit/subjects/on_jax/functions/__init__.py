"""The library's functions on JAX's own operators.

A function whose signature is JAX's is found by its name. The modules here hold the others, which take PyTorch's
arguments or are composed from `jnp` and `lax`. A function's own entry may give its twin instead.
"""

import jax
import jax.numpy as jnp
import jax.scipy.special

from gaudit.records.dtypes import numpy_dtype
from gaudit.subjects.on_jax.functions import (
    arithmetic,
    convolution,
    losses,
    matrices,
    networks,
    pooling,
    resampling,
    shapes,
)
from gaudit.subjects.tables.graph_runner import Framework, functions_of

JAX = Framework(
    name="JAX",
    module=jax,
    table=functions_of(arithmetic, convolution, losses, matrices, networks, pooling, resampling, shapes),
    namespaces=(jnp, jnp.linalg, jax.nn, jax.scipy.special, jax.lax),
    dtype_named=numpy_dtype,
    tensor_of=jnp.asarray,
    cast=jnp.astype,
    is_float=lambda x: bool(jnp.issubdtype(x.dtype, jnp.inexact)),
    promote_types=jnp.promote_types,
)
