"""Seeing each operator, and keeping as nodes those that a trainable tensor reaches. All else is a constant."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor

from gaudit.step import lowerings
from gaudit.step.inside import collectives, internals
from gaudit.step.inside.borrowed import Borrowed
from gaudit.step.inside.checksums import Checksums
from gaudit.step.inside.internals import Signature
from gaudit.step.inside.memory import Memory, is_leaf
from gaudit.step.inside.modes import Modes, current_site
from gaudit.step.tape import Leaf, Node, Ref, Sent, Site, is_inexact, operands, with_operands
from gaudit.watch.inside import places
from gaudit.watch.inside.calls import Obstacle, in_words
from gaudit.watch.inside.on_torch.internals import is_traced
from gaudit.watch.inside.on_torch.recording import autocast_in_force

After: TypeAlias = Callable[[Any], None]  # It takes the operator's result.
_SHAPE_ONLY = ("new_", "_like")
_HALVES = (torch.float16, torch.bfloat16)


@dataclass
class Forward:
    """The forward pass of an `autograd.Function`, while it runs."""

    may_be_opaque: bool
    is_opaque: bool = False  # Whether some of its work was done out of sight.
    communicates: bool = False
    operator: str | None = None
    nodes: list[Node] = field(default_factory=list)


class Recorder:
    def __init__(self, on_leaf: Callable[[Tensor, Leaf], None], before_write: Callable[[Tensor], None]) -> None:
        self.memory, self.modes, self.checksums = Memory(on_leaf), Modes(), Checksums()
        self.forwards: list[Forward] = []
        self.is_in_backward = self.is_in_module = False
        self.obstacle: str | None = None  # Once there is one, nothing more is recorded.
        self.meant: set[Site] = set()
        self.sent: dict[Hashable, Sent] = {}
        self.arithmetic: set[str] = set()
        self.wire: torch.dtype | None = None
        self.draws: list[float] = []
        self.picks: dict[Hashable, list[Tensor]] = {}
        self.picks_in_batch: Counter[Hashable] = Counter()
        self.borrowed = Borrowed()
        self.on_collective: Callable[[], None] = lambda: None
        self.on_operand: Callable[[Tensor], None] = lambda _: None
        self._before_write, self._exchanges = before_write, collectives.Exchanges()

    @property
    def is_recording(self) -> bool:
        return not (self.obstacle or self.is_in_backward or self.modes.is_muted)

    @contextmanager
    def at_work(self, what: object) -> Iterator[None]:
        """Whatever goes wrong in the recorder is for the report to say, and never for the program to see."""
        try:
            with internals.unseen():
                yield
        except Exception as error:
            why = in_words(error) if isinstance(error, Obstacle) else f"it failed at {what}: {in_words(error)}"
            self.obstacle = self.obstacle or why

    def dispatch(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        after = None
        tensors: list[Any] = [*operands([*args, *kwargs.values()])]
        if self.obstacle or any(map(is_traced, tensors)):
            return op(*args, **kwargs)
        signature = internals.signature_of(op)
        is_wrapped = signature.space != "higher_order" and any(map(internals.is_wrapper, tensors))
        arguments = dict(zip(signature.parameters, args, strict=False)) | kwargs
        with self.at_work(op):
            self.borrowed.note_operator()
            if self.is_recording and not (signature.space == "c10d" and not self.modes.is_in_function):
                for tensor in tensors:
                    self.memory.notice(tensor, self.modes.is_in_function)
                    self.on_operand(tensor)
            if not is_wrapped:
                after = self._before(op, signature, arguments)
        if is_wrapped:
            return NotImplemented  # The subclass turns it into operators on plain tensors, which come here again.
        result = op(*args, **kwargs)
        if after or not self.is_in_backward:
            with self.at_work(op):
                if after:
                    after(result)
                if not (self.is_in_backward or signature.is_view):
                    self._note_use(signature, arguments, result)
        return result

    def escape(self, tensor: Tensor) -> None:
        """The program reads a tensor's numbers where the dispatcher cannot follow."""
        if self.borrowed:
            with self.at_work("a read of a tensor's memory"):
                self.borrowed.read([tensor])
        if self.forwards and self.is_recording:
            with self.at_work("a read of a tensor's memory"):
                self.forwards[-1].is_opaque |= self.memory.ref(tensor) is not None

    def note_cut(self, site: Site | None) -> None:
        if site and self.is_in_backward and torch.is_grad_enabled():
            self.meant.add(site)

    def _before(self, op: Any, signature: Signature, arguments: dict[str, Any]) -> After | None:
        if signature.is_view:
            if signature.name == "detach" and self.is_in_backward:
                self.note_cut(current_site())
            return None if self.is_in_backward else partial(self._after_view, signature, _dense(arguments.values()))
        if signature.space in collectives.SPACES and self._exchanges.knows(signature):
            return self._before_collective(signature, arguments)
        if signature.name in collectives.IDLE or signature.space == "profiler":
            return None
        written = _dense(arguments.get(name) for name in signature.written)
        if not self.is_recording:
            self._overwrite(written)
            return None
        if signature.name.startswith(_SHAPE_ONLY) or signature.name.endswith(_SHAPE_ONLY):
            arguments = {}
        tensors = _dense(arguments.values())
        is_hidden = self._were_written_unseen(tensors, written)
        is_foreign_collective = signature.space in collectives.SPACES
        if not (is_hidden or is_foreign_collective or any(map(self.memory.ref, tensors))):
            self._overwrite(written)
            return partial(self._after_constant, signature, written)
        if signature.name == "_local_scalar_dense":
            self.escape(tensors[0])
            return None
        node = self._node(op, signature, arguments, is_hidden)
        return partial(self._after_node, signature, node, tensors if is_foreign_collective else written)

    def _node(self, op: Any, signature: Signature, arguments: dict[str, Any], is_hidden: bool) -> Node:
        name = f"{signature.space}::{signature.name}"
        if is_hidden:
            return self.memory.unknown(f"{name} reads what a kernel in C++ has written")
        if signature.space != "aten":
            if self.forwards and self.forwards[-1].may_be_opaque:
                self.forwards[-1].is_opaque, self.forwards[-1].operator = True, op.name()
            return self.memory.unknown(f"it cannot replay the operator {name}")
        if signature.is_random and not lowerings.can_redraw(signature.name, arguments):
            return self.memory.unknown(f"it cannot draw the random numbers of {name} again")
        kept = {
            name: with_operands(self._operand, None if isinstance(value, torch.Generator) else value)
            for name, value in arguments.items()
            if name not in signature.outs
        }
        node = self.memory.node(str(op), **kept)
        node.written, node.outs = signature.written, signature.outs
        return node

    def _operand(self, tensor: Tensor) -> Ref | Tensor:
        return self.memory.ref(tensor, self.modes.cuts) or self.memory.constant(tensor)

    def _after_view(self, signature: Signature, sources: list[Tensor], result: Any) -> None:
        views, is_detach = _dense([result]), signature.name == "detach"
        is_cut = self.modes.is_muted or (is_detach and not self.modes.is_in_function)
        cuts = self.modes.cuts + tuple(filter(None, [current_site()] if is_detach and not is_cut else []))
        for view in views:
            source = next((each for each in sources if each.untyped_storage() is view.untyped_storage()), view)
            if source is not view and is_inexact(source) and is_cut:
                self.memory.cut(source, view)
            elif source is not view and is_inexact(source):
                self.memory.share(source, view, cuts)

    def _after_constant(self, signature: Signature, written: list[Tensor], result: Any) -> None:
        results = _dense([result])
        if self._is_suspicious:
            for tensor in {id(each): each for each in (*written, *results)}.values():
                self.checksums.take(tensor, is_blank="empty" in signature.name)
        self._note_draw(signature, results)

    def _after_node(self, signature: Signature, node: Node, written: list[Tensor], result: Any) -> None:
        returned: list[Any] = [each for each in operands([result]) if not any(each is other for other in written)]
        results: list[Tensor] = [*written, *returned]
        if node.op != "unknown" and any(map(is_inexact, results)):
            node.kept = [self.memory.copy(each) for each in lowerings.choices(signature.name, results)]
        for at, tensor in enumerate(results):
            if not _dense([tensor]):
                raise Obstacle(f"{signature.space}::{signature.name} gives a tensor that is not dense")
            if is_inexact(tensor):
                (self.memory.write if at < len(written) else self.memory.create)(tensor, node, at)
                self.note_arithmetic(tensor, signature.name)
            if self._is_suspicious:
                self.checksums.take(tensor)
        if self.forwards:
            self.forwards[-1].nodes.append(node)
        self._note_draw(signature, node.kept)

    def _before_collective(self, signature: Signature, arguments: dict[str, Any]) -> After | None:
        self.on_collective()
        exchanges = list(self._exchanges.of(signature, arguments))
        for exchange in exchanges:
            if self.is_in_backward:
                self.wire = next((each.dtype for each in exchange.given if each.dtype in _HALVES), self.wire)
            elif (self.is_recording or exchange.is_one_way) and all(map(is_inexact, exchange.given)):
                # The other end of a message may want a gradient where this one does not.
                take = self._operand if self.is_recording else self.memory.constant
                self._were_written_unseen(exchange.given, exchange.got or [])
                self.sent[exchange.key] = Sent([take(each) for each in exchange.given], exchange.parts)
            for tensor in exchange.got or ():
                if self.is_recording:
                    self.memory.ref(tensor)  # Its span must be up to date before a part of it is written.
                self.checksums.forget(tensor)  # It may be written at any time.
        if self.forwards:
            self.forwards[-1].communicates = True
        return partial(self._after_collective, signature, exchanges)

    def _after_collective(self, signature: Signature, exchanges: list[collectives.Exchange], result: Any) -> None:
        for at, exchange in enumerate(exchanges):
            got = [_dense([result])[at]] if exchange.got is None else exchange.got
            fills_leaf = any(map(is_leaf, got)) and not self.modes.is_in_function
            if not self.is_recording or fills_leaf or not all(map(is_inexact, got)):
                self._overwrite(got)
                continue
            node = self.memory.node(
                "receive",
                name=f"{signature.space}::{signature.name}",
                key=exchange.key,
                sources=exchange.sources,
                reduction=exchange.reduction,
                sizes=[each.numel() for each in got],
                caller=places.find_caller() if signature.space == "c10d" and not self.modes.is_in_function else None,
            )
            for position, tensor in enumerate(got):
                (self.memory.create if exchange.got is None else self.memory.write)(tensor, node, position)

    def _overwrite(self, tensors: Sequence[Tensor]) -> None:
        for tensor in tensors:
            if not self.is_in_backward:
                self._before_write(tensor)
            self.memory.block(tensor).writes += 1

    @property
    def _is_suspicious(self) -> bool:
        """Whether the code that runs now may call a kernel out of sight: a function's, in Python or in C++."""
        return self.forwards[-1].may_be_opaque if self.forwards else self.modes.is_in_function

    def _were_written_unseen(self, tensors: Sequence[Tensor], written: Sequence[Tensor]) -> bool:
        """Make the function that runs now opaque if so. Return True if it is one in C++, which cannot be."""
        if not self._is_suspicious:
            if not self.forwards:
                self.checksums.clear()
            return False
        changes = [self.checksums.has_changed(each, not any(each is other for other in written)) for each in tensors]
        if self.forwards:
            self.forwards[-1].is_opaque |= any(changes)
        return any(changes) and not self.forwards

    def note_arithmetic(self, tensor: Tensor, op: str = "") -> None:
        self.arithmetic.add(str(tensor.dtype.to_real()).removeprefix("torch."))
        if tensor.is_cuda and tensor.dtype is torch.float32:
            allows = torch.backends.cudnn if op == "convolution" else torch.backends.cuda.matmul
            self.arithmetic |= {"tf32"} if allows.allow_tf32 else set()

    def note_settings(self) -> None:
        """Learn the arithmetic of code that will not be recorded."""
        if autocast := autocast_in_force():
            self.arithmetic.add(autocast[1])

    def _note_use(self, signature: Signature, arguments: dict[str, Any], result: Any) -> None:
        if self.borrowed and not (signature.name.startswith(_SHAPE_ONLY) or signature.name.endswith(_SHAPE_ONLY)):
            written = [arguments.get(name) for name in signature.written]
            self.borrowed.read(operands([*arguments.values()]), operands([result, written]))
        chosen = lowerings.picked(signature.name, arguments, _dense([result]))
        # Outside the model, one with no gradient is taken for a metric.
        if chosen is not None and (self.is_in_module or (self.is_recording and self.memory.ref(arguments["self"]))):
            self.picks_in_batch[signature.name] += 1
            key = signature.name, self.picks_in_batch[signature.name]
            self.picks.setdefault(key, []).append(self.memory.copy(chosen).flatten())

    def _note_draw(self, signature: Signature, results: list[Tensor]) -> None:
        if signature.is_random and self.is_in_module and results and "attention" not in signature.name:
            drawn = results[0].reshape(-1)[:64].double()
            self.draws.append(float(drawn @ torch.arange(len(drawn), dtype=drawn.dtype, device=drawn.device).sqrt()))


def _dense(values: Any) -> list[Tensor]:
    return [each for each in operands(list(values)) if isinstance(each, Tensor) and internals.inner_of(each) is each]
