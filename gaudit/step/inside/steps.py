"""The steps of one process: what `backward` was called on, what became of the gradients, and when to stop."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from math import prod
from typing import Any
from weakref import WeakSet

import torch
import torch.distributed as dist
from torch import Tensor
from torch.optim import Optimizer
from torch.utils.weak import WeakIdKeyDictionary

from gaudit.records.errors import Location
from gaudit.step.inside import internals
from gaudit.step.inside.borrowed import has_hand_written_pass
from gaudit.step.inside.memory import Block
from gaudit.step.inside.names import Names, stack_digest, variables_in_sight
from gaudit.step.inside.recorder import Recorder
from gaudit.step.inside.scopes import Scopes
from gaudit.step.messages import Brief, Joined, Left, Stepped
from gaudit.step.tape import Held, Leaf, Ref, Root, Tape, as_real, behind, leaves_behind
from gaudit.watch.inside import ending, journal, places
from gaudit.watch.inside.calls import Obstacle, in_words

_EDGE = "gaudit"
_BORROWED = "it uses a gradient that is not audited, from torch.autograd.grad"
_DROPPED = "a gradient is cleared between two rounds of one call of backward, and only the last round is audited"


class Steps:
    def __init__(self, brief: Brief) -> None:
        self.brief = brief
        self.recorder = Recorder(self._note_leaf, self._before_write)
        self.recorder.on_collective = self._join
        self.scopes = Scopes(self.recorder)
        self.optimizers: WeakSet[Optimizer] = WeakSet()
        self.is_over = False
        self._joined: Joined | None = None
        self._written = 0
        self._counts: Counter[int] = Counter()  # Of each optimizer's steps.
        self._slots: dict[Leaf, tuple[torch.nn.Module, str]] = {}  # Where in its module each leaf was found.
        self._variables: dict[int, str] = {}
        self._names: Any = WeakIdKeyDictionary()  # A tensor keeps its first name.
        self._ever_held: Any = WeakIdKeyDictionary()
        self._start_step()

    def _start_step(self) -> None:
        self._first_number = self.recorder.memory.next_number
        self._has_backward = False
        self._roots: list[Root] = []
        self._held: dict[int, tuple[Tensor, Held]] = {}
        self._stepped: set[int] = set()
        self._alive: list[Tensor] = []  # A program with no optimizer may let go of a leaf before it ends.
        self._filled: list[Tensor] = []  # With no optimizer: the leaves that have a gradient.
        self._filled_blocks: set[Block] = set()
        self._is_mixed = False  # Whether some gradient is also that of a loss which has been dropped.
        self._writes: list[int] = []  # To each parameter, until the last backward pass.
        self._reached: list[Tensor] = []  # The parameters that had a gradient after the last backward pass.
        self._dropped: set[int] = set()  # The stacks of the losses that have been dropped.
        self._forget_adjustments()

    def _forget_adjustments(self) -> None:
        self._clips: list[tuple[set[int], float]] = []
        self._clamps: dict[int, float] = {}
        self._unscalings: dict[int, float] = {}

    def run_backward(self, run: Callable[..., Any], outputs: Any, upstreams: Any, *rest: Any, **settings: Any) -> Any:
        recorder, scopes = self.recorder, self.scopes
        is_loss, (_, keeps_graph, inputs, *_) = settings["accumulate_grad"], rest
        if self.is_over or recorder.is_in_backward or recorder.forwards:
            return run(outputs, upstreams, *rest, **settings)
        if keeps_graph and not is_loss:
            return self._differentiate(partial(run, outputs, upstreams, *rest, **settings), outputs)
        if is_loss:
            self._end_step()
            self._has_backward = True
            with recorder.at_work("backward"):
                self._note_losses(outputs, upstreams, inputs)
        was_off = recorder.modes.is_switched_off
        recorder.is_in_backward, scopes.is_counting = True, is_loss
        try:
            results = run(outputs, upstreams, *rest, **settings)
            if not is_loss:
                with recorder.at_work("torch.autograd.grad"):
                    recorder.borrowed.add(results, places.find_caller())
            return results
        finally:
            recorder.is_in_backward = scopes.is_counting = False
            recorder.modes.is_switched_off = was_off
            self._filled = [] if self.optimizers else [each for each in self._leaves() if _has_gradient(each)]
            self._filled_blocks = set(self._blocks_of(self._filled))
            if is_loss:
                recorder.picks_in_batch.clear()
                parameters = (each for each in self._leaves() if recorder.memory.leaves[each].is_parameter)
                self._reached = [each for each in parameters if _has_gradient(self._holder_of(each))]
            self._end_step_if_whole()

    def _differentiate(self, run: Callable[[], Any], outputs: Sequence[Any]) -> Any:
        """With `create_graph` a backward pass is a part of the forward pass. Only PyTorch's own is taken for true."""
        borrowed = self.recorder.borrowed
        with self.recorder.at_work("torch.autograd.grad"):
            borrowed.is_listening = not has_hand_written_pass(outputs)
        try:
            results = run()
        finally:
            is_true, borrowed.is_listening = borrowed.is_listening, False
        if not is_true:
            with self.recorder.at_work("torch.autograd.grad"):
                borrowed.add(results, places.find_caller())
        return results

    def _note_losses(self, outputs: Sequence[Any], upstreams: Sequence[Any], inputs: Sequence[Any]) -> None:
        self._join()
        self._forget_adjustments()
        self._variables |= variables_in_sight()
        self._drop_spent_losses()
        self._note_clearing()
        self.recorder.borrowed.read(upstreams)
        memory, call = self.recorder.memory, self._roots[-1].call + 1 if self._roots else 0
        asked = frozenset(memory.leaves[each] for each in inputs if isinstance(each, Tensor) and each in memory.leaves)
        for output, upstream in zip(outputs, upstreams, strict=True):
            ref, value, parts = self._loss_of(output)
            seed = torch.ones_like(value) if upstream is None else memory.copy(internals.dense(upstream))
            caller, wanted = places.find_caller(), asked if inputs else None
            self._roots.append(Root(ref, value, seed * parts, call, caller, wanted, stack_digest()))
            self.recorder.note_arithmetic(value)

    def _loss_of(self, output: Any) -> tuple[Ref | None, Tensor, int]:
        if not isinstance(output, Tensor):
            if (_EDGE, output.output_nr) not in output.node.metadata:
                raise Obstacle("backward was called on an edge of autograd's graph whose tensor it did not see")
            ref, value, parts = output.node.metadata[_EDGE, output.output_nr]
            return ref, value, parts
        memory, inner, ref = self.recorder.memory, internals.dense(output), None
        if not self.recorder.obstacle:
            memory.notice(output, False)
            ref = memory.ref(inner)
        return ref, memory.copy(inner), _parts_of(output)

    def note_edge(self, tensor: Tensor, edge: Any) -> None:
        """A pipeline keeps only the edge of a stage's output, and calls `backward` on that."""
        if self.recorder.is_recording and not (self.recorder.forwards or tensor.is_leaf):
            with self.recorder.at_work("get_gradient_edge"):
                edge.node.metadata[_EDGE, edge.output_nr] = self._loss_of(tensor)

    def _drop_spent_losses(self) -> None:
        """Forget the earlier losses if their gradients were cleared with good reason.

        That is so if there was no optimizer yet, or if the weights have been moved since, as SAM moves them.
        """
        parameters = [each for optimizer in list(self.optimizers) for each in _parameters(optimizer)]
        before, self._writes = self._writes, [each.writes for each in self._blocks_of(parameters)]
        has_moved = self._roots and before and before != self._writes
        if not all(map(_has_gradient, self._filled)) or (has_moved and not any(map(_has_gradient, parameters))):
            self._dropped |= {each.stack for each in self._roots}
            self._roots, self._is_mixed = [], any(map(_has_gradient, self._filled))

    def _note_clearing(self) -> None:
        """Whether that was meant shows only beside the other steps."""
        leaves = self.recorder.memory.leaves
        cleared = {leaves[each] for each in self._reached if not _has_gradient(self._holder_of(each))}
        is_void = len(cleared) == len(self._reached)
        for at, root in enumerate(self._roots if cleared else ()):
            self._roots[at] = root._replace(cleared=root.cleared | cleared, is_void=root.is_void or is_void)

    def _blocks_of(self, tensors: Iterable[Tensor]) -> list[Block]:
        return [self.recorder.memory.block(each) for each in map(internals.inner_of, tensors) if each is not None]

    def note_clipping(self, parameters: Iterable[Tensor], most: float, total: Any) -> None:
        with torch.no_grad():
            total = total.full_tensor() if internals.is_distributed(total) else total
            self._clips.append((set(map(id, parameters)), min(float(most / (total + 1e-6)), 1.0)))

    def note_clamping(self, parameters: Iterable[Tensor], most: float) -> None:
        self._clamps |= dict.fromkeys(map(id, parameters), float(most))

    def note_unscaling(self, optimizer: Optimizer, scale: float) -> None:
        """To clip gradients that are still scaled is a mistake, and explains no factor."""
        keys = set(map(id, _parameters(optimizer)))
        self._unscalings |= dict.fromkeys(keys, 1 / scale)
        self._clips = [(clipped - keys, factor) for clipped, factor in self._clips]

    def note_new_scale(self) -> None:
        """A loss scaler skips the step if a gradient has overflowed."""
        if self._roots and not self._held:
            self._roots = []

    def take(self, optimizer: Optimizer) -> None:
        """Keep the gradients that an optimizer is about to use."""
        parameters, scale = _parameters(optimizer), getattr(optimizer, "grad_scale", None)
        # With nothing done since the last step, this is an optimizer that another has called.
        is_new = not self._written or self.recorder.memory.next_number > self._first_number
        has_work = self._has_backward or (is_new and any(each.grad is not None for each in parameters))
        if self.is_over or not has_work or getattr(optimizer, "found_inf", False):
            return
        if scale is not None:  # A fused optimizer unscales by itself.
            self.note_unscaling(optimizer, float(scale))
        self._hold(parameters, 1.0 if scale is None else float(scale))
        if id(optimizer) not in self._stepped:
            self._stepped.add(id(optimizer))
            self._counts[id(optimizer)] += not self._leaves_zeros(optimizer)
        self._end_step_if_whole()

    def _leaves_zeros(self, optimizer: Optimizer) -> bool:
        """Whether a first step at a rate of 0 leaves a matrix zero, so that it takes one more to see behind that."""
        is_still = not self._written and self.brief.steps > 1 and all(g.get("lr") == 0 for g in optimizer.param_groups)
        return is_still and any(each.value.ndim > 1 and not each.value.any() for _, each in self._held.values())

    def _before_write(self, tensor: Tensor) -> None:
        """A program with no optimizer steps when it first writes to a leaf that has a gradient."""
        if self._roots and not self.recorder.forwards and self.recorder.memory.block(tensor) in self._filled_blocks:
            self._hold_leaves()
            self._counts[0] += 1
            self._end_step()

    def finish(self) -> None:
        """The process ends. If it never stepped, it is audited at the gradients that it leaves."""
        if self.is_over:
            return
        self.is_over, is_left_over = True, self._has_backward and not (self._written or self._held)
        if is_left_over:
            self._hold_leaves()
        if is_left_over or self._held:
            self._write(is_left_over)
        if self._joined:
            journal.tell(Left(os.getpid()))

    def _leaves(self) -> list[Tensor]:
        return list(self.recorder.memory.leaves)

    def _hold_leaves(self) -> None:
        if self._is_mixed or not all(map(_has_gradient, self._filled)):
            self.recorder.obstacle = self.recorder.obstacle or "it has no optimizer, and clears some of its gradients"
        reached = leaves_behind(each.ref.value.node for each in self._roots if each.ref)
        leaves = self.recorder.memory.leaves
        owed = (each for each in self._leaves() if each.grad is not None or not leaves[each].is_local)
        self._hold([self._holder_of(each) for each in owed if leaves[each] in reached], 1.0)

    def _hold(self, parameters: Sequence[Tensor], scale: float) -> None:
        memory = self.recorder.memory
        stand_ins = {id(self._holder_of(each)): memory.leaves[each] for each in self._leaves()}
        for parameter in parameters:
            if (key := id(parameter)) in self._held or not (parameter.requires_grad or parameter.grad is not None):
                continue
            gradient = _settled(parameter)
            with self.recorder.at_work("the optimizer's step"):
                inner = internals.dense(parameter)
                copy = None if gradient is None else as_real(memory.copy(internals.dense(gradient)))
                held = Held(
                    memory.constant(as_real(inner.detach())),
                    copy if copy is None or scale == 1 else copy.double() / scale,
                    stand_ins.get(key),
                    internals.corner_of(parameter),
                    self._unscalings.get(key, 1.0),
                    tuple(at for at, (clipped, _) in enumerate(self._clips) if key in clipped),
                    self._clamps.get(key),
                )
                held.is_borrowed = self.recorder.borrowed.read([gradient])
                self._held[key] = parameter, held
                self._ever_held[parameter] = True
                self.recorder.note_arithmetic(inner)

    def _note_leaf(self, tensor: Tensor, leaf: Leaf) -> None:
        self._join()
        self._alive.append(tensor)
        modules = (each for outer in reversed(self.scopes.modules) for each in outer.modules())
        slots = (
            (each, name) for each in modules for name, held in each.named_parameters(recurse=False) if held is tensor
        )
        if leaf.is_parameter and leaf not in self._slots and (slot := next(slots, None)):
            self._slots[leaf] = slot

    def _holder_of(self, tensor: Tensor) -> Tensor:
        """Return the shard that FSDP keeps in a module, where it had put this whole tensor for the forward pass."""
        slot = self._slots.get(self.recorder.memory.leaves[tensor])
        now = slot and getattr(*slot, None)
        return now if isinstance(now, Tensor) and internals.is_distributed(now) else tensor

    def _join(self) -> None:
        is_ranked = dist.is_available() and dist.is_initialized()
        if self._joined is None or (is_ranked and self._joined.ranks != dist.get_world_size()):
            rank, ranks = (dist.get_rank(), dist.get_world_size()) if is_ranked else (0, 1)
            script = getattr(sys.modules["__main__"], "__file__", None) or "<program>"
            self._joined = Joined(os.getpid(), rank, ranks, os.path.abspath(script) if script[0] != "<" else script)
            journal.tell(self._joined)

    def _end_step_if_whole(self) -> None:
        """Several optimizers may share one loss. The step goes on while another has gradients to use."""
        others = (each for optimizer in list(self.optimizers) for each in _parameters(optimizer))
        if not (self.recorder.is_in_backward or any(id(p) not in self._held and p.grad is not None for p in others)):
            self._end_step()

    def _end_step(self) -> None:
        if not (self._held or self._stepped):
            return
        self._write(False)
        if max(self._counts.values()) >= self.brief.steps:
            self.finish()
            ending.stop("the optimizer")

    def _write(self, is_left_over: bool) -> None:
        self._join()
        self._written += 1
        path = os.path.join(self.brief.folder, f"{os.getpid()}-{self._written}.pt")
        opaque, obstacle = set[str](), None
        try:
            with internals.unseen():
                tape = self._tape(is_left_over)
                torch.save(tape, path, pickle_protocol=4)  # Older ones cannot hold a memory format.
            opaque = {each.arguments["name"] for each in tape.nodes if each.op == "opaque"}
        except Exception as error:
            obstacle = f"its tape could not be written: {in_words(error)}"
        cleared = frozenset(each.stack for each in self._roots if each.cleared)
        uncleared = frozenset(each.stack for each in self._roots if not each.cleared)
        journal.tell(Stepped(os.getpid(), path, tuple(opaque), is_left_over, obstacle, cleared, uncleared))
        self.recorder.memory.epoch += 1
        self.recorder.sent, self.recorder.draws, self.recorder.picks = {}, [], {}
        self.recorder.borrowed.start_step()
        self._start_step()

    def _doubts(self, is_left_over: bool) -> list[tuple[str, Location | None]]:
        """A program that never steps may call `backward` in a loop for any reason."""
        repeated = [] if is_left_over else [each.caller for each in self._roots if each.stack in self._dropped]
        return [*((_BORROWED, each) for each in self.recorder.borrowed.used), *((_DROPPED, each) for each in repeated)]

    def _tape(self, is_left_over: bool) -> Tape:
        recorder, leaves = self.recorder, self.recorder.memory.leaves
        holders = {leaves[each]: self._holder_of(each) for each in self._leaves()}
        idle = (each for each in list(self.optimizers) if id(each) not in self._counts)
        waiting = [p for each in idle for p in _parameters(each) if p.requires_grad and p not in self._ever_held]
        waiting = [] if is_left_over else waiting
        names = Names([*(each for each, _ in self._held.values()), *holders.values(), *waiting], self._variables)
        optimized = {id(each) for optimizer in list(self.optimizers) for each in _parameters(optimizer)}
        for leaf, tensor in holders.items():
            leaf.name, leaf.position = self._names.setdefault(tensor, names.of(tensor)), names.position_of(tensor)
            leaf.has_optimizer = id(tensor) in optimized or not optimized
        for parameter, held in self._held.values():
            held.name = self._names.setdefault(parameter, names.of(parameter))
        scopes = self.scopes.take(names.of)
        refs = [
            *(each.ref for each in self._roots),
            *(each for sent in recorder.sent.values() for each in sent.given),
            *(mark.ref for scope in scopes for mark in (*scope.inputs, *scope.outputs)),
        ]
        return Tape(
            behind(each.value.node for each in refs if isinstance(each, Ref)),
            self._roots,
            recorder.sent,
            scopes,
            recorder.meant,
            [held for _, held in self._held.values()],
            [factor for _, factor in self._clips],
            recorder.arithmetic,
            recorder.wire,
            recorder.draws,
            recorder.picks,
            self._doubts(is_left_over),
            [*map(names.of, waiting)],
            recorder.obstacle,
        )


def _parameters(optimizer: Optimizer) -> list[Tensor]:
    return [each for group in getattr(optimizer, "param_groups", ()) for each in group["params"]]


def _has_gradient(tensor: Tensor) -> bool:
    with internals.unseen():
        inner = None if tensor.grad is None else internals.inner_of(tensor.grad)
        return tensor.grad is not None and (inner is None or bool(inner.any()))


def _settled(parameter: Any) -> Tensor | None:
    """Return its gradient as the optimizer will read it: dense, and summed over ranks where a DTensor says so."""
    gradient = parameter.grad
    if gradient is None:
        return None
    with torch.no_grad():
        if internals.is_distributed(gradient) and gradient.placements != parameter.placements:
            gradient = gradient.redistribute(placements=parameter.placements)
        settled: Tensor = gradient.to_dense() if gradient.is_sparse else gradient
        return settled


def _parts_of(loss: Any) -> int:
    """Return how many ranks' parts add up to a loss that is a DTensor, and so must not be averaged."""
    placements = enumerate(loss.placements if internals.is_distributed(loss) else ())
    summed = (axis for axis, each in placements if each.is_shard() or getattr(each, "reduce_op", None) == "sum")
    return prod(loss.device_mesh.size(axis) for axis in summed)
