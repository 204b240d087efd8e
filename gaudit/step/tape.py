"""One rank's record of a step: its forward passes as a graph, and the gradients that its optimizers got.

The graph follows memory, not tensors. A node's output is a flat span of numbers, and an operand is a `View` of one. So
views need no nodes, and a write in place is a node that gives a new span.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from math import prod
from typing import Any, Literal, NamedTuple, TypeAlias

import torch
from torch import Tensor

from gaudit.records.errors import Location

Site: TypeAlias = tuple[str, int]  # The file and line of a `detach` or a `no_grad`.
_SAMPLE = 2048


class View(NamedTuple):
    """Where a tensor lies in a span. A complex one has a last axis of 2."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    is_complex: bool = False
    is_conjugate: bool = False
    is_negative: bool = False

    @property
    def order(self) -> list[int]:
        return sorted(range(len(self.shape)), key=lambda axis: -self.strides[axis])

    @property
    def extent(self) -> int:
        """How many numbers lie from its first to its last."""
        return all(self.shape) and 1 + sum((n - 1) * step for n, step in zip(self.shape, self.strides, strict=True))

    def fills(self, size: int) -> bool:
        steps = [(self.shape[axis], self.strides[axis]) for axis in self.order if self.shape[axis] > 1]
        is_dense = all(step == prod(n for n, _ in steps[at + 1 :]) for at, (_, step) in enumerate(steps))
        return is_dense and not self.offset and prod(self.shape) == size

    def read(self, span: Tensor) -> Tensor:
        if self.fills(len(span)):  # The backward pass of `as_strided` would copy.
            order = self.order
            tensor = span.view([self.shape[axis] for axis in order]).permute([*map(order.index, range(len(order)))])
        else:
            tensor = span.as_strided(self.shape, self.strides, span.storage_offset() + self.offset)
        tensor = torch.view_as_complex(tensor) if self.is_complex else tensor
        tensor = tensor.conj() if self.is_conjugate else tensor
        return -tensor if self.is_negative else tensor

    def write(self, tensor: Tensor, size: int, base: Tensor | None) -> Tensor:
        """Return a new span: `base`, or zeros, with the tensor in this place."""
        tensor = as_real(tensor.conj() if self.is_conjugate else tensor).reshape(self.shape)
        tensor = -tensor if self.is_negative else tensor
        if self.fills(size):
            return tensor.permute(self.order).contiguous().view(-1)
        span = tensor.new_zeros(size) if base is None else base.clone()
        span.as_strided(self.shape, self.strides, self.offset).copy_(tensor)
        return span


@dataclass(eq=False, repr=False)
class Node:
    """An operator of PyTorch such as `aten.mm.default`, or one of these:

    leaf     the `value` of a `leaf` that needs a gradient
    same     its operand `x`
    reset    its `value`, with the gradient of `x`, which the program has overwritten behind autograd's back
    receive  what a collective gives this rank
    opaque   a function of which only the outputs and one backward pass are known
    unknown  something that cannot be replayed, for the given `reason`
    """

    op: str
    number: int  # In the order of its rank.
    arguments: dict[str, Any]  # Among them `Ref`s, and tensors that are constants.
    outputs: list["Output"] = field(default_factory=list)
    written: tuple[str, ...] = ()  # The arguments that it changes. Its results start with these.
    outs: tuple[str, ...] = ()  # Those of them that it does not read.
    kept: list[Tensor] = field(default_factory=list)  # What the program's run chose, such as indices or a mask.

    @property
    def inputs(self) -> list["Node"]:
        values = [each.value for each in operands(list(self.arguments.values())) if isinstance(each, Ref)]
        values += [each.base for each in self.outputs if isinstance(each.base, Value)]
        return [each.node for each in values if each.node is not self]


class Value(NamedTuple):
    node: Node
    at: int


class Output(NamedTuple):
    """The span in which one of a node's results ends up."""

    result: int
    view: View
    size: int
    dtype: torch.dtype
    base: Value | Tensor | None = None  # The span before, if the result is only a part.


class Ref(NamedTuple):
    value: Value
    view: View
    cuts: tuple[Site, ...] = ()  # Within a function's forward pass: what would stop its gradient, if that is meant.


@dataclass(eq=False)
class Leaf:
    """A tensor at which autograd ends."""

    key: int  # Its number in its process.
    is_parameter: bool
    corner: tuple[int, ...] | None  # Of a DTensor's shard within the whole.
    is_local: bool = False  # Whether it was first seen within a function's forward pass.
    name: str = ""
    position: int = 0  # Among the parameters of the modules.
    has_optimizer: bool = False


