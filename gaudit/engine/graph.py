"""Tensors, primitives, and the flat list of nodes that applying one to the other records.

Every array that a kernel sees has one extra leading axis, the batch, of size 1 or B. Recording uses size 1;
replay uses it to evaluate many perturbed inputs in one pass. Tensors and rules never see it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum, auto
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gaudit.engine.memory import reserve, reserve_vectors, room_for
from gaudit.engine.recomputed import Recomputed
from gaudit.records.dtypes import MAX_RANK, Array, Shape, widen
from gaudit.records.errors import LimitExceeded, Location, Refusal

Operand: TypeAlias = "Tensor | Array | float"
Rule: TypeAlias = Callable[..., "Tensor"]  # (cotangent, result, *args, **params) -> the cotangent of one argument.

# Tensors of up to so many elements matter only by their number, so they are counted cheaply and checked now and then.
_SMALL = 4096
_NODES_BETWEEN_CHECKS = 64
_ELEMENTS_PER_NODE = 32  # The node's own record takes as much memory.
_RECENT = 1 << 22  # The most elements that a lean graph holds beside those that it keeps.


class Role(Enum):
    """What a primitive does to digits and to gradients. Every analysis of a graph reads this, not names."""

    MOVES = auto()  # Copies or selects values, exactly.
    ROUNDS = auto()  # Computes each result with one rounding.
    SUMS = auto()  # Adds up many terms, and is linear in each argument.
    FACTORS = auto()  # Factors its first argument, a matrix, so that conditioning counts.
    CHOOSES = auto()  # Is piecewise constant: a step has crossed a kink exactly when such a node changes.
    FREEZES = auto()  # Varies with its argument, but is a constant to the gradient.
    CANCELS = auto()  # A shift or scale on which the final result does not depend, so that it needs no gradient.


PRIMITIVES: dict[str, Primitive] = {}
_unfolded: ContextVar[Graph | None] = ContextVar("unfolded", default=None)


class Primitive:
    """An operation with a kernel on batched arrays, and a rule in primitives for each differentiable argument."""

    def __init__(
        self,
        name: str,
        role: Role,
        kernel: Callable[..., Array],
        rules: Sequence[Rule | None] | Callable[[int], Rule] = (),
        *,
        elementwise: bool = False,
        size: Callable[..., Array] | None = None,
    ) -> None:
        self.name = name
        self.role = role
        self.kernel = kernel
        self.rules = rules
        self.elementwise = elementwise  # Its arguments broadcast, and the backward sweep undoes that.
        self.size = size  # (result, *args) -> what its rounding error is relative to, where that is not the result.
        PRIMITIVES[name] = self

    def __repr__(self) -> str:
        return self.name

    def rule(self, position: int) -> Rule | None:
        if callable(self.rules):
            return self.rules(position)
        return self.rules[position] if position < len(self.rules) else None

    def __call__(self, *operands: Operand, **params: Any) -> Tensor:
        args = [operand if type(operand) is Tensor else as_tensor(operand) for operand in operands]
        if self.role is Role.ROUNDS or self.role is Role.SUMS:
            args = [PRIMITIVES["to_int"](arg) if arg.is_bool else arg for arg in args]
        if self.elementwise and len(args) > 1:
            args = _equal_ranks(args)
        arrays = [arg.batched for arg in args]
        batched = self.kernel(*arrays, **params)
        if batched.ndim - 1 > MAX_RANK:
            raise LimitExceeded(f"this needs a tensor of more than {MAX_RANK} axes")
        if not batched.size:  # A reshape can give it other axes of any size for free.
            reserve(batched.shape[1:])
        for arg in args:
            if (graph := arg.graph) is not None:
                break
        else:
            if (graph := _unfolded.get()) is None:
                return Tensor(batched)
        return graph.append(self, tuple([graph.adopt(arg).index for arg in args]), params, batched, arrays)


def _equal_ranks(args: list[Tensor]) -> list[Tensor]:
    """Give arguments the same rank, so that NumPy broadcasts them behind the batch axis."""
    shapes = {arg.shape for arg in args}
    if len(shapes - {()}) > 1:
        try:
            reserve(np.broadcast_shapes(*shapes))
        except ValueError:
            listed = " and ".join(str(list(arg.shape)) for arg in args)
            raise Refusal(f"shapes {listed} cannot be broadcast together") from None
    rank = max(map(len, shapes))
    return [arg if arg.ndim == rank else arg.reshape((1,) * (rank - arg.ndim) + arg.shape) for arg in args]


class Origin(NamedTuple):
    """The call in a spec, or the ONNX node, that a node was recorded for."""

    operator: str
    name: str = ""
    location: Location | None = None
    backward: bool = False

    def __str__(self) -> str:
        if self.name:
            return f"{self.name} ({self.operator})"
        return f"{self.operator} at line {self.location.line}" if self.location else self.operator


class Node(NamedTuple):
    primitive: Primitive | None  # None for an input or a constant.
    args: tuple[int, ...]
    params: Mapping[str, Any]
    origin: Origin


class Graph:
    """A recorded computation. A node's arguments come before it, so every analysis is a loop.

    A `lean` one holds few of its `values`, and computes the others again. For a shape or a type, ask `outlines`.
    """

    def __init__(self, *, lean: bool = False) -> None:
        self.nodes: list[Node] = []
        self.outlines: list[Array] = []
        self.values: list[Array] | Recomputed = self.outlines
        if lean:
            self.values = Recomputed(self.nodes, self.outlines, min(_RECENT, room_for(1) // 4))
        self.inputs: dict[int, str] = {}
        self.stored: dict[int, str] = {}  # The dtype in which a real kernel would store this node's value.
        self.complex_products: list[int] = []  # The parts of running products, which no one primitive computes.
        # Who has fixed a path, a shape or a setting by the value of which node. None stands for a random draw.
        self.settled: list[tuple[Origin, int | None]] = []
        self.origin = Origin("input")  # Stamped on each new node; whoever records sets it.
        self.elements = 0  # In the values that it holds.
        self.folds = True  # Whether primitives on constants just compute, and leave no node.

    @contextmanager
    def unfolded(self) -> Iterator[None]:
        """Record the primitives on constants too, so that what is computed from a size can be followed."""
        self.folds, token = False, _unfolded.set(self)
        try:
            yield
        finally:
            _unfolded.reset(token)

    def input(self, name: str, values: Array, stored_as: str | None = None) -> Tensor:
        self.origin = Origin("input", name)
        tensor = self.adopt(as_tensor(values))
        self.inputs[tensor.index] = name
        if stored_as:
            self.store(tensor, stored_as)
        return tensor

    def adopt(self, tensor: Tensor) -> Tensor:
        """Return the tensor as a node of this graph: itself, or a new constant."""
        return tensor if tensor.graph is self else self.append(None, (), {}, tensor.batched)

    def append(
        self,
        primitive: Primitive | None,
        args: tuple[int, ...],
        params: Mapping[str, Any],
        batched: Array,
        operands: Sequence[Array] = (),
    ) -> Tensor:
        self.nodes.append(Node(primitive, args, params, self.origin))
        outline = batched
        if primitive and isinstance(self.values, Recomputed):
            # Every replay reads the choices. A sum is dear to repeat, unless it is larger than its operands.
            is_dear = primitive.role not in (Role.MOVES, Role.ROUNDS) and not (
                primitive.role is Role.SUMS and batched.size > sum(each.size for each in operands)
            )
            outline = self.values.outline_of_new(batched, operands, is_dear=is_dear)
        self.outlines.append(outline)
        if batched.size <= _SMALL:
            self.elements += _ELEMENTS_PER_NODE + (batched.nbytes // 8 if batched.base is None else 0)
            if len(self.nodes) % _NODES_BETWEEN_CHECKS == 0:
                self._reserve(batched)
        elif not any(np.may_share_memory(batched, each) for each in operands):
            self._reserve(batched)
            self.elements += batched.nbytes // 8 if outline is batched else 0
        return Tensor(outline, self, len(self.nodes) - 1)

    def _reserve(self, batched: Array) -> None:
        """Whoever records a lean graph counts the working copies that the audit needs."""
        if isinstance(self.values, Recomputed):
            reserve_vectors(1, self.elements + batched.size)
        else:
            reserve(batched.shape[1:], beside=self.elements)

    def store(self, tensor: Tensor, dtype: str) -> None:
        """Mark the result of a source operator, where a run in a narrow dtype rounds."""
        if tensor.graph is self and tensor.is_float:
            self.stored.setdefault(tensor.index, dtype)

    def tensor(self, index: int) -> Tensor:
        return Tensor(self.outlines[index], self, index)

    def reads_floats(self, index: int) -> bool:
        return any(self.outlines[arg].dtype.kind == "f" for arg in self.nodes[index].args)

    def choices(self, among: Iterable[int]) -> list[int]:
        """Return the nodes at which floating-point values decide between the pieces of a function."""
        roles = ((index, primitive.role) for index in sorted(among) if (primitive := self.nodes[index].primitive))
        return [index for index, role in roles if role is Role.CHOOSES and self.reads_floats(index)]

    def ancestors(self, indices: Iterable[int]) -> set[int]:
        """Return the given nodes and all that they were computed from."""
        found = set(indices)
        for index in range(max(found, default=-1), -1, -1):
            if index in found:
                found.update(self.nodes[index].args)
        return found


def _operator(name: str, *, reflected: bool = False) -> Callable[[Tensor, Operand], Tensor]:
    if reflected:
        return lambda self, other: PRIMITIVES[name](other, self)
    return lambda self, other: PRIMITIVES[name](self, other)


class Tensor:
    """A float64, int64 or bool value: a node of a graph, or a constant, on which primitives just compute.

    `==` is identity, as for any object; compare values with `equal`.
    """

    __slots__ = ("graph", "index", "outline", "shape")
    __array_ufunc__ = None  # Makes `array * tensor` call `tensor.__rmul__`.

    def __init__(self, batched: Array, graph: Graph | None = None, index: int = -1) -> None:
        self.outline = batched  # For a node of a lean graph, this may have only the value's shape and type.
        self.graph = graph
        self.index = index
        self.shape: Shape = batched.shape[1:]

    def __repr__(self) -> str:
        return f"Tensor({self.value!r})"

    def __bool__(self) -> bool:
        raise Refusal("a tensor cannot stand where True or False is expected")

    @property
    def batched(self) -> Array:
        return self.outline if self.graph is None else self.graph.values[self.index]

    @property
    def value(self) -> Array:
        """The recorded value. What is decided from it is fixed in the graph, and no replay decides it anew."""
        return self.batched[0, ...]

    def settle(self) -> Array:
        """Return the recorded value, to decide what is recorded next. The graph then holds only at that value."""
        if self.graph:
            self.graph.settled.append((self.graph.origin, self.index))
        return self.value

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self.outline.size

    @property
    def is_float(self) -> bool:
        return self.outline.dtype.kind == "f"

    @property
    def is_bool(self) -> bool:
        return self.outline.dtype.kind == "b"

    def reshape(self, shape: Sequence[int]) -> Tensor:
        """Reshape in row-major order. One size may be -1."""
        if tuple(shape) == self.shape:
            return self
        try:
            if min(shape, default=0) < -1:
                raise ValueError
            target = np.broadcast_to(False, self.shape).reshape(shape).shape if -1 in shape else tuple(shape)
            return PRIMITIVES["reshape"](self, shape=target)
        except ValueError:
            raise Refusal(f"cannot reshape {list(self.shape)} to {list(shape)}") from None

    def transpose(self, axes: Sequence[int]) -> Tensor:
        order = tuple(axis + self.ndim if axis < 0 else axis for axis in axes)
        if sorted(order) != list(range(self.ndim)):
            raise Refusal(f"{list(axes)} is not an order of the {self.ndim} axes of shape {list(self.shape)}")
        return self if order == tuple(range(self.ndim)) else PRIMITIVES["transpose"](self, axes=order)

    @property
    def mT(self) -> Tensor:
        return self.transpose((*range(self.ndim - 2), -1, -2))

    def __getitem__(self, key: Any) -> Tensor:
        """Index with integers, slices, `None` and `...`."""
        return PRIMITIVES["slice"](self, key=key if isinstance(key, tuple) else (key,))

    def __neg__(self) -> Tensor:
        return PRIMITIVES["neg"](self)

    def __invert__(self) -> Tensor:
        return PRIMITIVES["invert"](self)

    def __pow__(self, exponent: Operand) -> Tensor:
        return self * self if isinstance(exponent, int) and exponent == 2 else PRIMITIVES["pow"](self, exponent)

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __lt__, __gt__ = _operator("less"), _operator("less", reflected=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", reflected=True)
    __and__, __or__ = _operator("and"), _operator("or")


def as_tensor(values: Operand | Sequence[Any]) -> Tensor:
    """Return a tensor as it is, and anything else as a constant."""
    if isinstance(values, Tensor):
        return values
    if (array := widen(values)).dtype.kind == "c":
        raise Refusal("expected real numbers, not complex ones")
    return Tensor(array[None])


def is_unfolded() -> bool:
    return _unfolded.get() is not None
