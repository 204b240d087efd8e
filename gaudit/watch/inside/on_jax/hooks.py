"""Seeing each call of a `custom_vjp` or `custom_jvp`, and each primitive whose rule is not JAX's own."""

import functools
import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp

from gaudit.records.places import is_installed, place_of
from gaudit.watch.inside import ending, isolation, journal, places
from gaudit.watch.inside.arguments import parameter_names
from gaudit.watch.inside.calls import in_words
from gaudit.watch.inside.on_jax import internals, marks, wrappers
from gaudit.watch.inside.on_jax.recording import Watched, marked_call
from gaudit.watch.inside.ways import closures_of, way_of
from gaudit.watch.messages import Function, Way

_NO_REPLAY = "its rule is of a kind that gaudit cannot record; pass a function that calls it to gaudit.assert_gradients"
_RULES_OF_A_CLASS = ("vjp_bwd", "vjp_bwd_retval", "jvp", "linearized", "transpose")
_functions: dict[tuple[str, Any], Function] = {}
_solvers: set[Function] = set()  # Hand-written ones, given to `custom_linear_solve`.


def install() -> None:
    isolation.forbids_fork.append(internals.has_started)
    ending.before_audit.append(_wait_and_try_the_marks)
    for kind in (jax.custom_vjp, jax.custom_jvp):
        kind.__call__ = _watching(kind.__call__)  # type: ignore[method-assign]
    jax.lax.custom_linear_solve = _noting_solvers(jax.lax.custom_linear_solve)
    internals.when_differentiating(_watcher_of)


def _function(name: str, rule: Any, *, is_primitive: bool = False) -> Function:
    if (key := (name, getattr(rule, "__code__", type(rule)))) not in _functions:
        _functions[key] = Function("jax", name, place_of(rule), is_primitive and is_installed(place_of(rule).file))
    return _functions[key]


def _watching(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        rule = journal.is_recording and wrappers.rule_of(self)
        if not rule or (places.is_frameworks_own(rule) and not wrappers.runs_a_tangent_solve(rule)):
            return original(self, *args, **kwargs)
        written = wrappers.as_written(self.fun)
        with suppress(TypeError, ValueError):  # JAX has its own words for this.
            bound = inspect.signature(self.fun).bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = (args, kwargs) if bound.kwargs else (bound.args, {})
        watched = Watched(
            _function(getattr(written, "__qualname__", type(written).__name__), rule),
            closures_of([written, rule]),
            wrappers.callable_alone(self, functools.partial(original, self)),
            (written, rule, wrappers.as_written(getattr(self, "fwd", None) or rule)),
            *wrappers.names_for(self, len(args)),
            named=self,
            static=tuple(self.nondiff_argnums),
            has_forward_mode=isinstance(self, jax.custom_jvp),
        )
        return marked_call(watched, lambda marked: original(self, *marked, **kwargs), args)

    return call


def _noting_solvers(original: Callable[..., Any]) -> Callable[..., Any]:
    """Once it is traced, nothing tells a user's solver from that of `jnp.linalg.solve`."""

    @functools.wraps(original)
    def call(matvec: Any, b: Any, solve: Any, transpose_solve: Any = None, *args: Any, **kwargs: Any) -> Any:
        if journal.is_recording and not places.is_frameworks_own(rule := transpose_solve or solve):
            _solvers.add(_function("custom_linear_solve", rule))
        return original(matvec, b, solve, transpose_solve, *args, **kwargs)

    return call


def _watcher_of(primitive: Any, params: dict[str, Any]) -> Callable[[internals.Bind, Sequence[Any]], Any] | None:
    if not journal.is_recording:
        return None
    if (rule := _hand_written_rule(primitive)) is None:
        _notice_rules_among(primitive, params)
        return None

    def watcher(bind: internals.Bind, operands: Sequence[Any]) -> Any:
        watched = Watched(
            _function(primitive.name, rule, is_primitive=True),
            way_of(params, lambda _: None),
            functools.partial(primitive.bind, **params),
            (rule, *filter(None, map(wrappers.first_hand_written, internals.rules_of(primitive)))),
            parameter_names(primitive.impl, len(operands)),
            settings=params,
        )
        return marked_call(watched, bind, operands)

    return watcher


@functools.cache
def _hand_written_rule(primitive: Any) -> Any:
    return wrappers.first_hand_written(internals.rules_of(primitive))


def _notice_rules_among(primitive: Any, params: dict[str, Any]) -> None:
    """One of JAX's own primitives may carry a user's rule: as an object with methods, as a transpose or as a solver."""
    owner = params.get("_prim")
    name = "custom_root" if hasattr(owner, "tangent_solve") else primitive.name
    if name in ("linear_call", "custom_transpose_call", "custom_root"):
        if caller := places.find_caller():
            journal.leave_out(Way(Function("jax", name, caller)), _NO_REPLAY)
    elif name == "custom_linear_solve":
        for solver in _solvers:
            journal.leave_out(Way(solver), _NO_REPLAY)
    elif owner:
        methods = [getattr(type(owner), name, None) for name in _RULES_OF_A_CLASS]
        if rule := next((each for each in methods if each and not places.is_frameworks_own(each)), None):
            journal.leave_out(Way(_function(type(owner).__qualname__, rule)), _NO_REPLAY)


def _wait_and_try_the_marks() -> None:
    """Let the steps that are under way end, and see that a mark still fires in this version of JAX."""
    if not internals.has_started():
        return
    with suppress(Exception):
        jax.block_until_ready(jax.live_arrays())
    heard: list[Any] = []
    taps = marks.Taps(None, lambda _: lambda *arrays: heard.append(arrays))
    try:
        jax.jit(jax.grad(lambda x: marks.mark([x], [], lambda *_: taps)[0]))(jnp.float32(0)).block_until_ready()
    except Exception as error:
        journal.distrust("jax", in_words(error))
    else:
        if not heard:
            journal.distrust("jax", "its marks do not call back")
