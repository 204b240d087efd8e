"""Recording one call in JAX. Its values arrive later, when the traced program runs, and in any order."""

import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gaudit.records.dtypes import DTYPES
from gaudit.records.places import is_installed
from gaudit.watch.inside import ending, journal, places
from gaudit.watch.inside.arguments import Arguments, fresh_name, take_apart, traits_of
from gaudit.watch.inside.calls import Call, Obstacle, Replay, Tensor
from gaudit.watch.inside.on_jax import internals
from gaudit.watch.inside.on_jax.marks import Axes, Taps, mark
from gaudit.watch.inside.ways import spelt, state_of, way_of
from gaudit.watch.messages import Function, Way

_NEVER_RAN = (
    "it was traced, but its backward pass never ran here, as under jax.export or in a branch that was not taken"
)
_FORWARD_MODE = "the tangents that the program got were not recorded, so only the output is known to be the same"
_FIRST_MEMBER = "under vmap, only the first member of the batch was recorded"
_FIRST_RUNS = 4  # Of one compiled call, these are all recorded, and then ever fewer.
_rules: set[Any] = set()  # The code of those that are watched.


class Watched(NamedTuple):
    """What the recording of a call needs to know of its function."""

    function: Function
    identity: Hashable  # Tells it from others with the same name and place.
    callee: Callable[..., Any]
    parts: tuple[Any, ...]  # The Python functions that it is made of: itself, and then its rules.
    names: Sequence[str]  # Of the arguments.
    renamed: Callable[[str], str] = str  # Turns the name of a tensor among those into one that its author knows.
    named: Any = None  # What a module may hold it as.
    static: tuple[int, ...] = ()  # The arguments in which an array with a value is a constant.
    settings: Mapping[str, Any] = {}  # A primitive's parameters.
    has_forward_mode: bool = True


def marked_call(watched: Watched, call: Callable[[Sequence[Any]], Any], args: Sequence[Any]) -> Any:
    """Make the call, with a mark on its inputs and one on its outputs."""
    if not any(map(_is_traced_float, jax.tree.leaves(args))) or internals.is_in_a_kernel():
        return call(args)
    ending.stop_if_due()
    _rules.update(getattr(each, "__code__", None) for each in watched.parts[1:])
    constants = {id(leaf) for at in watched.static if at < len(args) for leaf in jax.tree.leaves(args[at])}

    def is_input(leaf: Any) -> bool:
        is_array = isinstance(leaf, jax.Array) and isinstance(jax.typeof(leaf), jax.core.ShapedArray)
        return is_array and (isinstance(leaf, jax.core.Tracer) or id(leaf) not in constants)

    site = None
    with journal.recording(watched.function):
        arguments, inputs = take_apart(watched.names, args, {}, jax.tree.map_with_path, is_input)
        begun = Site(watched, arguments, inputs)
        arrays = [jax.random.key_data(each) if _is_key(each) else each for each in inputs.values()]
        marked = dict(zip(inputs, mark(arrays, (), begun.on_inputs), strict=True))
        used = {name: marked[name] if _is_traced_float(each) else each for name, each in inputs.items()}
        site, args = begun, arguments.filled(used, jax.tree.map_with_path)[0]
    if site is None:
        return call(args)
    leaves, structure = jax.tree.flatten(call(args))
    places_of_arrays = [at for at, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)]
    traced = {position: at for position, at in enumerate(places_of_arrays) if _is_traced_float(leaves[at])}
    site.outputs = tuple(traced)
    outputs = mark([leaves[at] for at in traced.values()], arrays, site.on_outputs) if traced else []
    for at, output in zip(traced.values(), outputs, strict=True):
        leaves[at] = output
    return jax.tree.unflatten(structure, leaves)


