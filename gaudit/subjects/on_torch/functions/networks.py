"""The few layers that PyTorch takes with less latitude than the library does."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from gaudit.functions.axes import as_tuple


def gelu(x: Tensor, approximate: str) -> Tensor:
    return F.gelu(x, approximate=approximate)


def layer_norm(x: Tensor, normalized_shape: Any, *more: Any) -> Tensor:
    return F.layer_norm(x, as_tuple(normalized_shape), *more)


def rms_norm(x: Tensor, normalized_shape: Any, *more: Any) -> Tensor:
    return F.rms_norm(x, list(as_tuple(normalized_shape)), *more)


def batch_norm(x: Tensor, mean: Any, variance: Any, weight: Any, bias: Any, training: bool, *more: Any) -> Tensor:
    if training:  # PyTorch would write to the running statistics, and the result does not depend on them.
        mean = variance = None
    return F.batch_norm(x, mean, variance, weight, bias, training, *more)
