"""A model under construction, and the values that flow through it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gaudit.engine import Origin, Tensor
from gaudit.onnx_import.tensors import code_of, numpy_type
from gaudit.records.dtypes import PRECISIONS, Array, Shape

Operand: TypeAlias = "Wire | Array | float"
Setting: TypeAlias = Sequence[int]  # An input that ONNX takes as a vector of int64, such as a shape.

_KINDS = "bif"  # NumPy's letters for bool, integer and float, in the order of promotion.


class Port(NamedTuple):
    """An input, a weight or an output of the model."""

    name: str
    tensor: Tensor
    dtype: str
    dims: Sequence[int | str | None] | None = None  # In place of the tensor's shape, if some axes are dynamic.


class Step(NamedTuple):
    """A node of the model. It has the name of its last output, which is the only one that is used."""

    op_type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]
    origin: Origin


class Draft:
    """Like the engine, it computes in three types: bool, int64 and one floating-point type, `real`.

    Unless it `shares`, equal values are kept apart, so that drafts at other sizes have the same steps and names.
    """

    def __init__(self, real: str, reserved: Iterable[str], *, shares: bool = True) -> None:
        self.dtypes = {"b": "bool", "i": "int64", "f": real}
        self.steps: list[Step] = []
        self.constants: dict[str, Array] = {}
        self.scope = ""  # What the names of new nodes start with; whoever writes sets it.
        self.origin = Origin("input")  # And what they were recorded for.
        self.reserved, self.shares = frozenset(reserved), shares
        self._taken = set(self.reserved)
        self._counts = Counter[str]()
        self._known: dict[Hashable, str] = {}  # So that nothing is stored or computed twice.

    @property
    def is_double(self) -> bool:
        return self.dtypes["f"] == "float64"

    def name(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name

    def add(self, op_type: str, inputs: Sequence[str], unused_outputs: int = 0, **attributes: Any) -> str:
        key = (op_type, *inputs, repr(attributes)) if self.shares else len(self._known)
        if key not in self._known:
            outputs = [self.name(f"{self.scope}/{op_type}") for _ in range(unused_outputs + 1)]
            self.steps.append(Step(op_type, tuple(inputs), tuple(outputs), attributes, self.origin))
            self._known[key] = outputs[-1]
        return self._known[key]

    def prune(self, outputs: Iterable[str]) -> set[str]:
        """Keep only what leads to the outputs, and return the names that this reads."""
        read, kept = set(outputs), []
        for step in reversed(self.steps):
            if step.outputs[-1] in read:
                read.update(step.inputs)
                kept.append(step)
        self.steps = kept[::-1]
        self.constants = {name: values for name, values in self.constants.items() if name in read}
        return read

    def constant(self, values: Array | float | Setting, kind: str | None = None) -> Wire:
        """An axis along which the values only repeat is stored once."""
        whole = np.asarray(values)
        kind = kind or whole.dtype.kind.replace("u", "i")
        once = whole[(*(slice(None if stride else 1) for stride in whole.strides), ...)]
        with np.errstate(over="ignore"):
            stored = once.astype(numpy_type(self.dtypes[kind]))
        key = (kind, stored.shape, stored.tobytes()) if self.shares else len(self._known)
        if key not in self._known:
            self._known[key] = self.name("constant")
            self.constants[self._known[key]] = stored
        wire = Wire(self, self._known[key], kind, stored.shape)
        return wire if stored.shape == whole.shape else wire.expand(whole.shape)


def _binary(op_type: str, kind: str | None = None, *, reflected: bool = False) -> Callable[[Wire, Operand], Wire]:
    def apply(self: Wire, other: Operand) -> Wire:
        first, second = alike(other, self, least="i") if reflected else alike(self, other, least="i")
        return first.op(op_type, second, kind=kind)

    return apply


class Wire:
    """A value in the draft. `shape` is known for the arguments of a lowering, and after `reshape` and `expand`."""

    __array_ufunc__ = None

    def __init__(self, draft: Draft, name: str, kind: str, shape: Shape | None = None) -> None:
        self.draft, self.name, self.kind, self._shape = draft, name, kind, shape

    @property
    def shape(self) -> Shape:
        assert self._shape is not None
        return self._shape

    def shaped(self, shape: Sequence[int]) -> Wire:
        """State the shape that it has."""
        return Wire(self.draft, self.name, self.kind, tuple(shape))

    def op(self, op_type: str, *others: Wire | Setting, kind: str | None = None, **attributes: Any) -> Wire:
        """Apply an operator, with this as its first input. The result is of its kind, unless `kind` says otherwise."""
        wires = [each if isinstance(each, Wire) else self.draft.constant(list(each), "i") for each in others]
        name = self.draft.add(op_type, [each.name for each in (self, *wires)], **attributes)
        return Wire(self.draft, name, kind or self.kind)

    def cast(self, dtype: str) -> Wire:
        """Leave the draft's own types. `back` returns to them."""
        return self.op("Cast", to=code_of(dtype))

    def back(self, kind: str | None = None) -> Wire:
        kind = kind or self.kind
        return Wire(self.draft, self.cast(self.draft.dtypes[kind]).name, kind, self._shape)

    def to(self, kind: str) -> Wire:
        return self if kind == self.kind else self.back(kind)

    def rounded(self, dtype: str) -> Wire:
        """Round to a floating-point type, if that is coarser than the draft's."""
        is_coarser = dtype in PRECISIONS and PRECISIONS[dtype].roundoff > PRECISIONS[self.draft.dtypes["f"]].roundoff
        return self.cast(dtype).back() if is_coarser and self.kind == "f" else self

    def reshape(self, shape: Sequence[int]) -> Wire:
        return self if tuple(shape) == self._shape else self.op("Reshape", shape).shaped(shape)

    def expand(self, shape: Sequence[int]) -> Wire:
        return self if tuple(shape) == self._shape else self.op("Expand", shape).shaped(shape)

    def __neg__(self) -> Wire:
        return self.op("Neg")

    def __abs__(self) -> Wire:
        return self.op("Abs")

    def __invert__(self) -> Wire:
        return self.op("Not" if self.kind == "b" else "BitwiseNot")

    def __and__(self, other: Wire) -> Wire:
        return logical("And", self, other)

    def __or__(self, other: Wire) -> Wire:
        return logical("Or", self, other)

    __add__, __radd__ = _binary("Add"), _binary("Add", reflected=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", reflected=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", reflected=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", reflected=True)
    __lt__, __gt__ = _binary("Less", "b"), _binary("Greater", "b")
    __le__, __ge__ = _binary("LessOrEqual", "b"), _binary("GreaterOrEqual", "b")
    __mod__, __pow__ = _binary("Mod"), _binary("Pow")


equal, maximum, minimum = _binary("Equal", "b"), _binary("Max"), _binary("Min")


def alike(*operands: Operand, least: str = "b", draft: Draft | None = None) -> list[Wire]:
    """Promote to one kind, as NumPy would."""
    draft = draft or next(each.draft for each in operands if isinstance(each, Wire))
    kinds = (each.kind if isinstance(each, Wire) else np.asarray(each).dtype.kind for each in operands)
    kind = max(least, *kinds, key=_KINDS.index)
    return [each.to(kind) if isinstance(each, Wire) else draft.constant(each, kind) for each in operands]


def logical(op_type: str, a: Wire, b: Wire) -> Wire:
    a, b = alike(a, b)
    return a.op(op_type if a.kind == "b" else f"Bitwise{op_type}", b)


def where(condition: Wire, a: Operand, b: Operand) -> Wire:
    a, b = alike(a, b, least="i", draft=condition.draft)  # onnxruntime cannot select between booleans.
    return condition.to("b").op("Where", a, b, kind=a.kind)
