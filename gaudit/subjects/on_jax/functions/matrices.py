"""Decompositions of matrices, and distances."""

from typing import Any

import jax.numpy as jnp
import jax.scipy.linalg
from jax import Array, lax

from gaudit.records.errors import Unsupported


def matrix_exp(x: Array) -> Any:
    if x.dtype in (jnp.float16, jnp.bfloat16):
        raise Unsupported(f"JAX has no matrix_exp in {x.dtype}")
    return jax.scipy.linalg.expm(x)


def _mirrored(x: Array) -> Array:
    """JAX would read both triangles."""
    frozen = lax.stop_gradient(x)
    below = jnp.tril(frozen, -1)
    return below + below.mT.conj() + jnp.tril(jnp.triu(frozen.real)) + (x - frozen)


def eigh(x: Array, UPLO: str) -> Any:
    return jnp.linalg.eigh(_mirrored(x if UPLO.upper() == "L" else x.mT))


def eigvalsh(x: Array, UPLO: str) -> Any:
    return jnp.linalg.eigvalsh(_mirrored(x if UPLO.upper() == "L" else x.mT.conj()))


def _with_spare_columns(columns: Array, whole: Array) -> Array:
    """JAX differentiates only the reduced forms."""
    return jnp.concatenate([columns, whole[..., columns.shape[-1] :]], -1)


def svd(x: Array, full_matrices: bool, compute_uv: bool, hermitian: bool) -> Any:
    matrix = _mirrored(x) if hermitian else x
    if not compute_uv:
        return jnp.linalg.svdvals(matrix)
    u, values, vh = jnp.linalg.svd(matrix, full_matrices=False)
    if not full_matrices:
        return u, values, vh
    whole_u, _, whole_vh = jnp.linalg.svd(lax.stop_gradient(matrix))
    return _with_spare_columns(u, whole_u), values, _with_spare_columns(vh.mT, whole_vh.mT).mT


def qr(x: Array, mode: str) -> Any:
    q, r = jnp.linalg.qr(x)
    if mode == "complete":
        whole_q, whole_r = jnp.linalg.qr(lax.stop_gradient(x), mode="complete")
        return _with_spare_columns(q, whole_q), _with_spare_columns(r.mT, whole_r.mT).mT
    return r if mode == "r" else (q, r)


def pinv(x: Array, rcond: Array | None, hermitian: bool, *, atol: Array | None) -> Array:
    if atol is not None:
        raise Unsupported("JAX's pinv takes no 'atol'")
    return jnp.linalg.pinv(_mirrored(x) if hermitian else x, rcond)


def solve_triangular(a: Array, b: Array, *, upper: bool, left: bool, unitriangular: bool) -> Array:
    stack = jnp.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (jnp.broadcast_to(x, stack + x.shape[-2:]) for x in (a, b))
    return lax.linalg.triangular_solve(a, b, left_side=left, lower=not upper, unit_diagonal=unitriangular)


def cdist(a: Array, b: Array, p: float, compute_mode: str) -> Array:
    """JAX has none. Its norm has no finite slope at 0, so each difference of 0 is kept out of it."""
    differences = a[..., :, None, :] - b[..., None, :, :]
    if p in (0, 1, jnp.inf):
        return jnp.linalg.vector_norm(differences, axis=-1, ord=p)  # type: ignore[arg-type]

    def power(x: Array, exponent: float) -> Array:
        return jnp.where(x == 0, 0, jnp.where(x == 0, 1, x) ** exponent)

    sizes = jnp.abs(differences).astype(jnp.promote_types(differences.dtype, jnp.float32))  # A half type spoils 1 / p.
    return power(power(sizes, p).sum(-1), 1 / p).astype(differences.dtype)
