"""The private names of PyTorch that the recorder needs. tests/watch holds each to its purpose."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps
from typing import Any, TypeVar

import torch
from torch._C import _functorch
from torch._library import autograd, custom_ops
from torch.utils import _pytree

F = TypeVar("F", bound=Callable[..., Any])

leaves_of: Callable[[Any], list[Any]] = _pytree.tree_leaves
map_with_paths: Any = _pytree.tree_map_with_path
is_transformed = _functorch.is_functorch_wrapped_tensor  # By `torch.func`.
is_mapped = _functorch.is_batchedtensor
is_in_an_old_batch = _functorch.is_legacy_batchedtensor  # As the upstreams of `jacobian(vectorize=True)` are.
unwrapped = _functorch.get_unwrapped
mapped_axis = _functorch.maybe_get_bdim
_APPLY = vars(torch.autograd.Function)["apply"]


def plain_apply(owner: type) -> Callable[..., Any]:
    """PyTorch's own `apply`, whatever the class or the recorder has put over it."""
    apply: Callable[..., Any] = _APPLY.__get__(None, owner)
    return apply


def hidden_from_compiler(function: F, *, with_callees: bool = True) -> F:
    """Keep torch.compile out of a recorder's frames. `torch.compiler.disable` would spend seconds on importing it."""
    frames: Any = torch._C._dynamo.eval_frame
    skip, default = frames._FrameAction.SKIP, frames._FrameAction.DEFAULT
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip if with_callees else default))
    return function


@contextmanager
def unseen() -> Iterator[None]:
    """Selective checkpointing and profilers count operators, and must not count ours."""
    with (
        torch.no_grad(),
        torch._C._DisableTorchDispatch(),
        torch._C.DisableTorchFunction(),
        torch._C._DisableFuncTorch(),
    ):
        yield


def is_traced(tensor: torch.Tensor) -> bool:
    return type(tensor).__name__ in ("FakeTensor", "FunctionalTensor")


def class_of(node: Any) -> Any:
    """The `autograd.Function` that a node of autograd's graph belongs to, if any."""
    return getattr(node, "_forward_cls", None)


def is_in_forward_mode() -> bool:
    return bool(torch.autograd.forward_ad._current_level >= 0)


def is_in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def wrap_backward(wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    """Both `backward` and `grad` go through this function, whose first argument holds their outputs."""
    engine: Any = torch.autograd
    engine._engine_run_backward = wrap(engine._engine_run_backward)


def wrap_operators(wrap: Callable[[Callable[..., Any], Any, Callable[[], Any]], Callable[..., Any]]) -> None:
    """`wrap` gets the autograd kernel of each `torch.library` operator, the operator, and a getter of its backward."""
    make = autograd.make_autograd_impl
    autograd.make_autograd_impl = lambda op, info: wrap(make(op, info), op, lambda: info._backward_fn)


def parameters_of(operator: Any) -> list[str]:
    return [argument.name for argument in operator._schema.arguments]


def definition_of(operator: Any) -> Any:
    """The function that `custom_op` decorated, if it made the operator."""
    return getattr(custom_ops.OPDEFS.get(operator.name()), "_init_fn", None)


def after_inlining(tell: Callable[[Any], None]) -> None:
    """The compiler inlines a function without calling its `apply`. `tell` gets the class."""
    variable = sys.modules["torch._dynamo.variables.misc"].AutogradFunctionVariable
    inline = variable.call_apply

    @wraps(inline)
    def call_apply(self: Any, *arguments: Any, **keywords: Any) -> Any:
        result = inline(self, *arguments, **keywords)
        tell(self.fn_cls)
        return result

    variable.call_apply = call_apply


def collectives_so_far() -> int | None:
    """A number that grows with each collective of this process, and None if it has no process group."""
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return None
    total = 0
    groups: list[Any] = list(torch.distributed.distributed_c10d._world.pg_map)
    for group in groups:
        with suppress(RuntimeError):  # Some backends keep no count.
            total += group._get_sequence_number_for_group()
    return total


@contextmanager
def without_hooks(tensor: torch.Tensor) -> Iterator[None]:
    """A hook on a parameter is no part of the function, and may step an optimizer."""
    with ExitStack() as stack:
        for hooks in filter(None, (tensor._backward_hooks, tensor._post_accumulate_grad_hooks)):
            stack.callback(hooks.update, dict(hooks))
            hooks.clear()
        yield
