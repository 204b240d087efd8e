"""The private names of JAX that the recorder needs. tests/watch holds each to its purpose."""

import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import wraps
from itertools import compress, dropwhile
from types import FrameType
from typing import Any

from jax._src import core, xla_bridge
from jax._src.interpreters import ad, partial_eval

Bind = Callable[[Sequence[Any]], Any]

_DIFFERENTIATING = ("jvp", "_jvp", "vjp", "_vjp", "linearize")

has_started: Callable[[], bool] = xla_bridge.backends_are_initialized


def is_for_export(context: Any) -> bool:
    """Whether this lowering is for `jax.export`, which refuses callbacks."""
    return bool(context.module_context.lowering_parameters.for_export)


def is_in_a_kernel() -> bool:
    """Whether Pallas is tracing, whose compilers know only their own primitives."""
    return any(str(frame.f_globals.get("__name__")).startswith("jax._src.pallas") for frame in _frames())


def is_differentiated_by(codes: Collection[Any]) -> bool:
    """Whether the differentiation that is under way was started from within one of these functions."""

    def starts_none(frame: FrameType) -> bool:
        return frame.f_code.co_name not in _DIFFERENTIATING or frame.f_globals.get("__name__") != "jax._src.api"

    return any(frame.f_code in codes for frame in dropwhile(starts_none, _frames()))


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        yield frame
        frame = frame.f_back


def keep_known_operands_known(primitive: Any, passed_on: Callable[..., Sequence[Any] | None]) -> None:
    """Partial evaluation makes all results unknown if one operand is. There `passed_on` may give the results."""

    def rule(trace: Any, *tracers: Any, **params: Any) -> Any:
        is_mixed = len({trace.to_jaxpr_tracer(each).is_known() for each in tracers}) > 1
        results = passed_on(*tracers, **params) if is_mixed else None
        return trace.default_process_primitive(primitive, tracers, params) if results is None else list(results)

    partial_eval.custom_partial_eval_rules[primitive] = rule


def drop_unused_operands(primitive: Any, params_for: Callable[..., dict[str, Any]]) -> None:
    """Its first operands are its results. `params_for` gets which of those are used, and its parameters."""

    def rule(used: Sequence[bool], *rest: Any) -> Any:
        equation = rest[-1]
        needed = [*used, *[any(used)] * (len(equation.invars) - len(used))]
        operands, results = list(compress(equation.invars, needed)), list(compress(equation.outvars, used))
        smaller = equation.replace(invars=operands, outvars=results, params=params_for(used, **equation.params))
        return needed, smaller if any(used) else None

    partial_eval.dce_rules[primitive] = rule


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
