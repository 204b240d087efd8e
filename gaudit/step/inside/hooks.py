"""Where the recorder takes hold of PyTorch."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial, wraps
from inspect import getattr_static
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook

from gaudit.step.inside import internals
from gaudit.step.inside.modes import current_site
from gaudit.step.inside.steps import Steps
from gaudit.step.messages import Compiled, Loaded
from gaudit.watch.inside import ending, journal, on_torch, places
from gaudit.watch.inside.on_torch.internals import hidden_from_compiler, wrap_backward

COMPILED = "it ran code that torch.compile made"
_ESCAPES = ("numpy", "tolist", "data_ptr", "__dlpack__")

_steps: Steps
_recording = ExitStack()  # Closing it takes away the hooks that only the forward passes need.
_has_compiled = False


class _Dispatch(internals.Mode):
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _steps.recorder.dispatch(op, args, kwargs or {})


def install() -> None:
    global _steps
    on_torch.install()  # For the functions that must be audited apart.
    _steps = Steps(journal.tell(Loaded(os.getpid())))
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_start_afresh)
    ending.before_audit.append(_finish)
    _follow_gradients()
    _follow_forward_passes()


def install_in_compiler() -> None:
    def may_compile() -> bool:
        global _has_compiled
        if not (_has_compiled or _steps.is_over) and _steps.recorder.is_recording:
            _has_compiled = True
            journal.tell(Compiled(places.find_caller()))
            if _steps.brief.may_compile:
                _steps.recorder.obstacle, _steps.brief = COMPILED, _steps.brief._replace(steps=1)
                _recording.close()
        _steps.recorder.note_settings()
        return _has_compiled and _steps.brief.may_compile

    internals.before_compiled_calls(may_compile)


def _start_afresh() -> None:
    global _steps
    optimizers, is_over = _steps.optimizers, _steps.is_over
    _steps = Steps(_steps.brief)
    _steps.optimizers = optimizers
    if is_over:  # This fork audits the opaque functions.
        _finish()


def _finish() -> None:
    _steps.finish()
    _steps.recorder.obstacle = "the program has ended"


def _wrap(owner: Any, name: str, around: Callable[..., Any], stack: ExitStack | None = None) -> None:
    """Have `around` called in place of an attribute, with the original as its first argument."""
    found, is_own = getattr_static(owner, name), name in vars(owner)
    original = found.__func__ if isinstance(found, classmethod) else found

    @wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    setattr(owner, name, classmethod(wrapper) if isinstance(found, classmethod) else wrapper)
    if stack:
        stack.callback(partial(setattr, owner, name, found) if is_own else partial(delattr, owner, name))


def _follow_forward_passes() -> None:
    def call_module(call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return _steps.scopes.call_module(call, *args, **kwargs)

    def call_function(apply: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return _steps.scopes.call_function(apply, *args, **kwargs)

    def switch(original: Callable[..., None], enabled: bool) -> None:
        _steps.recorder.modes.is_switched_off = not enabled
        original(enabled)

    def enter_no_grad(original: Callable[..., None], context: Any) -> None:
        _steps.recorder.note_cut(site := current_site())
        _steps.recorder.modes.no_grads.append(site)
        original(context)

    def exit_no_grad(original: Callable[..., None], *args: Any) -> None:
        del _steps.recorder.modes.no_grads[-1:]
        original(*args)

    def detach_in_place(original: Callable[..., Tensor], tensor: Tensor) -> Tensor:
        recorder, inner = _steps.recorder, internals.inner_of(tensor)
        if inner is not None and not (recorder.obstacle or recorder.modes.is_in_function):
            with recorder.at_work("detach_"):
                recorder.memory.cut(inner, inner)
        return original(tensor)

    def escape(original: Callable[..., Any], tensor: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        _steps.recorder.escape(tensor)
        return original(tensor, *args, **kwargs)

    def edge_of(original: Callable[..., Any], tensor: Tensor) -> Any:
        _steps.note_edge(tensor, edge := original(tensor))
        return edge

    _wrap(torch.autograd.graph, "get_gradient_edge", edge_of, _recording)
    _wrap(*internals.MODULE_CALL, call_module, _recording)
    _wrap(torch.autograd.Function, "apply", call_function, _recording)
    _wrap(*internals.GRAD_SWITCH, switch, _recording)
    _wrap(torch.no_grad, "__enter__", enter_no_grad, _recording)
    _wrap(torch.no_grad, "__exit__", exit_no_grad, _recording)
    _wrap(Tensor, "detach_", detach_in_place, _recording)
    for name in _ESCAPES:
        _wrap(Tensor, name, escape, _recording)
    _recording.enter_context(_Dispatch())  # type: ignore[no-untyped-call]


def _follow_gradients() -> None:
    def add_group(original: Callable[..., None], optimizer: Optimizer, /, *args: Any, **kwargs: Any) -> None:
        _steps.optimizers.add(optimizer)
        original(optimizer, *args, **kwargs)

    def clip(original: Callable[..., Any], parameters: Any, max_norm: float, total_norm: Any, *a: Any, **k: Any) -> Any:
        _steps.note_clipping(parameters := _listed(parameters), max_norm, total_norm)
        return original(parameters, max_norm, total_norm, *a, **k)

    def clamp(original: Callable[..., Any], parameters: Any, clip_value: float, *args: Any, **kwargs: Any) -> Any:
        _steps.note_clamping(parameters := _listed(parameters), clip_value)
        return original(parameters, clip_value, *args, **kwargs)

    def unscale(original: Callable[..., None], scaler: Any, optimizer: Optimizer) -> None:
        original(scaler, optimizer)
        if scaler.is_enabled():
            _steps.note_unscaling(optimizer, scaler.get_scale())

    def update(original: Callable[..., None], scaler: Any, *args: Any, **kwargs: Any) -> None:
        if scaler.is_enabled():
            _steps.note_new_scale()
        original(scaler, *args, **kwargs)

    def around_backward(run: Callable[..., Any]) -> Callable[..., Any]:
        @partial(hidden_from_compiler, with_callees=False)
        def run_recorded(*args: Any, **kwargs: Any) -> Any:
            return _steps.run_backward(run, *args, **kwargs)

        return run_recorded

    hidden_from_compiler(Steps.run_backward)
    wrap_backward(around_backward)
    register_optimizer_step_pre_hook(_before_step)
    _wrap(Optimizer, "add_param_group", add_group)
    _wrap(*internals.CLIPPING, clip)
    _wrap(torch.nn.utils, "clip_grads_with_norm_", clip)
    for module in (torch.nn.utils, torch.nn.utils.clip_grad):
        _wrap(module, "clip_grad_value_", clamp)
    _wrap(torch.amp.GradScaler, "unscale_", unscale)
    _wrap(torch.amp.GradScaler, "update", update)


@hidden_from_compiler
def _before_step(optimizer: Optimizer, args: Any, kwargs: Any) -> Any:
    """An optimizer that is given a closure has its gradients only once that has run."""
    closure = kwargs.get("closure", args[1] if len(args) > 1 else None)
    if not callable(closure):
        return _steps.take(optimizer)

    def run_and_take(*more: Any, **settings: Any) -> Any:
        loss = closure(*more, **settings)
        _steps.take(optimizer)
        return loss

    is_named = "closure" in kwargs
    return (args, kwargs | {"closure": run_and_take}) if is_named else ((args[0], run_and_take, *args[2:]), kwargs)


def _listed(parameters: Any) -> list[Tensor]:
    return [parameters] if isinstance(parameters, Tensor) else list(parameters)
