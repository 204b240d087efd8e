"""Copies of a program's tensors, and tensors made from those copies."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from gaudit.records.dtypes import DTYPES
from gaudit.watch.inside.calls import Obstacle, Tensor
from gaudit.watch.inside.on_torch import internals


def needs_gradient(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return value.requires_grad or (internals.is_mapped(value) and needs_gradient(internals.unwrapped(value)))
    return type(value) in (list, tuple) and any(map(needs_gradient, value))


def is_in_a_batch(tensor: torch.Tensor) -> bool:
    return internals.is_mapped(tensor) or (
        internals.is_transformed(tensor) and is_in_a_batch(internals.unwrapped(tensor))
    )


def oddity(tensor: torch.Tensor) -> str | None:
    """Say what the tensor is, if it is not one that gaudit can copy."""
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return f"a {type(tensor).__name__}"
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_meta:
        return "not a dense tensor with values"
    return None if name_of(tensor.dtype) in DTYPES else name_of(tensor.dtype)


def is_input(value: Any) -> bool:
    """An odd tensor that needs no gradient, such as a quantized weight, is passed on like any other object."""
    return isinstance(value, torch.Tensor) and (needs_gradient(value) or not oddity(value))


def size_of(tensors: Iterable[torch.Tensor]) -> int:
    return sum(
        each.numel() * (max(each.itemsize, 4) if each.is_floating_point() else each.itemsize) for each in tensors
    )


def copy_of(name: str, tensor: torch.Tensor) -> Tensor:
    """Call this within `internals.unseen`."""
    tensor = _plain(tensor)
    if kind := oddity(tensor):
        raise Obstacle(f"{name} is {kind}, and gaudit audits plain tensors")
    if tensor.numel() and not tensor.untyped_storage().nbytes():
        raise Obstacle(f"the memory of {name} has been freed")
    dtype = torch.float32 if tensor.is_floating_point() and tensor.itemsize < 4 else tensor.dtype
    values = tensor.detach().to("cpu", dtype, copy=True, memory_format=torch.contiguous_format).numpy(force=True)
    strides = None if tensor.is_contiguous() else tensor.stride()
    return Tensor(values, name_of(tensor.dtype), strides, str(tensor.device))


def tensor_of(copy: Tensor) -> torch.Tensor:
    from gaudit.records.case import Strides
    from gaudit.subjects.on_torch.tensors import to_tensor, torch_dtype
    from gaudit.subjects.protocol import Given

    given = Given(np.asarray(copy.values), copy.dtype, Strides(copy.strides) if copy.strides else "contiguous")
    return to_tensor(given, torch_dtype(copy.dtype), torch.device(copy.device))


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _plain(tensor: torch.Tensor) -> torch.Tensor:
    """Look through the wrappers of `torch.func`. Of a batch that `vmap` maps over, the first member serves."""
    if not internals.is_transformed(tensor):
        return tensor
    inner = _plain(internals.unwrapped(tensor))
    if not internals.is_mapped(tensor):
        return inner
    return inner.select(internals.mapped_axis(tensor), 0)
