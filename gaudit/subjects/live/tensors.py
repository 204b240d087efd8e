"""Live tensors of PyTorch, JAX and NumPy, in the terms of a spec. No framework is imported that the caller has not."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gaudit.records.case import Layout
from gaudit.records.dtypes import Array, dtype_named
from gaudit.records.errors import GauditError
from gaudit.records.kinds import SubjectKind
from gaudit.records.tensors import is_torch, to_numpy


def kind_of(value: Any) -> SubjectKind | None:
    """The framework of a tensor, and None for any other value."""
    if is_torch(value):
        return "torch"
    if (jax := sys.modules.get("jax")) and isinstance(value, jax.Array):
        return None if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key) else "jax"
    return "numpy" if isinstance(value, np.ndarray | np.generic) else None


def framework_behind(owner: object) -> SubjectKind | None:
    """The framework of whose classes this is a subclass or an instance."""
    bases = (owner if isinstance(owner, type) else type(owner)).__mro__
    packages = {base.__module__.partition(".")[0] for base in bases}
    if "torch" in packages:
        return "torch"
    return "jax" if packages & {"jax", "jaxlib"} else None


def requires_grad(tensor: Any) -> bool:
    return bool(getattr(tensor, "requires_grad", False))


def is_inexact(tensor: Any) -> bool:
    return any(kind in str(tensor.dtype) for kind in ("float", "complex"))


def dtype_of(tensor: Any) -> str:
    return dtype_named(getattr(tensor.dtype, "name", None) or str(tensor.dtype))


def device_of(tensor: Any) -> str | None:
    """The device as its framework names it. A NumPy array has none, and a sharded JAX array gets its first."""
    if kind_of(tensor) != "jax":
        return str(tensor.device) if kind_of(tensor) == "torch" else None
    device = min(tensor.devices(), key=lambda each: each.id)
    name = f"{device.platform}:{sys.modules['jax'].devices(device.platform).index(device)}"
    return "cpu" if name == "cpu:0" else name


def layout_of(tensor: Any) -> Layout:
    """The nearest of the layouts that a spec can name."""
    if kind_of(tensor) == "jax" or not tensor.ndim:
        return "contiguous"
    axes = list(range(tensor.ndim))
    if _is_dense(tensor, axes):
        return "contiguous"
    if tensor.ndim > 2 and _is_dense(tensor, [0, *axes[2:], 1]):
        return "channels-last"
    last_two_swapped = [*axes[:-2], *reversed(axes[-2:])]
    return "transposed" if _is_dense(tensor, axes[::-1]) or _is_dense(tensor, last_two_swapped) else "strided"


def plain(value: Any) -> Any:
    """Turn the tensors and dtypes anywhere inside a value into what a spec holds."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    if kind_of(value):
        return to_array(value)
    if isinstance(value, np.dtype | type):
        return np.dtype(value).name
    return str(value) if type(value).__module__ == "torch" else value


def to_array(tensor: Any) -> Array:
    if is_torch(tensor) and tensor.layout is not sys.modules["torch"].strided:
        hint = "pass it dense, and convert it in the function"
        raise GauditError(f"an input is a {tensor.layout} tensor", hint=hint)
    is_widened = str(tensor.dtype).endswith(("float32", "float16"))  # Which is a copy already.
    return np.array(to_numpy(tensor), order="C", copy=not is_widened or None)


def _is_dense(tensor: Any, order: Sequence[int]) -> bool:
    if kind_of(tensor) == "torch":
        return bool(tensor.permute(*order).is_contiguous())
    return bool(tensor.transpose(order).flags.c_contiguous)
