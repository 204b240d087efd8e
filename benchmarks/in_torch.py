"""The benchmark's graphs in plain PyTorch, so that the peers owe nothing to gaudit's own translation."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch

from gaudit.records.dtypes import Array, numpy_dtype, widen

_FUNCTIONS = {
    **vars(torch),
    **vars(torch.nn.functional),
    "softmax": lambda x, axis: x.softmax(axis),
    "max": lambda x, axis: x.amax(axis),
    "gather_rows": lambda table, ids: table.index_select(0, ids),
    "stop_gradient": torch.Tensor.detach,
}


def torch_function(graph: str, names: Iterable[str], params: Mapping[str, Any]) -> Callable[..., torch.Tensor]:
    """Return a one-line graph, from this repository's own files, as a function of its inputs."""
    function: Callable[..., torch.Tensor] = eval(f"lambda {', '.join(names)}: {graph}", {**_FUNCTIONS, **params})
    return function


def to_torch(array: Array, requires_grad: bool = False) -> torch.Tensor:
    """Convert by way of a wide type, since PyTorch does not read ml_dtypes' bfloat16."""
    return torch.tensor(widen(array)).to(getattr(torch, array.dtype.name)).requires_grad_(requires_grad)


def to_numpy(tensor: torch.Tensor) -> Array:
    wide = tensor.detach().double() if tensor.is_floating_point() else tensor
    return np.array(wide.numpy(), numpy_dtype(str(tensor.dtype).removeprefix("torch.")))
