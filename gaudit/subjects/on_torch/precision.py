"""PyTorch's switches that trade digits for speed. They are off during a call, and afterwards as the user had them.

TF32 has two sets of switches, the older `allow_tf32` and since 2.9 `fp32_precision`, and reading the older ones raises
while the two disagree. So both are set. That goes through `torch._C`, as PyTorch's own `flags` do, because importing
its test utilities freezes the public attributes.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

_MATRIX_PRODUCTS = (("cuda", "matmul"), ("mkldnn", "matmul"))
_ON_THE_CPU = (("mkldnn", "conv"), ("mkldnn", "rnn"))
_IN_CUDNN = (("cuda", "conv"), ("cuda", "rnn"))
_NARROW_SUMS = (
    "allow_fp16_reduced_precision_reduction",
    "allow_bf16_reduced_precision_reduction",
    "allow_fp16_accumulation",
)


@contextmanager
def all_of_float32(device: torch.device) -> Iterator[None]:
    """TF32 keeps 11 of float32's 24 bits, and the precision "medium" 8, on some CPUs too."""
    has_cudnn = device.type == "cuda"
    operators = (*_MATRIX_PRODUCTS, *_ON_THE_CPU, *(_IN_CUDNN if has_cudnn else ()))
    with ExitStack() as stack:
        # Registered first and so put back last, since setting an older switch overwrites the newer ones.
        for backend, operator in operators if hasattr(torch.backends, "fp32_precision") else ():
            stack.callback(_put_back, backend, operator, torch._C._get_fp32_precision_getter(backend, operator))
            torch._C._set_fp32_precision_setter(backend, operator, "ieee")
        stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
        if has_cudnn and _cudnn_allows_tf32():
            stack.callback(torch._C._set_cudnn_allow_tf32, True)
            torch._C._set_cudnn_allow_tf32(False)  # This lets the newer switches follow the general one again.
            for backend, operator in _IN_CUDNN if hasattr(torch.backends, "fp32_precision") else ():
                torch._C._set_fp32_precision_setter(backend, operator, "ieee")
        yield


@contextmanager
def sums_in_float32() -> Iterator[None]:
    """The rounding bound counts on these in cuBLAS's products of half-precision matrices."""
    cublas = torch.backends.cuda.matmul
    with ExitStack() as stack:
        for switch in _NARROW_SUMS:
            if getattr(cublas, switch, False):
                stack.callback(setattr, cublas, switch, True)
                setattr(cublas, switch, False)
        yield


def _cudnn_allows_tf32() -> bool:
    try:
        return torch._C._get_cudnn_allow_tf32()
    except RuntimeError:  # It disagrees with the newer switches, which are off.
        return True


def _put_back(backend: str, operator: str, precision: str) -> None:
    """A switch that is "none" reads as the more general one does, and must go on following that."""
    torch._C._set_fp32_precision_setter(backend, operator, "none")
    if torch._C._get_fp32_precision_getter(backend, operator) != precision:
        torch._C._set_fp32_precision_setter(backend, operator, precision)
