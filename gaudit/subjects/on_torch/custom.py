"""Seeing each call of an `autograd.Function`, and running its `forward` under PyTorch's own autograd."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

import torch
from torch.autograd.function import Function, FunctionCtx, _SingleLevelFunction

Handler: TypeAlias = Callable[
    [type[Function], Callable[..., Any], tuple[Any, ...]], Any
]  # (class, its apply, arguments)


@contextmanager
def intercepted(handle: Handler) -> Iterator[None]:
    """`Function.apply` calls on this base class, so an alias of it that was taken earlier is seen too."""

    def apply(owner: type[Function], *arguments: Any, **keywords: Any) -> Any:
        plain = partial(super(_SingleLevelFunction, owner).apply, **keywords)  # type: ignore[misc]
        is_the_users = not owner.__module__.startswith(("torch.", "gaudit."))
        return plain(*arguments) if not is_the_users or keywords else handle(owner, plain, arguments)

    outer = vars(_SingleLevelFunction).get("apply")
    _SingleLevelFunction.apply = classmethod(apply)  # type: ignore[attr-defined]
    try:
        yield
    finally:
        del _SingleLevelFunction.apply  # type: ignore[attr-defined]
        if outer:
            _SingleLevelFunction.apply = outer  # type: ignore[attr-defined]


def takes_context(owner: type[Function]) -> bool:
    return owner.setup_context is Function.setup_context


def by_autograd(owner: type[Function], _: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """A `Handler` that leaves out the hand-written backward pass."""
    context: Any = FunctionCtx()
    context.needs_input_grad = tuple(isinstance(each, torch.Tensor) and each.requires_grad for each in arguments)
    results = owner.forward(context, *arguments) if takes_context(owner) else owner.forward(*arguments)
    if not takes_context(owner):
        owner.setup_context(context, arguments, results)
    marked = {id(each) for each in getattr(context, "non_differentiable", ())}
    return (
        tuple(each.detach() if id(each) in marked else each for each in results)
        if isinstance(results, tuple)
        else results
    )
