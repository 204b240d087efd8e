"""The private names of JAX that the recorder needs. tests/watch holds each to its purpose, on old and new versions."""

import sys
from collections.abc import Callable, Sequence
from functools import wraps
from types import FrameType
from typing import Any

from jax._src import core, xla_bridge
from jax._src.interpreters import ad, partial_eval

Bind = Callable[[Sequence[Any]], Any]

has_started: Callable[[], bool] = xla_bridge.backends_are_initialized


def is_for_export(context: Any) -> bool:
    """Whether this lowering is for `jax.export`, which refuses callbacks."""
    return bool(context.module_context.lowering_parameters.for_export)


def is_in_a_kernel() -> bool:
    """Whether Pallas is tracing, whose compilers know only their own primitives."""
    frame: FrameType | None = sys._getframe()
    while frame and not frame.f_globals.get("__name__", "").startswith("jax._src.pallas"):
        frame = frame.f_back
    return frame is not None


def keep_known_operands_known(primitive: Any, passed_on: Callable[..., Sequence[Any] | None]) -> None:
    """Partial evaluation makes all results unknown if one operand is. There `passed_on` may give the results."""

    def rule(trace: Any, *tracers: Any, **params: Any) -> Any:
        is_mixed = len({trace.to_jaxpr_tracer(each).is_known() for each in tracers}) > 1
        results = passed_on(*tracers, **params) if is_mixed else None
        return trace.default_process_primitive(primitive, tracers, params) if results is None else list(results)

    partial_eval.custom_partial_eval_rules[primitive] = rule


def rules_of(primitive: Any) -> list[Any]:
    tables = (ad.primitive_transposes, ad.fancy_transposes, ad.primitive_jvps, ad.primitive_linearizations)
    return [table[primitive] for table in tables if primitive in table]


def when_differentiating(
    watcher_of: Callable[[Any, dict[str, Any]], Callable[[Bind, Sequence[Any]], Any] | None],
) -> None:
    """`watcher_of` gets each primitive that is differentiated, and its parameters. It may give what is to bind it."""

    def wrap(process: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(process)
        def process_watched(trace: Any, primitive: Any, operands: Sequence[Any], params: dict[str, Any]) -> Any:
            if (watcher := watcher_of(primitive, params)) is None:
                return process(trace, primitive, operands, params)

            def bind(marked: Sequence[Any]) -> Any:
                with core.take_current_trace():
                    return process(trace, primitive, marked, params)

            with core.set_current_trace(trace):
                return watcher(bind, operands)

        return process_watched

    for kind in (ad.JVPTrace, ad.LinearizeTrace):
        kind.process_primitive = wrap(kind.process_primitive)  # type: ignore[method-assign]
