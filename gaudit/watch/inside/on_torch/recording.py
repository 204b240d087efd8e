"""Recording one call in PyTorch: its inputs, its outputs, and the gradients that pass through its node."""

import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from copy import copy
from functools import partial, reduce
from operator import add
from typing import Any, NamedTuple

import torch

from gaudit.records import generators
from gaudit.watch.inside import ending, journal, places
from gaudit.watch.inside.arguments import Arguments, fresh_name, take_apart, traits_of
from gaudit.watch.inside.calls import Call, Obstacle, Replay, Tensor
from gaudit.watch.inside.on_torch import internals
from gaudit.watch.inside.on_torch.internals import hidden_from_compiler
from gaudit.watch.inside.on_torch.reach import reach_of
from gaudit.watch.inside.on_torch.tensors import (
    copy_of,
    is_in_a_batch,
    is_input,
    name_of,
    needs_gradient,
    oddity,
    size_of,
)
from gaudit.watch.inside.ways import state_of, way_of
from gaudit.watch.messages import Function, Source, Way

_COMPILED = "torch.compile traced it, so it did not run on real tensors: watch with TORCHDYNAMO_DISABLE=1"
_COLLECTIVE = "it uses a collective, so its gradient cannot be judged on one rank: audit the program with gaudit step"
_COLLECTIVES = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "batch_isend_irecv")
_DEVICES_WITH_AUTOCAST = ("cuda", "cpu", "xpu", "mps")
_UNCONFIRMED = "the gradient that the program got could not be recorded, so only the output is known to be the same"
_OWN_VMAP = "its own rule for vmap ran, through which the program's gradient cannot be recorded: see 'modes: [vmap]'"
_FIRST_MEMBER = "under vmap, only the first member of the batch was recorded"
_MOST_BACKWARD_PASSES = 2  # Through one call, that are recorded.


class Watched(NamedTuple):
    """What the recording of a call needs to know of its function."""

    function: Function
    identity: Hashable  # Tells it from others with the same name and place.
    callee: Callable[..., Any]
    parts: tuple[Any, ...]  # The Python functions that it is made of.
    names: Callable[[int], list[str]]  # Of so many positional arguments.
    source: Callable[[Arguments, places.Stack], Source]
    has_own_vmap: bool = False
    tracks_lists: bool = False  # Whether autograd follows the tensors in a list among its arguments.


def leave_out_as_compiled(function: Function) -> None:
    journal.leave_out(Way(function, label="compiled"), _COMPILED)


def before_call(
    watched: Watched, positional: Sequence[Any], keywords: Mapping[str, Any]
) -> Callable[[Any], None] | None:
    """Record the call if it is due, while its inputs are still unwritten. What is returned takes its result."""
    if not any(map(needs_gradient, (*positional, *keywords.values()))):
        return None
    if not internals.is_in_backward():
        ending.stop_if_due()
    journal.count_call(watched.function)
    with journal.recording(watched.function):
        return _record_if_due(watched, positional, keywords)
    return None


def _record_if_due(
    watched: Watched, positional: Sequence[Any], keywords: Mapping[str, Any]
) -> Callable[[Any], None] | None:
    values = (*positional, *keywords.values())
    tensors: list[torch.Tensor] = []

    def way_of_tensor(value: Any) -> Hashable | None:
        if not isinstance(value, torch.Tensor):
            return None
        tensors.append(value)
        if type(value) not in (torch.Tensor, torch.nn.Parameter) or value.layout is not torch.strided:
            return type(value), value.dtype, value.requires_grad
        return value.dtype, value.device, value.ndim, value.requires_grad, value.is_contiguous()

    autocast = autocast_in_force()
    way = (watched.identity, autocast, way_of((*positional, *keywords.items()), way_of_tensor))
    if any(map(internals.is_traced, tensors)):
        leave_out_as_compiled(watched.function)
        return None
    switches, state = state_of(watched.parts, [each for each in values if not isinstance(each, torch.Tensor)])
    sizes, ids = tuple([None if each.is_nested else each.shape for each in tensors]), list(map(id, tensors))
    strides = tuple([each.stride() for each in tensors if each.layout is torch.strided and not each.is_nested])
    kind = journal.Kind(watched.function, way, (sizes, switches, tuple(map(ids.index, ids))), (state, strides))
    if not (series := journal.series_of(kind)):
        return None
    if not series.is_due():
        # In float16 a loss scaler makes some gradients overflow on purpose.
        is_scaled = (autocast and autocast[1] == "float16") or any(each.dtype is torch.float16 for each in tensors)
        return None if is_scaled else partial(_look_out_for_nan, series)
    with journal.recording(watched.function, series), internals.unseen():
        names = watched.names(len(positional))
        arguments, inputs = take_apart(names, positional, keywords, internals.map_with_paths, is_input)
        varied = [name for name, each in inputs.items() if needs_gradient(each)]
        traits, dtype = traits_of(arguments, {name: name_of(each.dtype) for name, each in inputs.items()}, varied)
        traits |= {"autocast": autocast[1]} if autocast else {}
        traits["layout"] = "contiguous" if all(oddity(each) or each.is_contiguous() for each in tensors) else "strided"
        traits["rank"] = str(inputs[varied[0]].ndim)
        series.way = journal.way_of(kind, traits, dtype)
        is_mapped = any(map(is_in_a_batch, inputs.values()))
        call = TorchCall(watched, series, arguments, inputs, varied, autocast)
        call.notes += [_FIRST_MEMBER] * is_mapped
        call.note_reach([*zip(names, positional, strict=True), *keywords.items()], inputs)
        tracked = internals.leaves_of(list(positional)) if watched.tracks_lists else positional
        call.note_edges([each for each in tracked if isinstance(each, torch.Tensor)], inputs)
        return call.after_call
    return None


