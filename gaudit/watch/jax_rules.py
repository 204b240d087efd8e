"""The recorder of `jax.custom_vjp` and `jax.custom_jvp`."""

import functools
import inspect
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax._src.tree_util import _registry as pytree_classes

from gaudit.watch import journal, orders, packing, places, reducers
from gaudit.watch.arguments import parameter_names, take_apart
from gaudit.watch.calls import Call, Function, Tensor
from gaudit.watch.jax_taps import Listener, mark_inputs, mark_output
from gaudit.watch.sources import source_of
from gaudit.watch.ways import closures_of, innermost, way_of

_KINDS = (jax.custom_vjp, jax.custom_jvp)
_functions: dict[tuple[str, Any], Function] = {}
_recordings: dict[Hashable, "_Recording"] = {}
_settled: set[Hashable] = set()  # Kinds of call that need no marks any more.


def install() -> None:
    for kind in _KINDS:
        kind.__call__ = _watching(kind.__call__)  # type: ignore[method-assign]
    reducers.REDUCERS.append(_reduce)
    packing.REGISTRIES.append(lambda met: (_Registration.of(kind) for kind in met if _is_users_pytree(kind)))


def _watching(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        rule = _rule_of(self)
        if rule is None or places.is_frameworks_own(rule):
            return original(self, *args, **kwargs)
        try:
            bound = inspect.signature(self.fun).bind(*args, **kwargs) if kwargs else None
        except (TypeError, ValueError):  # JAX has its own words for this.
            return original(self, *args, **kwargs)
        if bound and not bound.kwargs:
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        leaves, structure = jax.tree.flatten(args)
        if not any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):  # Then nothing is differentiated.
            return original(self, *args, **kwargs)
        site = _Site(self, rule, args, leaves)
        if site.kind in _settled:
            return original(self, *args, **kwargs)
        return site.marked(original(self, *jax.tree.unflatten(structure, site.with_marks(leaves)), **kwargs))

    return call


def _rule_of(custom: Any) -> Any:
    rule: Any = custom.bwd if isinstance(custom, jax.custom_vjp) else custom.jvp
    if getattr(rule, "__qualname__", "") == "custom_jvp.defjvps.<locals>.jvp":
        return next(filter(None, inspect.getclosurevars(rule).nonlocals["jvps"]), None)
    return rule


class _Site:
    """One call in Python. Under `jit` and `scan` it is differentiated later, if at all, and may run many times."""

    def __init__(self, custom: Any, rule: Any, args: tuple[Any, ...], leaves: Sequence[Any]) -> None:
        self.custom, self.rule, self.args = custom, rule, args
        written = innermost(custom.fun)
        name = getattr(written, "__qualname__", type(written).__name__)
        if (key := (name, getattr(innermost(rule), "__code__", type(rule)))) not in _functions:
            _functions[key] = Function("jax", name, places.place_of(rule))
        self.function = _functions[key]
        self.way = closures_of([custom.fun, rule]), way_of(leaves, _way_of_array)
        self.kind = self.function, self.way, tuple(map(type, leaves))
        self.recording: _Recording | None = None

    def with_marks(self, leaves: Sequence[Any]) -> list[Any]:
        self.caller = places.find_caller()
        marked = iter(mark_inputs([leaf for leaf in leaves if _is_array(leaf)], self._on_varied))
        pairs = ((leaf, next(marked) if _is_array(leaf) else leaf) for leaf in leaves)
        return [mark if _is_traced_float(leaf) else leaf for leaf, mark in pairs]

    def marked(self, result: Any) -> Any:
        leaves, structure = jax.tree.flatten(result)
        arrays = [at for at, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)]
        for position, at in enumerate(arrays):
            if _is_traced_float(leaves[at]):
                leaves[at] = mark_output(leaves[at], functools.partial(self._on_upstream, position))
        return jax.tree.unflatten(structure, leaves)

    def _on_varied(self, varied: list[bool]) -> Listener | None:
        way = (self.way, tuple(varied))
        if journal.is_new(self.function, way):
            with journal.recording(call := Call(self.function, self.caller)):
                _recordings[self.function, way] = _Recording(self._described(call, varied))
        recording = self.recording = _recordings.get((self.function, way))
        wants_values = recording and recording.number is None
        if not wants_values and not orders.most_calls:
            _settled.add(self.kind)
            return None

        def listen(*values: Any) -> None:
            journal.count_call(self.function)
            if recording:
                recording.take_inputs(values)

        return listen

    def _on_upstream(self, position: int) -> Listener | None:
        is_wanted = self.recording and position not in self.recording.fed
        return functools.partial(self.recording.take_upstream, position) if self.recording and is_wanted else None

    def _described(self, call: Call, varied: list[bool]) -> Call:
        """Return all of the call but the values of its inputs, whose names are in place."""
        names = parameter_names(self.custom.fun, len(self.args))
        arguments = take_apart(names, self.args, {}, jax.tree.map_with_path, _is_array)
        size = sum(each.size * max(each.dtype.itemsize, 4) for each in arguments.tensors.values())
        journal.require_room(size, "its arrays")
        return call._replace(
            settings=arguments.settings,
            inputs={name: Tensor(None, str(array.dtype)) for name, array in arguments.tensors.items()},
            varied=tuple(name for name, is_varied in zip(arguments.tensors, varied, strict=True) if is_varied),
            packed=packing.pack(self.custom, arguments),
            source=source_of(self.custom, arguments, authors=[self.rule]),
        )


