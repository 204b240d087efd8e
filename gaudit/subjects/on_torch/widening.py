"""Runs plain PyTorch code wholly in float64, whatever types it casts to."""

import sys
from contextlib import ExitStack
from typing import Any, Self

import torch
from torch._C import DispatchKey
from torch._C import _SetExcludeDispatchKeyGuard as _excluded
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

from gaudit.subjects.on_torch.tensors import widest, with_parts


class Widened(TorchDispatchMode):
    """Makes every floating-point type float64, so that a reference's `x.float()` loses no digits."""

    def __init__(self, stated: torch.dtype) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.stated = stated
        self.exits: list[ExitStack] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """PyTorch would spend seconds on importing its compiler, only to switch it off. `__enter__` sees to that."""
        return False

    def __enter__(self) -> Self:
        self.exits.append(stack := ExitStack())
        if len(self.exits) == 1:
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(torch.float64)
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))  # The fused kernels have no second derivative.
            if "torch._dynamo" in sys.modules:
                stack.enter_context(torch.compiler.set_stance("force_eager"))
        super().__enter__()  # type: ignore[no-untyped-call]
        return self

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)  # type: ignore[no-untyped-call]
        self.exits.pop().close()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if (name := func.overloadpacket.__name__) in ("rand", "randn", "rand_like", "randn_like"):
            # The same seed gives other numbers in another type, and these must be the subject's.
            drawn_as = kwargs.get("dtype") or (self.stated if name.endswith("_like") else torch.float32)
            if name.endswith("_like") and args[0].is_complex():
                drawn_as = with_parts(args[0].dtype, drawn_as)
            return _widen(func(*args, **{**kwargs, "dtype": drawn_as}))
        if func.is_view:
            return func(*args, **kwargs)
        written = int(func._schema.is_mutable)
        wide_args = (*args[:written], *map(_widen, args[written:]))
        # A mode switches lazy conjugates and negations off, but kernels such as that of `pinv` make some inside.
        with _excluded(DispatchKey.Conjugate, False), _excluded(DispatchKey.Negative, False):
            return func(*wide_args, **{key: _widen(value) for key, value in kwargs.items()})


def _widen(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value if value.dtype is (wide := widest(value.dtype)) else value.to(wide)
    if isinstance(value, torch.dtype):
        return widest(value)
    return list(map(_widen, value)) if isinstance(value, list) else value