class Site:
    """One call in Python. Under `jit` and `scan` it is differentiated later, if at all, and may run many times."""

    def __init__(self, watched: Watched, arguments: Arguments, inputs: Mapping[str, Any]) -> None:
        self.watched, self.arguments, self.stack = watched, arguments, places.current_stack()
        self.names: dict[str, str] = {}  # From the name of each input to that of its slot.
        for slot in inputs:
            self.names[fresh_name(watched.renamed(slot), self.names)] = slot
        self.keys = {slot: jax.random.key_impl(each) for slot, each in inputs.items() if _is_key(each)}
        self.outputs: tuple[int, ...] = ()  # The positions of those with a mark, among the arrays of the result.
        leaves = jax.tree.leaves(arguments.positional)
        types = tuple((str(each.dtype), each.ndim) for each in inputs.values())
        self._way = watched.identity, types, way_of(leaves, _way_of_constant)
        self._state = state_of(watched.parts, leaves)
        self._recording: _Recording | None = None

    def on_inputs(self, arrays: Sequence[Any], is_varied: Sequence[bool], axes: Axes) -> Taps | None:
        self._recording = None
        with journal.recording(self.watched.function):
            return self._start_if_due(list(map(jax.typeof, arrays)), is_varied) if journal.is_recording else None
        return None

    def _start_if_due(self, arrays: Sequence[Any], is_varied: Sequence[bool]) -> Taps | None:
        function = self.watched.function
        if is_installed(function.backward.file) and internals.is_differentiated_by(_rules):
            return None  # It is a part of that rule, is audited with it, and need not be right alone.
        varied = tuple(name for name, each in zip(self.names, is_varied, strict=True) if each)
        switches, state = self._state
        kind = journal.Kind(function, (self._way, varied), (tuple(each.shape for each in arrays), switches), state)
        series = journal.series_of(kind)
        if not series or not (series.is_due() or journal.orders.most_calls):
            return None
        caller = places.find_caller(self.stack)
        with journal.recording(function, series, caller):
            dtypes = {name: str(each.dtype) for name, each in zip(self.names, arrays, strict=True)}
            traits, dtype = traits_of(self.arguments, dtypes, varied)
            traits |= {name: spelt(each) for name, each in self.watched.settings.items()}
            traits["rank"] = str(arrays[list(is_varied).index(True)].ndim)
            series.way = journal.way_of(kind, traits, dtype)
            if odd := next((name for name, each in dtypes.items() if each not in DTYPES), None):
                raise Obstacle(f"{odd} is {dtypes[odd]}, which gaudit does not audit")
            self._recording = _Recording(self, series, varied)
            return Taps(None, partial(partial, self._recording.take_gradients), on_event=self._recording.events.add)
        return None

    def on_outputs(self, arrays: Sequence[Any], is_varied: Sequence[bool], axes: Axes) -> Taps | None:
        if not (recording := self._recording):
            return None
        recording.axes, recording.live = axes, [at for at in range(len(self.outputs)) if is_varied[at]]
        forward = partial(recording.take_outputs, ()) if self.watched.has_forward_mode else None
        way, caller = Way(self.watched.function, label="traced"), places.find_caller(self.stack)
        expect = partial(journal.leave_out, way, _NEVER_RAN, caller, unless_seen=True)
        return Taps(forward, partial(partial, recording.take_outputs), expect, recording.events.add)


class JaxCall(Call):
    def __init__(
        self, site: Site, inputs: dict[str, Tensor], varied: Sequence[str], axes: Axes, events: set[str]
    ) -> None:
        super().__init__(places.find_caller(site.stack), inputs, varied)
        self.site, self.axes, self._events = site, axes, events
        self.notes += [_FIRST_MEMBER] * ("mapped" in events)

    @property
    def order(self) -> int:
        return 2 if "differentiated" in self._events else 1

    def replays(self) -> Iterator[AbstractContextManager[Replay]]:
        """Under `jit` a solver takes seconds in place of minutes, but not every function can be traced."""
        from gaudit.watch.inside.on_jax.replay import JaxReplay

        return (nullcontext(JaxReplay(self, compiles)) for compiles in (True, False))


