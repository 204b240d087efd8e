"""Watching what PyTorch's operators allocate, in both passes."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from gaudit.problems.far_strides import FAR
from gaudit.records.errors import LimitExceeded

_FILLING = {"zeros", "new_zeros", "zeros_like", "full", "new_full", "zero_", "fill_", "copy_", "clone", "_to_copy"}


class _Watching(TorchDispatchMode):
    """It leaves compiled code as it is, and does not import the compiler."""

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


class Allocations(_Watching):
    """Tells how many elements the storage of each result has."""

    def __init__(self, tell: Callable[[int], object]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.tell = tell

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        results = operator(*args, **kwargs or {})
        for each in results if isinstance(results, tuple | list) else [results]:
            if type(each) is torch.Tensor and each.layout is torch.strided:
                self.tell(each.untyped_storage().nbytes() // each.element_size())
        return results


class KeptUntouched(_Watching):
    """Refuses to fill all the memory between far rows, as a deep copy or the backward pass of `as_strided` would."""

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operator.__name__.partition(".")[0] in _FILLING:
            shapes = (each.shape if isinstance(each, torch.Tensor) else each for each in args)
            if any(isinstance(shape, tuple | list) and math.prod(shape) >= FAR for shape in shapes):
                raise LimitExceeded("the subject fills the memory between the rows")
        return operator(*args, **kwargs or {})
