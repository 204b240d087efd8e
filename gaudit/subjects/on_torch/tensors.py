"""Arrays into PyTorch tensors with real strides, and back."""

import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from gaudit.problems.far_strides import far_strides, untouched
from gaudit.problems.tensors import lay_out
from gaudit.records.dtypes import Array
from gaudit.records.errors import LimitExceeded
from gaudit.records.tensors import LARGE, Tensor
from gaudit.subjects.on_torch.device import CPU, Placement
from gaudit.subjects.protocol import Given


def torch_dtype(name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, name)
    return dtype


def is_inexact(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def with_parts(dtype: torch.dtype, parts: torch.dtype) -> torch.dtype:
    """The type that is real or complex as `dtype` is, with the digits of `parts`, as far as there is one."""
    return torch.promote_types(parts, torch.complex64) if dtype.is_complex else parts


def widest(dtype: torch.dtype) -> torch.dtype:
    return with_parts(dtype, torch.float64) if dtype.is_floating_point or dtype.is_complex else dtype


def to_tensor(given: Given, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Return a fresh tensor that owns its memory, gaps and zero strides included."""
    if given.layout == "contiguous" and given.values.size > LARGE and dtype is torch.float64:
        is_copied = device == CPU and not given.is_spare  # By NumPy, whose huge pages are quicker to fill.
        return torch.from_numpy(np.array(given.values, np.float64, order="C", copy=is_copied or None)).to(device)
    if given.layout == "contiguous" or not given.values.size:
        return torch.tensor(np.asarray(given.values, order="C"), dtype=dtype, device=CPU).to(device)
    if given.layout == "far-strided" and given.values.size > 1:
        return _far_apart(torch.tensor(np.asarray(given.values, order="C"), dtype=dtype, device=CPU), device)
    array = lay_out(given.values, given.values.dtype.name, given.layout)
    strides = [stride // array.itemsize for stride in array.strides]
    span = 1 + sum((size - 1) * stride for size, stride in zip(array.shape, strides, strict=True))
    memory = np.lib.stride_tricks.as_strided(array, (span,), (array.itemsize,))
    flat = torch.tensor(memory, dtype=dtype, device=CPU).to(device)
    return flat.new_empty(0).set_(flat.untyped_storage(), 0, array.shape, strides)


def _far_apart(values: torch.Tensor, device: torch.device) -> torch.Tensor:
    """A GPU cannot reserve memory without taking it, so there it gets no more than a part of what is free."""
    strides, span = far_strides(values.shape)
    if device == CPU:
        flat = torch.frombuffer(untouched(span, values.element_size()), dtype=values.dtype)
    elif device.type == "cuda" and span * values.element_size() < torch.cuda.mem_get_info(device)[0] / 4:
        flat = torch.empty(span, dtype=values.dtype, device=device)
    else:
        raise LimitExceeded(f"{device} has no room for rows that lie so far apart")
    return flat.new_empty(0).set_(flat.untyped_storage(), 0, values.shape, strides).copy_(values)


def to_array(tensor: torch.Tensor) -> Array:
    dense = tensor.detach() if tensor.layout is torch.strided else tensor.detach().to_dense()
    exact = torch.bool if dense.dtype is torch.bool else torch.int64
    wide = widest(dense.dtype) if is_inexact(dense) else exact
    # In two steps: MPS has no float64, and PyTorch 2.14 gives zeros when asked to move and widen at once.
    return dense.cpu().to(wide, copy=True, memory_format=torch.contiguous_format).numpy(force=True)


def to_gradient(tensor: torch.Tensor | None, *, is_ours: bool) -> Tensor | None:
    """A large one stays a tensor. It is copied unless it `is_ours`, since a kernel may fill the same buffer again."""
    if tensor is None or tensor.numel() <= LARGE or tensor.layout is not torch.strided or tensor.is_complex():
        return None if tensor is None else to_array(tensor)
    return tensor.detach() if is_ours else tensor.detach().clone()


def to_arrays(tensors: Sequence[torch.Tensor | None]) -> list[Array | None]:
    return [None if tensor is None else to_array(tensor) for tensor in tensors]


class Copied(NamedTuple):
    tensor: torch.Tensor  # What the subject gets.
    original: torch.Tensor  # Zeros of its shape, which the subject never sees.


class InputCopies:
    """Hands out the tensors of one call, and sees afterwards which of them the subject wrote to."""

    def __init__(self, placement: Placement, watches: bool) -> None:
        self.placement, self.watches = placement, watches
        self.made: list[tuple[str, torch.Tensor, int, Given]] = []

    def make(self, name: str, given: Given, like: torch.Tensor | None = None) -> Copied:
        dtype = torch_dtype(given.dtype) if like is None else like.dtype
        device = self.placement.of(name) if like is None else like.device
        tensor = to_tensor(given, dtype, device)
        if self.watches:
            self.made.append((name, tensor.detach(), tensor._version, given))
        return Copied(tensor, tensor.new_zeros(()).expand(tensor.shape))

    def make_tracked(self, name: str, given: Given, like: torch.Tensor | None = None) -> Copied:
        """Make a copy that requires a gradient. That gradient arrives at the original."""
        tensor, leaf = self.make(name, given, like)
        tracked = standing_for(leaf.requires_grad_(), tensor)
        # A nested backward pass fills `.grad`, and the subject may read that. The reference is weak, to make no cycle.
        leaf.register_post_accumulate_grad_hook(partial(_show_gradient, weakref.ref(tracked)))
        return Copied(tracked, leaf)

    def mutated(self) -> list[str]:
        # The version misses a write through a raw pointer, and the values miss one that changed nothing.
        written = (
            name
            for name, tensor, version, given in self.made
            if tensor._version != version or not _same_values(tensor, to_tensor(given, tensor.dtype, tensor.device))
        )
        return list(dict.fromkeys(written))


def _show_gradient(reference: Callable[[], torch.Tensor | None], leaf: torch.Tensor) -> None:
    if (tracked := reference()) is not None and tracked.shape == leaf.shape:
        tracked.grad = leaf.grad


def standing_for(leaf: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    """Return the tensor, with a gradient that arrives at the leaf."""
    tracked: torch.Tensor = _StandsFor.apply(leaf, lambda: tensor)
    return tracked


class _StandsFor(torch.autograd.Function):
    """Puts a tensor in a leaf's place. Autograd forbids writing to a leaf, and `clone` would lose the strides."""

    @staticmethod
    def forward(ctx: Any, leaf: torch.Tensor, supply: Callable[[], torch.Tensor]) -> torch.Tensor:
        ctx.set_materialize_grads(False)
        return supply()

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None]:
        return gradients[0], None


def is_hand_written(node: Any) -> bool:
    """Whether a node of autograd's graph stands for an `autograd.Function` of the user's, in Python or in C++."""
    return getattr(node, "_forward_cls", _StandsFor) is not _StandsFor or "CppNode" in node.name()


def is_marked_dirty(tensor: torch.Tensor) -> bool:
    """Whether a hand-written function has told autograd that it writes its result to this input."""
    return getattr(tensor.grad_fn, "_forward_cls", _StandsFor) is not _StandsFor


def _same_values(first: torch.Tensor, second: torch.Tensor) -> bool:
    return torch.equal(first, second) or bool(((first == second) | (first.isnan() & second.isnan())).all())