@dataclass(eq=False)
class Mark:
    """A sample of what the program had at some tensor."""

    ref: Ref
    value: Tensor
    is_watched: bool = False  # Whether a gradient would have been noticed.
    gradient: Tensor | None = None


@dataclass(eq=False)
class Scope:
    """One call of a module, a hand-written function or a checkpoint."""

    kind: Literal["module", "function", "checkpoint"]
    name: str
    place: Location | None
    first: int  # The numbers of its nodes start here, and stop before `last`.
    last: int = 0
    inputs: list[Mark] = field(default_factory=list)
    outputs: list[Mark] = field(default_factory=list)
    checkpoint: Location | None = None  # The one under which it runs.
    is_starved: bool = False  # Whether autograd has no backward pass for it, though a parameter reaches its output.


class Root(NamedTuple):
    """A tensor on which `backward` was called."""

    ref: Ref | None  # None if no leaf reaches it.
    value: Tensor
    upstream: Tensor
    call: int
    caller: Location | None
    inputs: frozenset[Leaf] | None  # The only leaves whose gradients the program asked for.
    stack: int = 0  # A digest of the lines that led to the call.
    cleared: frozenset[Leaf] = frozenset()  # The leaves whose gradients the program cleared before a later call.
    is_void: bool = False  # Whether those were all that had one.


class Sent(NamedTuple):
    """What one rank puts into a collective."""

    given: list[Ref | Tensor]
    parts: dict[int, tuple[int, int]]  # For each rank, the stretch that it gets of these, laid end to end.


@dataclass(eq=False)
class Held:
    """A parameter, or this rank's shard of it, as its optimizer got it."""

    value: Tensor
    gradient: Tensor | None
    leaf: Leaf | None  # What stood for it in the forward pass.
    corner: tuple[int, ...] | None
    unscaling: float = 1.0
    clips: tuple[int, ...] = ()  # Positions in the tape's `clips`.
    clamp: float | None = None
    name: str = ""
    rank: int = 0
    is_borrowed: bool = False  # Whether a result of `torch.autograd.grad` went into its gradient.


class Tape(NamedTuple):
    nodes: list[Node]  # Each after its inputs, so that pickling does not recurse far.
    roots: list[Root]
    sent: dict[Hashable, Sent]
    scopes: list[Scope]
    meant: set[Site]  # The cuts that a backward pass made again while it recomputed.
    held: list[Held]
    clips: list[float]  # The factor of each clipping by norm.
    arithmetic: set[str]  # The floating-point types that it computed in.
    wire: torch.dtype | None  # The narrowest type in which a backward pass sent gradients.
    draws: list[float]  # A digest of each draw of random numbers in a module.
    picks: dict[Hashable, list[Tensor]]  # What each `topk` or maximum chose, in each micro-batch.
    doubts: list[tuple[str, Location | None]]  # What it did that the step's truth does not cover.
    waiting: list[str]  # The parameters of the optimizers that have not stepped so far.
    obstacle: str | None  # Why the forward passes are not all there.


def operands(value: Any) -> Iterator[Ref | Tensor]:
    if isinstance(value, Ref | Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for each in value:
            yield from operands(each)


def with_operands(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, Ref | Tensor):
        return change(value)
    return [with_operands(change, each) for each in value] if type(value) in (list, tuple) else value


def behind(ends: Iterable[Node]) -> list[Node]:
    """Return the nodes on which these depend, each after its inputs."""
    order: list[Node] = []
    seen: set[Node] = set()
    pending = [(node, False) for node in ends]
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            pending += [(node, True), *((each, False) for each in node.inputs if each not in seen)]
    return order


def leaves_behind(nodes: Iterable[Node]) -> set[Leaf]:
    return {each.arguments["leaf"] for each in behind(nodes) if each.op == "leaf"}


def is_inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def as_real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def sample_of(tensor: Tensor) -> Tensor:
    flat = as_real(tensor.detach()).reshape(-1)
    return flat[:: len(flat) // _SAMPLE | 1].to("cpu", torch.float64, copy=True)


def norm(tensor: Tensor) -> float:
    return float(torch.linalg.vector_norm(tensor, dtype=torch.float64))


def factor_between(actual: Tensor, true: Tensor) -> float:
    """Return the multiple of `true` that is nearest to `actual`, or 0 if `true` is zero."""
    size = norm(true) ** 2
    return float(actual.double().flatten() @ true.double().flatten()) / size if size else 0.0
