"""The calls of modules and of `autograd.Function`s, with samples of the gradients at their ends.

A function whose work the recorder cannot see becomes one opaque node, which holds what its own backward pass did.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from gaudit.records.errors import Location
from gaudit.records.places import place_of
from gaudit.step.inside import internals
from gaudit.step.inside.memory import Family
from gaudit.step.inside.recorder import Forward, Recorder
from gaudit.step.messages import Asking
from gaudit.step.tape import Mark, Node, Scope, Value, is_inexact, norm, sample_of
from gaudit.watch.inside import journal, places
from gaudit.watch.inside.on_torch.graphs import extensions_name
from gaudit.watch.inside.on_torch.hooks import function_of
from gaudit.watch.inside.on_torch.internals import class_of, leaves_of

_CHECKPOINTS = "torch.utils.checkpoint"


class Scopes:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._memory = recorder, recorder.memory
        self.finished: list[tuple[Scope, torch.nn.Module | None]] = []
        self.modules: list[torch.nn.Module] = []  # Those that run now.
        self.is_counting = False  # Whether the backward pass that runs now is one of the step's.
        self._surrogates: dict[type, bool] = {}
        self._unfed: list[tuple[type, Node]] = []  # Opaque calls in a checkpoint, which it will make again.
        self._native: Scope | None = None  # Of the function in C++ that runs now, or has just run.
        recorder.on_operand = self._note_operand

    def _note_operand(self, tensor: Tensor) -> None:
        """A function in C++ shows only as operators with no gradient, and then as the node behind their result."""
        if self._recorder.forwards or not tensor.requires_grad:
            return
        if self._recorder.modes.is_in_function:
            self._native = self._native or Scope("function", "", None, self._memory.next_number)
            self._native.inputs += self._watched([tensor])
        elif self._native and tensor.grad_fn is not None and (name := extensions_name(tensor.grad_fn)):
            scope, self._native = self._native, None
            scope.name, scope.place, scope.outputs = name, places.find_caller(), self._watched([tensor])
            self._finish(scope, None)

    def call_module(self, call: Callable[..., Any], module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        recorder = self._recorder
        if not recorder.is_recording:
            return call(module, *args, **kwargs)
        scope = Scope("module", type(module).__name__, None, self._memory.next_number)
        with recorder.at_work(scope.name):
            scope.inputs, scope.checkpoint = self._watched([*args, *kwargs.values()]), _checkpoint_above()
        self.modules.append(module)
        recorder.is_in_module = True
        try:
            result = call(module, *args, **kwargs)
        finally:
            self.modules.pop()
            recorder.is_in_module = bool(self.modules)
        with recorder.at_work(scope.name):
            scope.outputs = self._watched(list(result.values()) if isinstance(result, dict) else [result])
            self._finish(scope, module)
        return result

    def call_function(self, apply: Callable[..., Any], owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        recorder, modes = self._recorder, self._recorder.modes
        if not recorder.is_recording:
            result = apply(owner, *args, **kwargs)
            if self._unfed and recorder.is_in_backward:
                with recorder.at_work(owner.__name__):
                    self._feed_again(owner, result)
            return result
        after, forward = None, Forward(function_of(owner) is not None or internals.is_operators_own(owner))
        with recorder.at_work(owner.__name__):
            after = self._before_function(owner, forward, _tensors_among([*args, *kwargs.values()]))
        was_off = modes.is_switched_off
        recorder.forwards.append(forward)
        modes.functions.append(len(modes.no_grads))
        try:
            result = apply(owner, *args, **kwargs)
        finally:
            recorder.forwards.pop()
            modes.functions.pop()
            modes.is_switched_off = was_off
        if after and not recorder.obstacle:
            with recorder.at_work(owner.__name__):
                after(result)
        return result

    def _before_function(self, owner: Any, forward: Forward, inputs: list[Tensor]) -> Callable[[Any], None] | None:
        memory, function = self._memory, function_of(owner)
        for tensor in inputs:
            memory.notice(tensor, self._recorder.modes.is_in_function)
        if owner.__module__ == _CHECKPOINTS:
            scope = Scope("checkpoint", "checkpoint", places.find_caller(), memory.next_number)
        elif forward.may_be_opaque:
            name, place = (function.qualified_name, function.backward) if function else (owner.__name__, None)
            scope = Scope("function", name, place, memory.next_number, checkpoint=_checkpoint_above())
        else:
            return partial(self._keep_constants, None)
        if function and owner not in self._surrogates:
            self._surrogates[owner] = bool(journal.tell(Asking(function)))
        forward.is_opaque = self._surrogates.get(owner, False)
        inner = [internals.inner_of(each) for each in inputs]
        # Its reads go through nodes of their own, at which the true gradient is its share alone.
        taps: dict[Family, tuple[Tensor, Value | None, Value | None]] = {}
        for tensor in (each for each in inner if each is not None):
            if forward.may_be_opaque:
                self._recorder.checksums.take(tensor)
            if memory.ref(tensor) and (family := memory.family(tensor)) not in taps:
                before = family.value
                memory.relay(family, tensor, "same")
                taps[family] = tensor, before, family.value
        marks = [self._mark(each) for each in inputs]
        return partial(self._after_function, owner, forward, scope, taps, marks)

    def _after_function(
        self,
        owner: Any,
        forward: Forward,
        scope: Scope,
        taps: dict[Family, tuple[Tensor, Value | None, Value | None]],
        marks: list[Mark | None],
        result: Any,
    ) -> None:
        memory, outputs = self._memory, _outputs_of(result)
        inner = [each for each in map(internals.inner_of, outputs) if each is not None]
        if forward.may_be_opaque:
            touched = [*inner, *(tensor for tensor, _, _ in taps.values())]
            is_changed = [self._recorder.checksums.has_changed(each) for each in touched]
            forward.is_opaque |= any(is_changed) or not (forward.communicates or any(map(memory.ref, inner)))
        is_opaque = forward.is_opaque and forward.may_be_opaque and bool(taps or forward.nodes)
        scope.name = forward.operator if forward.operator and internals.is_operators_own(owner) else scope.name
        for tensor in () if is_opaque else inner:  # An input that it returns must not share its other uses' gradient.
            given, _, tap = taps.get(memory.family(tensor), (tensor, None, None))
            if given is not tensor and memory.family(tensor).value == tap:
                memory.fork(tensor)
        returned = set(map(memory.family, inner))
        for family, (_, before, tap) in taps.items():
            if is_opaque and family.value != tap:
                family.writes = -1  # It has written to its input, of which autograd knows nothing.
            if is_opaque or (family.value == tap and family not in returned):
                family.value = before
        backward = next((each.grad_fn for each in outputs if class_of(each.grad_fn) is owner), None)
        if is_opaque:
            self._make_opaque(owner, forward, scope, marks, outputs, backward)
        else:
            self._keep_constants(backward, result)
        if backward is not None:
            backward.register_hook(partial(self._note_shares, marks))
            for mark in filter(None, marks):
                mark.is_watched = True
        scope.inputs, scope.outputs = [*filter(None, marks)], self._watched(outputs)
        scope.is_starved = backward is None and torch.is_grad_enabled() and not self._recorder.forwards
        self._finish(scope, None)

    def _keep_constants(self, backward: Any, result: Any) -> None:
        """An output that depends on nothing is no mystery, and one that is marked as not differentiable is meant so."""
        for output in _outputs_of(result):
            if (inner := internals.inner_of(output)) is None:
                continue
            if output.requires_grad and not self._memory.ref(inner):
                self._memory.create(inner, self._memory.node("same", x=self._memory.copy(inner)), 0)
            elif backward is not None and not output.requires_grad:
                self._memory.cut(inner, inner)

    def _make_opaque(
        self, owner: Any, forward: Forward, scope: Scope, marks: list[Mark | None], outputs: list[Tensor], backward: Any
    ) -> None:
        memory = self._memory
        inner: list[Any] = [internals.inner_of(each) for each in outputs]
        sources = [each for node in forward.nodes for each in node.inputs]
        if any(each.op == "leaf" or each.number < scope.first for each in sources):
            node = memory.unknown(f"{scope.name} works out of sight, on trainable tensors that are not its inputs")
        else:
            node = memory.node(
                "opaque",
                name=scope.name,
                inputs=[mark and mark.ref for mark in marks],
                values=[memory.copy(each) for each in inner],
                upstreams=[None] * len(inner),
                gradients=[None] * len(marks),
            )
            if backward is None:
                self._unfed.append((owner, node))
            else:
                self._feed(node, backward, outputs)
        for at, tensor in enumerate(inner):
            if backward is None or outputs[at].requires_grad:
                memory.create(tensor, node, at)
            else:
                memory.cut(tensor, tensor)

    def _feed(self, node: Node, backward: Any, outputs: list[Tensor]) -> None:
        """Have a node learn what goes into its backward pass, and what comes out."""
        slots = [each.output_nr if each.requires_grad else None for each in outputs]
        upstreams, gradients = node.arguments["upstreams"], node.arguments["gradients"]
        backward.register_prehook(lambda got: self._add(upstreams, [None if at is None else got[at] for at in slots]))
        backward.register_hook(lambda given, _: self._add(gradients, given))

    def _feed_again(self, owner: type, result: Any) -> None:
        """A checkpoint recomputes a call. Of those that wait, it is the one with the nearest output."""
        outputs = _outputs_of(result)
        backward = next((each.grad_fn for each in outputs if class_of(each.grad_fn) is owner), None)
        values: list[Any] = [internals.inner_of(each) for each in outputs]
        shapes = [each.shape for each in values]
        waiting = [n for kind, n in self._unfed if kind is owner and [v.shape for v in n.arguments["values"]] == shapes]
        if backward is not None and waiting:
            first = values[0].detach().cpu()
            node = min(reversed(waiting), key=lambda each: norm(each.arguments["values"][0] - first))
            self._unfed.remove((owner, node))
            self._feed(node, backward, outputs)

    def _add(self, sums: list[Tensor | None], terms: Sequence[Tensor | None]) -> None:
        with self._recorder.at_work("a backward pass"):
            for at, (before, term) in enumerate(zip(sums, terms, strict=False)):
                if term is not None and self.is_counting:
                    copy = self._memory.copy(term.to_dense() if term.is_sparse else internals.dense(term))
                    sums[at] = copy if before is None else before + copy

    def _finish(self, scope: Scope, module: torch.nn.Module | None) -> None:
        scope.last = self._memory.next_number
        if scope.outputs:
            self.finished.append((scope, module))

    def _mark(self, tensor: Tensor) -> Mark | None:
        inner = internals.inner_of(tensor)
        if inner is None or (ref := self._memory.ref(inner)) is None:
            return None
        is_on_its_way = ref.value.node.op == "receive" or internals.is_wrapper(tensor)
        return Mark(ref, torch.empty(0) if is_on_its_way else sample_of(inner))

    def _watched(self, values: Sequence[Any]) -> list[Mark]:
        marks = []
        for tensor in (each for value in values for each in _tensors_among(leaves_of(value))):
            if mark := self._mark(tensor):
                marks.append(mark)
                if tensor.grad_fn is not None:  # A hook on a leaf would stay for good.
                    tensor.register_hook(partial(self._note_gradient, mark))
                    mark.is_watched = True
        return marks

    def _note_shares(self, marks: list[Mark | None], gradients: Sequence[Tensor | None], _: object) -> None:
        for mark, gradient in zip(marks, gradients, strict=False):
            if mark:
                self._note_gradient(mark, gradient)

    def _note_gradient(self, mark: Mark, gradient: Tensor | None) -> None:
        with self._recorder.at_work("a backward pass"):
            if self.is_counting and gradient is not None and (inner := internals.inner_of(gradient)) is not None:
                sample = sample_of(inner)
                mark.gradient = sample if mark.gradient is None else mark.gradient + sample

    def take(self, name_of: Callable[[torch.nn.Module], str]) -> list[Scope]:
        """Return the step's scopes, and start afresh."""
        finished, self.finished, self._native = self.finished, [], None
        places_by_class = {
            kind: place_of(kind.forward) for kind in {type(each) for _, each in finished if each is not None}
        }
        for scope, module in finished:
            if module is not None:
                scope.name, scope.place = name_of(module), places_by_class[type(module)]
        return [scope for scope, _ in finished]


def _tensors_among(values: Sequence[Any]) -> list[Tensor]:
    return [each for each in values if isinstance(each, Tensor)]


def _outputs_of(result: Any) -> list[Tensor]:
    return [each for each in _tensors_among(result if isinstance(result, tuple) else [result]) if is_inexact(each)]


def _checkpoint_above() -> Location | None:
    """Return the line that has called the checkpoint under which the program runs now."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__") != _CHECKPOINTS:
        frame = frame.f_back
    return frame and places.find_caller(places.current_stack(frame))