class _Recording:
    """A call that waits for its values. Only the first that arrive are kept."""

    def __init__(self, call: Call) -> None:
        self.awaited = [call]
        self.number: int | None = None
        self.fed: set[int] = set()

    def take_inputs(self, values: Sequence[Any]) -> None:
        with suppress(IndexError):
            call = self.awaited.pop()
            with journal.recording(call):
                inputs = dict(zip(call.inputs, map(_copy, values), strict=True))
                self.number = journal.add_call(call._replace(inputs=inputs))

    def take_upstream(self, position: int, values: Any) -> None:
        if self.number is not None and position not in self.fed:
            self.fed.add(position)
            with suppress(Exception):  # The audit has upstreams of its own.
                journal.require_room(values.nbytes, "its upstreams")
                journal.add_upstream(self.number, position, _copy(values))


def _is_array(leaf: Any) -> bool:
    """A random key that has a value stays as it is, among the other settings."""
    return isinstance(leaf, jax.Array) and not jnp.issubdtype(leaf.dtype, jax.dtypes.extended)


def _is_traced_float(leaf: Any) -> bool:
    return isinstance(leaf, jax.core.Tracer) and jnp.issubdtype(leaf.dtype, np.inexact)


def _way_of_array(value: Any) -> Hashable | None:
    return (str(value.dtype), value.ndim) if isinstance(value, jax.Array) else None


def _copy(array: Any) -> Tensor:
    is_narrow = jnp.issubdtype(array.dtype, np.floating) and array.dtype.itemsize < 4
    backend = jax.default_backend()
    return Tensor(np.array(array, np.float32 if is_narrow else None), str(array.dtype), None, backend)


def _reduce(value: Any) -> reducers.Reduced:
    if isinstance(value, jax.core.Tracer):
        raise journal.Obstacle("it closes over a traced value, or takes a traced random key")
    return (object.__new__, (type(value),), vars(value)) if type(value) in _KINDS else None


def _is_users_pytree(kind: Any) -> bool:
    return kind in pytree_classes and not places.can_import(kind.__module__)


class _Registration:
    """Registers a class as a pytree in the process that loads it."""

    def __init__(self, kind: type) -> None:
        self.kind = kind

    @classmethod
    @functools.cache
    def of(cls, kind: type) -> "_Registration":
        return cls(kind)

    def __reduce__(self) -> tuple[Any, ...]:
        entry = pytree_classes[self.kind]
        return _register, (self.kind, entry.to_iter, entry.from_iter)


def _register(kind: type, flatten: Any, unflatten: Any) -> None:
    if kind not in pytree_classes:
        jax.tree_util.register_pytree_node(kind, flatten, unflatten)
