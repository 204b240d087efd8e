"""Seeing each call of a `torch.autograd.Function`, and of a `torch.library` operator with a registered backward."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from inspect import signature
from typing import Any
from weakref import WeakKeyDictionary

import torch

from gaudit.records.places import innermost, place_of
from gaudit.watch.inside import isolation, journal, places
from gaudit.watch.inside.arguments import parameter_names
from gaudit.watch.inside.on_torch import graphs, internals
from gaudit.watch.inside.on_torch.internals import hidden_from_compiler
from gaudit.watch.inside.on_torch.recording import Watched, before_call, leave_out_as_compiled
from gaudit.watch.inside.sources import source_of
from gaudit.watch.inside.ways import closures_of
from gaudit.watch.messages import Function, Way

_Function: Any = torch.autograd.Function
_BELOW_AN_OVERRIDE = '_torch.autograd.Function.__dict__["apply"].__get__(None, {})'
_FORWARD_MODE = "the program used its jvp; pass it to gaudit.assert_gradients with modes=['forward']"
_codes: WeakKeyDictionary[type, tuple[Any, Function | None]] = WeakKeyDictionary()
_kernels: dict[str, list[Any]] = defaultdict(list)  # Those that `Library.impl` got, by the operator's name.


def install() -> None:
    isolation.forbids_fork.append(torch.accelerator.is_available)  # Autograd then has threads, which a fork would lose.
    graphs.install(lambda owner: owner in _codes or function_of(owner) is None, function_of)

    @functools.partial(hidden_from_compiler, with_callees=False)
    def apply(cls: type, /, *arguments: Any, **keywords: Any) -> Any:
        after_call = _before_function(cls, arguments, keywords)
        result = internals.plain_apply(cls)(*arguments, **keywords)
        if after_call:
            after_call(result)
        return result

    hidden_from_compiler(internals.plain_apply)
    _Function.apply = classmethod(apply)
    internals.wrap_operators(_watched_kernel)
    register_kernel: Callable[..., None] = torch.library.Library.impl

    @functools.wraps(register_kernel)
    def impl(self: Any, op_name: Any, fn: Any, *rest: Any, **settings: Any) -> None:
        register_kernel(self, op_name, fn, *rest, **settings)
        if not places.is_frameworks_own(fn):
            name = op_name if isinstance(op_name, str) else op_name.name()
            _kernels[f"{self.ns}::{name.rpartition('::')[2]}"].append(fn)

    torch.library.Library.impl = impl  # type: ignore[method-assign]


def install_in_compiler() -> None:
    def tell(owner: type) -> None:
        if torch.is_grad_enabled() and (function := function_of(owner)):
            leave_out_as_compiled(function)

    internals.after_inlining(tell)


def _backward_of(owner: Any) -> Any:
    return owner.backward if owner.vjp is _Function.vjp else owner.vjp


def function_of(owner: Any) -> Function | None:
    """None if the backward pass is PyTorch's own, as is the one that a class without any inherits."""
    backward = _backward_of(owner)
    return None if places.is_frameworks_own(backward) else Function("torch", owner.__qualname__, place_of(backward))


@hidden_from_compiler
def _before_function(owner: Any, positional: Sequence[Any], keywords: dict[str, Any]) -> Callable[[Any], None] | None:
    if internals.is_in_forward_mode() and not places.is_frameworks_own(owner.jvp):
        journal.leave_out(Way(Function("torch", owner.__qualname__, place_of(owner.jvp)), label="jvp"), _FORWARD_MODE)
    if not (journal.is_recording and torch.is_grad_enabled()):
        return None
    parts = owner.forward, _backward_of(owner)
    code = getattr(parts[1], "__code__", None)
    if owner not in _codes or _codes[owner][0] is not code:  # The program may have patched it.
        _codes[owner] = code, function_of(owner)
    if (function := _codes[owner][1]) is None:
        return None
    takes_context = owner.setup_context is _Function.setup_context
    if keywords:
        try:
            bound = signature(owner.forward).bind(*[None] * takes_context, *positional, **keywords)
        except TypeError:  # PyTorch has its own words for this.
            return None
        if bound.kwargs or not takes_context:
            bound.apply_defaults()
        positional, keywords = bound.args[takes_context:], bound.kwargs
    is_overridden = getattr(owner.apply, "__func__", None) is not _Function.apply.__func__
    watched = Watched(
        function,
        closures_of(parts),
        internals.plain_apply(owner),
        tuple(map(innermost, parts)),
        lambda count: parameter_names(owner.forward, count, skip=takes_context),
        functools.partial(source_of, owner, form=_BELOW_AN_OVERRIDE if is_overridden else "{}.apply"),
        has_own_vmap=owner.vmap is not _Function.vmap,
    )
    return before_call(watched, positional, keywords)


def _watched_kernel(kernel: Callable[..., Any], operator: Any, backward: Callable[[], Any]) -> Callable[..., Any]:
    @functools.partial(hidden_from_compiler, with_callees=False)
    def watched_kernel(keyset: Any, /, *arguments: Any, **keywords: Any) -> Any:
        after_call = _before_operator(operator, backward(), arguments, keywords)
        result = kernel(keyset, *arguments, **keywords)
        if after_call:
            after_call(result)
        return result

    return watched_kernel


@hidden_from_compiler
def _before_operator(
    operator: Any, backward: Any, positional: Sequence[Any], keywords: dict[str, Any]
) -> Callable[[Any], None] | None:
    watched = journal.is_recording and torch.is_grad_enabled() and _watched_operator(operator, backward)
    return before_call(watched, positional, keywords) if watched else None


@functools.cache
def _watched_operator(operator: Any, backward: Any) -> Watched | None:
    if backward is None or places.is_frameworks_own(backward):
        return None
    name = operator.name()
    authors = [*filter(None, [internals.definition_of(operator)]), *_kernels[name], backward]
    return Watched(
        Function("torch", name, place_of(backward)),
        None,
        operator,
        tuple(map(innermost, authors)),
        lambda count: internals.parameters_of(operator)[:count],
        functools.partial(source_of, f"_torch.ops.{name.replace('::', '.')}", authors=authors),
        tracks_lists=True,
    )
