"""Seeing each call of an `autograd.Function`, and running its `forward` under PyTorch's own autograd."""

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeAlias

import torch
from torch.autograd.function import BackwardCFunction, Function, FunctionCtx

# Takes the place of `forward`. It gets the class, the call's context and the arguments of `apply`.
Handler: TypeAlias = Callable[[type[Function], Any, tuple[Any, ...]], Any]


@contextmanager
def intercepted(handle: Handler) -> Iterator[None]:
    """Hand each call of a user's function to `handle`.

    `apply` is built in, and programs keep aliases of it. But each call makes a context, and then looks up `forward`.
    """
    thread = threading.get_ident()

    def made(context: Any) -> None:
        owner = context._forward_cls
        if threading.get_ident() != thread or owner.__module__.startswith(("torch.", "gaudit.")):
            return

        @functools.wraps(owner.forward)
        def forward(*arguments: Any) -> Any:
            pending.close()
            return handle(owner, context, arguments[takes_context(owner) :])

        pending.enter_context(_replaced(owner, "forward", staticmethod(forward)))

    with ExitStack() as pending, _replaced(BackwardCFunction, "__init__", made):
        yield


@contextmanager
def _replaced(owner: type, name: str, value: Any) -> Iterator[None]:
    own = vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        delattr(owner, name) if own is None else setattr(owner, name, own)


def takes_context(owner: type[Function]) -> bool:
    return owner.setup_context is Function.setup_context


def as_written(owner: type[Function], context: Any, arguments: tuple[Any, ...]) -> Any:
    """The `Handler` that changes nothing."""
    return owner.forward(context, *arguments) if takes_context(owner) else owner.forward(*arguments)


def by_autograd(owner: type[Function], context: Any, arguments: tuple[Any, ...]) -> Any:
    """A `Handler` that records `forward`, and makes autograd's gradient of that the call's backward pass."""
    inner: Any = FunctionCtx()
    inner.needs_input_grad = context.needs_input_grad
    with torch.enable_grad():
        aliases = tuple(_Alias.apply(each) if _is_tracked(each) else each for each in arguments)
        returned = as_written(owner, inner, aliases)
    results = returned if isinstance(returned, tuple) else (returned,)
    # The caller's graph gets other tensors, since `apply` gives its results a history of their own.
    outer = {id(each): each.detach() for each in results if _is_tracked(each)}
    outer |= {id(alias): argument for alias, argument in zip(aliases, arguments, strict=True)}

    def outside(values: Sequence[Any]) -> list[Any]:
        return [outer.get(id(each), each) for each in values]

    context.mark_dirty(*outside(getattr(inner, "dirty_tensors", ())))
    context.mark_non_differentiable(*outside(getattr(inner, "non_differentiable", ())))
    context.apply = lambda *upstreams: _pull_back(results, aliases, upstreams)
    context.apply_boxed = lambda upstreams: _pull_back(results, aliases, upstreams)
    return tuple(outside(results)) if isinstance(returned, tuple) else outside(results)[0]


def _pull_back(results: Sequence[Any], arguments: Sequence[Any], upstreams: Sequence[Any]) -> tuple[Any, ...]:
    seeds = [pair for pair in zip(results, upstreams, strict=True) if _is_tracked(pair[0]) and pair[1] is not None]
    if not seeds:
        return (None,) * len(arguments)
    outputs, fed = zip(*seeds, strict=True)
    inputs = list(filter(_is_tracked, arguments))
    found = iter(torch.autograd.grad(outputs, inputs, fed, True, torch.is_grad_enabled(), allow_unused=True))
    return tuple(next(found) if _is_tracked(each) else None for each in arguments)


def _is_tracked(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad


class _Alias(Function):
    """The same memory under a node of its own, which unlike a view's survives a write."""

    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.data

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> torch.Tensor:
        return gradients[0]
