"""The library's functions on PyTorch's own operators.

A function whose signature is PyTorch's is found by its name. The modules here hold the others, which take NumPy's
arguments or which PyTorch lacks. A function's own entry may give its twin instead.
"""

from contextlib import nullcontext

import torch
import torch.nn.functional as F

from gaudit.records.calls import CallList
from gaudit.subjects.on_torch.functions import (
    arithmetic,
    constants,
    indexing,
    matrices,
    networks,
    padding,
    reductions,
    shapes,
)
from gaudit.subjects.on_torch.targets import Arguments, Target, Tensors
from gaudit.subjects.on_torch.tensors import is_inexact, torch_dtype
from gaudit.subjects.tables.graph_runner import Framework, GraphRunner, functions_of

PYTORCH = Framework(
    name="PyTorch",
    module=torch,
    table=functions_of(arithmetic, constants, indexing, matrices, networks, padding, reductions, shapes),
    namespaces=(F, torch.linalg, torch, torch.special),
    dtype_named=torch_dtype,
    tensor_of=lambda values, dtype: torch.tensor(values, dtype=dtype),
    cast=arithmetic.cast,
    is_float=is_inexact,
    promote_types=torch.promote_types,
)


class GraphTarget(Target):
    def __init__(self, calls: CallList) -> None:
        super().__init__(self._call, {})
        self.runner = GraphRunner(calls, PYTORCH)

    def arrange(self, inputs: Tensors, dtype: torch.dtype, widened: bool, device: torch.device) -> Arguments:
        return [inputs, dtype, device], {}

    def _call(self, inputs: Tensors, dtype: torch.dtype, device: torch.device) -> list[torch.Tensor]:
        with nullcontext() if device.type == "cpu" else device:  # Where the graph's constants go.
            return self.runner.run(inputs, dtype)
