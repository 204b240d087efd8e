"""The private names of PyTorch that `step` needs beyond those of `watch`. tests/step holds each to its purpose."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from gaudit.watch.inside.calls import Obstacle
from gaudit.watch.inside.on_torch.internals import is_traced, is_transformed

# Each as its owner and its name, to be wrapped.
MODULE_CALL = torch.nn.Module, "_call_impl"
GRAD_SWITCH = torch._C, "_set_grad_enabled"
CLIPPING = torch.nn.utils.clip_grad, "_clip_grads_with_norm_"

_UNDECLARED_VIEWS = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "wait_tensor", "wait_tensors")


class Mode(TorchDispatchMode):
    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # It would import the compiler, which takes seconds, and which leaves a mode alone anyway.


class Signature(NamedTuple):
    space: str
    name: str
    parameters: tuple[str, ...] = ()
    written: tuple[str, ...] = ()
    outs: tuple[str, ...] = ()
    is_view: bool = False
    is_random: bool = False


@cache
def signature_of(op: Any) -> Signature:
    if not isinstance(op, torch._ops.OpOverload):
        return Signature("higher_order", op.name())
    space, name = op._schema.name.split("::")
    arguments, reshapes = op._schema.arguments, torch.Tag.inplace_view in op.tags
    written = [each for each in arguments if each.alias_info and each.alias_info.is_write and not reshapes]
    return Signature(
        space,
        name,
        tuple(each.name for each in arguments),
        tuple(each.name for each in written),
        tuple(each.name for each in written if each.kwarg_only),
        (op.is_view and not written) or reshapes or name in _UNDECLARED_VIEWS,
        torch.Tag.nondeterministic_seeded in op.tags,
    )


@contextmanager
def unseen() -> Iterator[None]:
    """Hide gaudit's own operators from every mode and subclass. Unlike `no_grad`, this is no cut for the recorder."""
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction(), torch._C._DisableFuncTorch():
        yield


def is_wrapper(tensor: Tensor) -> bool:
    """Whether it is of a subclass that has operators of its own, as a DTensor is."""
    return type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__


def inner_of(tensor: Tensor) -> Tensor | None:
    """Return the dense tensor that holds its numbers, if there is just one."""
    if is_traced(tensor) or is_transformed(tensor):
        return None
    if not is_wrapper(tensor):
        return tensor if tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_meta) else None
    names = tensor.__tensor_flatten__()[0] if hasattr(tensor, "__tensor_flatten__") else ()
    inner = [each for name in names if isinstance(each := getattr(tensor, name), Tensor)]
    return inner_of(inner[0]) if len(inner) == 1 else None


def dense(tensor: Tensor) -> Tensor:
    if (inner := inner_of(tensor)) is None:
        raise Obstacle(f"it cannot read the numbers of a {type(tensor).__name__} with the layout {tensor.layout}")
    return inner


def base_of(tensor: Tensor) -> Tensor | None:
    return tensor._base


def is_distributed(tensor: Any) -> bool:
    return isinstance(tensor, getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ()))


def corner_of(tensor: Any) -> tuple[int, ...] | None:
    """Return where this rank's shard of a DTensor starts in the whole."""
    if not is_distributed(tensor):
        return None
    from torch.distributed.tensor._utils import compute_local_shape_and_global_offset

    return tuple(compute_local_shape_and_global_offset(tensor.shape, tensor.device_mesh, tensor.placements)[1])


def group_of(given: Any) -> Any:
    """Return the process group that an operator got, by its name or boxed."""
    groups: Any = torch.distributed.distributed_c10d
    if isinstance(given, str):
        return groups._resolve_process_group(given)
    return torch.distributed.ProcessGroup.unbox(given) if isinstance(given, torch.ScriptObject) else given


def reduction_of(given: Any) -> str:
    """Return the name of the reduction that an operator got, such as `sum`."""
    if isinstance(given, str):
        return given.lower()
    kinds: Any = torch.distributed.ReduceOp.RedOpType
    return str(kinds(given.op() if callable(given.op) else given.op).name.lower())


def is_operators_own(function: type) -> bool:
    """Whether this is the `autograd.Function` that `torch.library` makes for an operator's backward pass."""
    return function.__name__.startswith("GeneratedBackwardFor")


def before_compiled_calls(may_compile: Callable[[], bool]) -> None:
    """Ask before each call of what torch.compile has made. If the answer is no, it runs eagerly."""
    frames: Any = sys.modules["torch._dynamo.eval_frame"]
    choose = frames._callback_from_stance

    def callback_from_stance(callback: Any) -> Any:
        if callback and not may_compile():
            frames._stance = frames.DynamoStance("force_eager")
        return choose(callback)

    frames._callback_from_stance = callback_from_stance
