"""The library's functions on JAX's own operators.

A function whose signature is JAX's is found by its name. The modules here hold the others, which take PyTorch's
arguments or are composed from `jnp` and `lax`.
"""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special

from gaudit.records.calls import CallList
from gaudit.records.dtypes import numpy_dtype
from gaudit.subjects.graph_runner import Framework, GraphRunner, functions_of
from gaudit.subjects.jax_functions import arithmetic, images, losses, networks, shapes

_TABLE = functions_of(arithmetic, images, losses, networks, shapes)


def _function_named(name: str) -> Callable[..., Any] | None:
    found = (getattr(namespace, name, None) for namespace in (jnp, jnp.linalg, jax.nn, jax.scipy.special, jax.lax))
    return _TABLE.get(name) or next(filter(callable, found), None)


JAX = Framework(
    name="JAX",
    function_named=_function_named,
    dtype_named=numpy_dtype,
    tensor_of=jnp.asarray,
    cast=jnp.astype,
    is_float=lambda x: bool(jnp.issubdtype(x.dtype, jnp.floating)),
    promote_types=jnp.promote_types,
)


def run_calls(calls: CallList, inputs: Mapping[str, jax.Array], dtype: Any) -> list[jax.Array]:
    """Run a graph, with x64 enabled by the caller. Constants that it makes are of type `dtype`."""
    return GraphRunner(calls, JAX).run(inputs, dtype)
