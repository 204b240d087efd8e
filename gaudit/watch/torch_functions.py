"""The recorder of `torch.autograd.Function`, in both of its styles."""

import functools
from typing import Any
from weakref import WeakKeyDictionary

import torch

from gaudit.watch import journal, places
from gaudit.watch.arguments import parameter_names
from gaudit.watch.calls import UNDER_COMPILE, Call, Function
from gaudit.watch.sources import source_of
from gaudit.watch.torch_calls import Watched, after_call, before_call, hidden_from_compiler
from gaudit.watch.ways import closures_of

_Function: Any = torch.autograd.Function
_described: WeakKeyDictionary[type, tuple[Function, Any] | None] = WeakKeyDictionary()


def install() -> None:
    original = vars(_Function)["apply"]

    @hidden_from_compiler
    @functools.wraps(original)
    def apply(cls: type, *args: Any, **kwargs: Any) -> Any:
        watched = _watched(cls)
        number = before_call(watched, args, kwargs) if watched else None
        result = original.__get__(None, cls)(*args, **kwargs)
        if number is not None:
            after_call(number, result)
        return result

    _Function.apply = classmethod(apply)


def install_in_compiler() -> None:
    """The compiler inlines a function without calling its `apply`, and the report should still name it."""
    from torch._dynamo.variables.misc import AutogradFunctionVariable

    original = AutogradFunctionVariable.call_apply

    @functools.wraps(original)
    def call_apply(self: Any, *args: Any, **kwargs: Any) -> Any:
        watched = _watched(self.fn_cls)
        if watched and torch.is_grad_enabled() and journal.is_new(watched.function, UNDER_COMPILE):
            with journal.recording(Call(watched.function, places.find_caller())):
                raise journal.Obstacle(UNDER_COMPILE)
        return original(self, *args, **kwargs)

    AutogradFunctionVariable.call_apply = call_apply  # type: ignore[method-assign]


@functools.partial(hidden_from_compiler, with_callees=True)
def _watched(cls: Any) -> Watched | None:
    if cls not in _described:
        _described[cls] = _describe(cls)
    if (described := _described[cls]) is None:
        return None
    function, identity = described
    return Watched(
        function,
        identity,
        cls,
        lambda count: parameter_names(cls.forward, count, skip=cls.setup_context is _Function.setup_context),
        lambda arguments: source_of(cls, arguments, method=".apply"),
    )


def _describe(cls: Any) -> tuple[Function, Any] | None:
    backward = cls.backward if cls.vjp is _Function.vjp else cls.vjp
    if places.is_frameworks_own(backward):  # So is the one that a class without a backward pass inherits.
        return None
    return Function("torch", cls.__qualname__, places.place_of(backward)), closures_of([cls.forward, backward])