class _Recording:
    """Pairs the upstreams and the gradients of one run of a site, by their turn and by the inputs that both carry."""

    def __init__(self, site: Site, series: journal.Series, varied: Sequence[str]) -> None:
        self._site, self._series, self._varied = site, series, varied
        self._caller = places.find_caller(site.stack)
        self.axes: Axes = ()
        self.live: Sequence[int] = ()  # The outputs that have a tangent.
        self.events: set[str] = set()  # What else the program does to the derivative.
        self._lock = threading.Lock()
        self._runs = {"outputs": 0, "gradients": 0}
        self._call: JaxCall | None = None
        self._gradients: tuple[list[Tensor], dict[str, Any]] | None = None

    def take_outputs(self, fed: Sequence[int], *arrays: Any) -> None:
        site, count = self._site, len(self._site.outputs)
        _count_call(site.watched.function)
        with self._lock, journal.recording(site.watched.function, self._series, self._caller):
            self._series.nans -= not all(np.isfinite(each).all() for each in arrays[: len(fed)])
            if not self._is_due("outputs"):
                return
            upstream, outputs, inputs = arrays[: len(fed)], arrays[len(fed) :][:count], arrays[len(fed) + count :]
            call = JaxCall(site, {}, self._varied, self.axes, self.events)
            for what, group in (("its arrays", inputs), ("its outputs", outputs), ("its upstreams", upstream)):
                journal.reserve(
                    call, sum(np.size(each) * max(jnp.result_type(each).itemsize, 4) for each in group), what
                )
            call.inputs = dict(zip(site.names, map(_copy, inputs), strict=True))
            call.outputs = {site.outputs[at]: _copy(outputs[at]) for at in self.live}
            call.upstream = {site.outputs[at]: _copy(each) for at, each in zip(fed, upstream, strict=True)}
            call.notes += [] if fed else [_FORWARD_MODE]
            self._call = call
            self._pair()
            self._series.offer(call)

    def take_gradients(self, given: Sequence[int], *arrays: Any) -> None:
        with self._lock, journal.recording(self._site.watched.function, self._series):
            self._series.nans += any(np.isnan(each).any() for each in arrays[: len(given)])
            if self._is_due("gradients"):
                names = list(self._site.names)
                found = {names[at]: _copy(each).values for at, each in zip(given, arrays, strict=False)}
                self._gradients = list(map(_copy, arrays[len(given) :])), found
                self._pair()

    def _is_due(self, stream: str) -> bool:
        runs = self._runs[stream] = self._runs[stream] + 1
        return journal.is_recording and (runs <= _FIRST_RUNS or runs.bit_count() == 1)

    def _pair(self) -> None:
        if self._call and self._call.upstream and self._gradients and len(set(self._runs.values())) == 1:
            inputs, found = self._gradients
            pairs = zip(inputs, self._call.inputs.values(), strict=True)
            if all(first.values.tobytes() == second.values.tobytes() for first, second in pairs):
                self._call.gradients = {name: found.get(name) for name in self._varied}
            self._call = self._gradients = None


def _count_call(function: Function) -> None:
    """A compiled step runs no Python in which to stop. So it is forgotten, and the next step stops as it is traced."""
    was_due = journal.reason_to_stop()
    journal.count_call(function)
    journal.end_step()
    if journal.reason_to_stop() and not was_due:
        threading.Thread(target=jax.clear_caches, daemon=True).start()


def _is_key(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jax.dtypes.prng_key))


def _is_traced_float(leaf: Any) -> bool:
    is_array = isinstance(leaf, jax.core.Tracer) and isinstance(jax.typeof(leaf), jax.core.ShapedArray)
    return is_array and jnp.issubdtype(leaf.dtype, np.inexact)


def _way_of_constant(value: Any) -> Hashable | None:
    return (str(value.dtype), value.ndim) if isinstance(value, jax.Array | np.ndarray) else None


def _copy(array: Any) -> Tensor:
    dtype = array.dtype if hasattr(array, "dtype") else jnp.result_type(array)
    is_narrow = jnp.issubdtype(dtype, np.floating) and dtype.itemsize < 4
    return Tensor(np.array(array, np.float32 if is_narrow else dtype), str(dtype), None, jax.default_backend())