@hidden_from_compiler
def _look_out_for_nan(series: journal.Series, result: Any) -> None:
    first = next(filter(needs_gradient, result), None) if isinstance(result, tuple | list) else result
    if type(first) is torch.Tensor and first.grad_fn and not internals.is_transformed(first):
        first.grad_fn.register_hook(partial(_count_nan, series))


@hidden_from_compiler
def _count_nan(series: journal.Series, gradients: Sequence[Any], upstreams: Sequence[Any]) -> None:
    """The count stays on the device, so that the program never waits for it."""
    with suppress(Exception), internals.unseen():
        given, got = (reduce(add, (each.sum() for each in side if each is not None)) for side in (upstreams, gradients))
        series.nans = (got.isnan() & given.isfinite()) + series.nans


class TorchCall(Call):
    def __init__(
        self,
        watched: Watched,
        series: journal.Series,
        arguments: Arguments,
        inputs: Mapping[str, torch.Tensor],
        varied: Sequence[str],
        autocast: tuple[str, str] | None,
    ) -> None:
        self.watched, self.arguments, self.autocast, self._series = watched, arguments, autocast, series
        self.stack = places.current_stack()
        journal.reserve(self, size_of(inputs.values()), "its tensors")
        copies = {name: copy_of(name, each) for name, each in inputs.items()}
        super().__init__(places.find_caller(self.stack), copies, varied)
        # Whatever else holds an input keeps it alive, and a replay may have to go through it.
        self.originals = {
            name: weakref.ref(each) for name, each in inputs.items() if not internals.is_transformed(each)
        }
        self.generators: generators.States | None = generators.states()
        self._passes: list[int] = []  # For each recorded backward pass, the order to which it was differentiated.
        self.default_dtype = torch.get_default_dtype()
        self._collectives = internals.collectives_so_far()
        if self._collectives is not None and _names_a_collective(watched.parts):
            raise Obstacle(_COLLECTIVE)

    def note_reach(self, arguments: Sequence[tuple[str, Any]], inputs: Mapping[str, torch.Tensor]) -> None:
        """Keep the values of the weights that it can reach, since the optimizer is about to change them."""
        reach = reach_of([*arguments, *(("", each) for each in self.watched.parts)])
        self.training = [(module, module.training) for module in reach.modules]
        self.reached: dict[str, torch.Tensor] = {}
        self.reached_values: dict[str, Tensor] = {}
        given = set(map(id, inputs.values()))
        for path, tensor in reach.tensors.items():
            if id(tensor) not in given and not (oddity(tensor) or internals.is_transformed(tensor)):
                self.reached[fresh_name(path, {*inputs, *self.reached})] = tensor
        with suppress(Obstacle):  # Most of a large model is beside the point.
            journal.reserve(self, size_of(self.reached.values()), "its weights")
            self.reached_values = {name: copy_of(name, each) for name, each in self.reached.items()}

    def note_edges(self, tracked: Sequence[torch.Tensor], inputs: Mapping[str, torch.Tensor]) -> None:
        """Its node has an edge for each tracked tensor, in their order."""
        unclaimed = list(inputs.items())
        self._edges: list[str | None] = []
        for tensor in tracked:
            at = next((at for at, (_, each) in enumerate(unclaimed) if each is tensor), None)
            self._edges.append(None if at is None else unclaimed.pop(at)[0])

    @property
    def order(self) -> int:
        return max(self._passes, default=1)

    def replays(self) -> Iterator[AbstractContextManager[Replay]]:
        from gaudit.watch.inside.on_torch.replay import replays_of

        return replays_of(self)

    @hidden_from_compiler
    def after_call(self, result: Any) -> None:
        with journal.recording(self.watched.function, self._series, self.caller), internals.unseen():
            self._require_no_collective()
            if self.generators and not generators.differ(self.generators, generators.states()):
                self.generators = None
            leaves = [leaf for leaf in internals.leaves_of(result) if isinstance(leaf, torch.Tensor)]
            outputs = {position: each for position, each in enumerate(leaves) if needs_gradient(each)}
            if not outputs:
                return
            journal.reserve(self, size_of(outputs.values()), "its outputs")
            self.outputs = {position: copy_of("its output", each) for position, each in outputs.items()}
            nodes: set[Any] = {each.grad_fn for each in outputs.values()}
            if len(nodes) == 1 and internals.class_of(node := nodes.pop()):
                self._slots = {position: each.output_nr for position, each in outputs.items()}
                self._handles = [node.register_prehook(self._before_backward), node.register_hook(self._after_backward)]
            elif self.watched.has_own_vmap and any(map(internals.is_mapped, outputs.values())):
                raise Obstacle(_OWN_VMAP)
            else:  # Under `vmap`, or it has written to a view.
                self.notes.append(_UNCONFIRMED)
            self._series.offer(self)

    @hidden_from_compiler
    def _before_backward(self, upstreams: Sequence[torch.Tensor | None]) -> None:
        """A hook on the node sees them even where the program has gone on to write to an output."""
        arrived = {at: each for at, slot in self._slots.items() if (each := upstreams[slot]) is not None}
        self._arrived: dict[int, Tensor] = {}
        if any(map(internals.is_in_an_old_batch, arrived.values())):
            return
        self._keeps_graph = torch.is_grad_enabled() and not any(map(internals.is_transformed, arrived.values()))
        with journal.recording(self.watched.function, self._series, self.caller), internals.unseen():
            journal.reserve(self, size_of(arrived.values()), "its upstreams")
            self._held = {name: self._grad_of(name, each) for name, each in self._leaves().items()}
            self._collectives = internals.collectives_so_far()
            self._arrived = {position: copy_of("its upstream", each) for position, each in arrived.items()}

    @hidden_from_compiler
    def _after_backward(self, gradients: Sequence[torch.Tensor | None], _: object) -> None:
        if not self._arrived:
            return
        self._note_order([each for each in gradients if each is not None])
        for handle in self._handles if len(self._passes) == _MOST_BACKWARD_PASSES else ():
            handle.remove()
        with journal.recording(self.watched.function, self._series, self.caller), internals.unseen():
            self._require_no_collective()
            journal.reserve(self, sum(self.inputs[name].values.nbytes for name in self.varied), "its gradients")
            got, sums = dict.fromkeys(self.varied), {}
            for name, gradient in zip(self._edges, gradients, strict=False):
                if name in got and gradient is not None:
                    got[name] = copy_of(name, gradient.to_dense() if gradient.is_sparse else gradient).values
            for name, leaf in self._leaves().items():  # It may have written to their `.grad` itself.
                before, after = self._held.get(name), self._grad_of(name, leaf)
                got.setdefault(name)
                if after is not None and (before is None or after.tobytes() != before.tobytes()):
                    sums[name] = after
                    got[name] = (after if before is None else after - before) + (0 if got[name] is None else got[name])
            call = copy(self) if self.upstream else self  # The graph was retained.
            call.upstream, call.gradients, call.sums, self._held = self._arrived, got, sums, {}
            self._series.offer(call)

    def _note_order(self, gradients: Sequence[torch.Tensor]) -> None:
        """Where the program asked for a graph and got none, it cannot be seen whether it goes on to use that."""
        tracked, passes = [each for each in gradients if each.grad_fn], self._passes
        passes.append(2 if self._keeps_graph and not tracked else 1)
        for gradient in tracked if self._keeps_graph else ():
            gradient.register_hook(lambda _: passes.__setitem__(0, 2))

    def _leaves(self) -> dict[str, torch.Tensor]:
        given = {name: each for name, original in self.originals.items() if (each := original()) is not None}
        reached = {name: self.reached[name] for name in self.reached_values}
        return {name: each for name, each in (given | reached).items() if each.is_leaf and each.requires_grad}

    @staticmethod
    def _grad_of(name: str, leaf: torch.Tensor) -> Any:
        return None if leaf.grad is None or oddity(leaf.grad) else copy_of(name, leaf.grad).values

    def _require_no_collective(self) -> None:
        if internals.collectives_so_far() != self._collectives:
            self._series.kept.clear()
            raise Obstacle(_COLLECTIVE)


def _names_a_collective(parts: Sequence[Any]) -> bool:
    """One that it skips counts too, since that may be the very fault."""
    names = (name for each in parts for name in getattr(getattr(each, "__code__", None), "co_names", ()))
    return any(collective in name for name in names for collective in _COLLECTIVES)


def autocast_in_force() -> tuple[str, str] | None:
    for device in _DEVICES_WITH_AUTOCAST:
        if torch.is_autocast_enabled(device):
            return device, name_of(torch.get_autocast_dtype(device))
    return None
