"""Arrays of NumPy, PyTorch and JAX alike. No framework is imported that the caller has not."""

import sys
from typing import Any, TypeAlias

from gaudit.records.dtypes import Array, widen

Tensor: TypeAlias = Any  # In any floating-point type, on any device.

LARGE = 1 << 17  # Elements. A gradient with more stays the tensor that its subject gave.


def is_torch(tensor: object) -> bool:
    return bool((torch := sys.modules.get("torch")) and isinstance(tensor, torch.Tensor))


def to_numpy(tensor: Tensor) -> Array:
    """Return the values as float64, complex128, int64 or bool. They may share the tensor's memory."""
    if is_torch(tensor):
        # In two steps: MPS has no float64, and PyTorch 2.14 gives zeros when asked to move and widen at once.
        tensor = tensor.detach().cpu()
        tensor = (tensor.double() if tensor.is_floating_point() else tensor).numpy(force=True)
    return widen(tensor)
