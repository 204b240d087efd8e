"""Decompositions and products of matrices, with NumPy's arguments."""

from typing import Any

import torch
from torch import Tensor


def _as_hermitian(x: Tensor) -> Tensor:
    """PyTorch's gradient for a Hermitian matrix has an anti-Hermitian part, on which no such matrix can act."""
    if not x.is_complex():
        return x
    change = x - x.detach()
    return x.detach() + (change + change.mH) / 2


def cholesky(x: Tensor, *, upper: bool) -> Any:
    return torch.linalg.cholesky(_as_hermitian(x), upper=upper)


def _mirrored(x: Tensor) -> Tensor:
    frozen = x.detach()
    return frozen.tril(-1) + frozen.tril(-1).mH + frozen.real.tril().triu() + (x - frozen)


def svd(x: Tensor, full_matrices: bool, compute_uv: bool, hermitian: bool) -> Any:
    matrix = _mirrored(x) if hermitian else x
    return torch.linalg.svd(matrix, full_matrices) if compute_uv else torch.linalg.svdvals(matrix)


def qr(x: Tensor, mode: str) -> Any:
    """PyTorch differentiates only the reduced form."""
    q, r = torch.linalg.qr(x)
    if mode == "complete" and (spare := x.shape[-2] - x.shape[-1]) > 0:
        whole = torch.linalg.qr(x.detach(), mode).Q
        return torch.cat([q, whole[..., -spare:]], -1), torch.nn.functional.pad(r, (0, 0, 0, spare))
    return r if mode == "r" else (q, r)


def pinv(x: Tensor, rcond: Tensor | None, hermitian: bool, *, atol: Tensor | None) -> Any:
    return torch.linalg.pinv(_mirrored(x) if hermitian else x, atol=atol, rtol=rcond, hermitian=hermitian)


def cross(a: Tensor, b: Tensor, axisa: int, axisb: int, axisc: int, axis: int | None) -> Any:
    if axis is not None and a.ndim == b.ndim:
        return torch.linalg.cross(a, b, dim=axis)
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis, axis, axis)
    return torch.linalg.cross(*torch.broadcast_tensors(a.movedim(axisa, -1), b.movedim(axisb, -1))).movedim(-1, axisc)
