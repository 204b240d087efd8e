"""Recording one call in PyTorch, of an `autograd.Function` or of an operator."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

import torch
from torch._C import _functorch
from torch.utils import _pytree

from gaudit.watch import journal, places
from gaudit.watch.arguments import Arguments, take_apart
from gaudit.watch.calls import UNDER_COMPILE, Call, Function, Source, Tensor
from gaudit.watch.packing import pack
from gaudit.watch.ways import way_of

F = TypeVar("F", bound=Callable[..., Any])

_DEVICES_WITH_AUTOCAST = ("cuda", "cpu")


class Watched(NamedTuple):
    """What the recording of a call needs to know of its function."""

    function: Function
    identity: Hashable  # Tells it from others with the same name and place.
    callee: Any  # What a worker calls.
    names: Callable[[int], list[str]]  # Of so many positional arguments.
    source: Callable[[Arguments], Source]


def hidden_from_compiler(function: F, *, with_callees: bool = False) -> F:
    """Keep torch.compile out of a recorder's frames. `torch.compiler.disable` would spend seconds on importing it."""
    with suppress(AttributeError):  # An older PyTorch.
        frames: Any = torch._C._dynamo.eval_frame
        skip, default = frames._FrameAction.SKIP, frames._FrameAction.DEFAULT
        strategy = frames._FrameExecStrategy(skip, skip if with_callees else default)
        frames.set_code_exec_strategy(function.__code__, strategy)
    return function


@partial(hidden_from_compiler, with_callees=True)
def before_call(watched: Watched, positional: Sequence[Any], keywords: Mapping[str, Any]) -> int | None:
    """Record the call if it is of a new kind, while its inputs are still unwritten, and return its number."""
    if not torch.is_grad_enabled() or not _needs_gradient(positional):
        return None
    journal.count_call(watched.function)
    autocast = _autocast()
    way = (watched.identity, autocast, way_of((*positional, *keywords.items()), _way_of_tensor))
    if not journal.is_new(watched.function, way):
        return None
    call = Call(watched.function, places.find_caller(), autocast=autocast)
    with journal.recording(call), _unseen():
        names = watched.names(len(positional))
        arguments = take_apart(names, positional, keywords, _pytree.tree_map_with_path, torch.is_tensor)
        tensors = arguments.tensors
        call = call._replace(
            settings=arguments.settings,
            inputs=_copies(tensors, "its tensors"),
            varied=tuple(name for name, tensor in tensors.items() if _needs_gradient([tensor])),
            packed=pack(watched.callee, arguments),
            source=watched.source(arguments),
        )
        return journal.add_call(call)
    return None


@partial(hidden_from_compiler, with_callees=True)
def after_call(number: int, result: Any) -> None:
    """Wait for the upstreams. A hook on the node sees them even where the program goes on to write to an output."""
    outputs = [leaf for leaf in _pytree.tree_leaves(result) if torch.is_tensor(leaf)]
    if any(map(_functorch.is_functorch_wrapped_tensor, outputs)):
        return
    with suppress(OSError):
        journal.add_outputs(number, tuple(at for at, output in enumerate(outputs) if output.requires_grad))
    for position, output in enumerate(outputs):
        if output.grad_fn is not None:
            output.grad_fn.register_prehook(partial(_take_upstream, [(number, position, output.output_nr)]))


@partial(hidden_from_compiler, with_callees=True)
def _take_upstream(awaited: list[tuple[int, int, int]], upstreams: Sequence[torch.Tensor | None]) -> None:
    if awaited and upstreams[awaited[0][2]] is not None:
        number, position, place = awaited.pop()
        with suppress(Exception), _unseen():  # The audit has upstreams of its own.
            journal.add_upstream(number, position, _copies({"": upstreams[place]}, "its upstreams")[""])


def _needs_gradient(values: Sequence[Any]) -> bool:
    for value in values:
        if isinstance(value, torch.Tensor):
            if value.requires_grad or (_functorch.is_batchedtensor(value) and _needs_gradient([_inside(value)])):
                return True
        elif type(value) is list and _needs_gradient(value):
            return True
    return False


def _inside(tensor: torch.Tensor) -> torch.Tensor:
    return _functorch.get_unwrapped(tensor)


def _way_of_tensor(value: Any) -> Hashable | None:
    if not isinstance(value, torch.Tensor):
        return None
    if type(value) not in (torch.Tensor, torch.nn.Parameter) or value.layout is not torch.strided:
        return type(value), value.dtype
    return value.dtype, value.device, value.ndim, value.requires_grad, value.is_contiguous()


def _autocast() -> tuple[str, str] | None:
    for device in _DEVICES_WITH_AUTOCAST:
        if torch.is_autocast_enabled(device):
            return device, _name_of(torch.get_autocast_dtype(device))
    return None


@contextmanager
def _unseen() -> Iterator[None]:
    """Selective checkpointing and profilers count operators, and must not count ours."""
    with (
        torch.no_grad(),
        torch._C._DisableTorchDispatch(),
        torch._C.DisableTorchFunction(),
        torch._C._DisableFuncTorch(),
    ):
        yield


def _copies(tensors: Mapping[str, Any], what: str) -> dict[str, Tensor]:
    plain = {name: _plain(name, tensor) for name, tensor in tensors.items()}
    journal.require_room(sum(each.numel() * max(each.itemsize, 4) for each in plain.values()), what)
    return {name: _copy(tensor) for name, tensor in plain.items()}


def _plain(name: str, tensor: torch.Tensor) -> torch.Tensor:
    """Look through the wrappers of `torch.func`. Of a batch that `vmap` maps over, the first member serves."""
    if _functorch.is_functorch_wrapped_tensor(tensor):
        inner = _plain(name, _inside(tensor))
        return inner.select(_functorch.maybe_get_bdim(tensor), 0) if _functorch.is_batchedtensor(tensor) else inner
    kind = type(tensor).__name__
    if kind in ("FakeTensor", "FunctionalTensor"):
        raise journal.Obstacle(UNDER_COMPILE)
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise journal.Obstacle(f"{name} is a {kind}, and gaudit audits plain tensors")
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_meta:
        raise journal.Obstacle(f"{name} is not a dense tensor with values")
    return tensor


def _copy(tensor: torch.Tensor) -> Tensor:
    is_narrow = tensor.is_floating_point() and tensor.itemsize < 4
    values = (tensor.detach().float() if is_narrow else tensor.detach()).numpy(force=True).copy()
    return Tensor(
        values, _name_of(tensor.dtype), None if tensor.is_contiguous() else tensor.stride(), str(tensor.device)
    )


def _name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
