"""Which tensors a trainable one reaches, and which node's output their memory holds. Call all this `unseen`."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, NamedTuple

import psutil
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from gaudit.step.inside import internals
from gaudit.step.tape import Leaf, Node, Output, Ref, Site, Value, View, as_real, is_inexact
from gaudit.watch.inside import places
from gaudit.watch.inside.calls import Obstacle

_BYTES_BETWEEN_LOOKS = 64 << 20
_BYTES_TO_SPARE = 512 << 20


@dataclass(eq=False)
class Block:
    """What is known of one storage."""

    writes: int = 0
    family: "Family | None" = None  # That of its tensors which have no other.
    copies: dict[Hashable, Tensor] = field(default_factory=dict)


@dataclass(eq=False)
class Family:
    """The views of a span between which autograd sees a link. A `detach` starts another family on the same span."""

    storage: int
    dtype: torch.dtype
    start: int = 0
    size: int | None = None  # Or all of the storage.
    value: Value | None = None  # None for a constant.
    writes: int = 0  # Those to its block that `value` accounts for.
    epoch: int = 0
    origin: "Family | None" = None  # The one from which it was detached.
    leaf: tuple[Leaf, View] | None = None


class Alias(NamedTuple):
    family: Family
    cuts: tuple[Site, ...] = ()  # They hold until the family's value is another than `cut`.
    cut: Value | None = None


class Memory:
    def __init__(self, on_leaf: Callable[[Tensor, Leaf], None]) -> None:
        self.leaves: Any = WeakIdKeyDictionary()  # The `Leaf` of each tensor that has been one.
        self.epoch = 0  # The step. What an earlier one computed is a constant, unless autograd still follows it.
        self.next_number = 0
        self._on_leaf, self._keys = on_leaf, count()
        self._blocks: Any = WeakIdKeyDictionary()
        self._aliases: Any = WeakIdKeyDictionary()
        self._unchecked_bytes = 0

    def node(self, op: str, /, **arguments: Any) -> Node:
        self.next_number += 1
        return Node(op, self.next_number - 1, arguments)

    def unknown(self, reason: str) -> Node:
        return self.node("unknown", reason=reason, caller=places.find_caller())

    def block(self, tensor: Tensor) -> Block:
        storage = tensor.untyped_storage()
        block: Block = self._blocks.get(storage) or self._blocks.setdefault(storage, Block())
        return block

    def family(self, tensor: Tensor) -> Family:
        return self._alias(tensor).family

    def notice(self, tensor: Tensor, is_in_function: bool) -> None:
        """Learn what autograd knows of an operand."""
        if (inner := internals.inner_of(tensor)) is None or not is_inexact(inner):
            return
        family, base = self.family(inner), internals.base_of(tensor)
        if not tensor.requires_grad:
            if family.leaf and self.leaves.get(tensor) is family.leaf[0]:  # It has been frozen.
                self.cut(inner, inner)
        elif is_leaf(tensor):
            is_local = is_in_function and family.value and not isinstance(tensor, torch.nn.Parameter)
            if not (family.leaf or is_local):
                self._start_leaf(tensor, inner, is_in_function)
        elif family.value:
            family.epoch = self.epoch
        elif tensor.grad_fn is not None and not family.leaf:
            if family.origin and (family.origin.value or family.origin.leaf):  # Autograd has saved it for later.
                self._aliases[inner] = Alias(family.origin)
            elif base is not None and base.requires_grad and internals.inner_of(base) is not None:
                self.notice(base, is_in_function)
                self.share(internals.inner_of(base), inner)
            else:
                reason = f"it did not see how the tensor behind {tensor.grad_fn.name()} was computed"
                self.create(inner, self.unknown(reason), 0)

    def ref(self, tensor: Tensor, cuts: tuple[Site, ...] = ()) -> Ref | None:
        """Return None for a constant."""
        if internals.inner_of(tensor) is not tensor or not is_inexact(tensor):
            return None
        alias = self._alias(tensor)
        if (value := self._value(alias.family, tensor)) is None:
            return None
        if alias.family.dtype != tensor.dtype.to_real():
            self.create(tensor, self.unknown(f"it views the bits of {alias.family.dtype} as {tensor.dtype}"), 0)
            return self.ref(tensor)
        return Ref(value, view_of(tensor, alias.family.start), cuts + (alias.cuts if alias.cut == value else ()))

    def constant(self, tensor: Tensor) -> Tensor:
        """Return a copy, which is an earlier one if the values are still the same."""
        if internals.inner_of(tensor) is not tensor:
            return self.copy(tensor)
        copies, key = self.block(tensor).copies, (tensor.dtype, view_of(tensor))
        if key not in copies or tensor.itemsize == 1 or not torch.equal(copies[key], tensor.cpu()):
            copies[key] = self.copy(tensor)
        return copies[key]

    def copy(self, tensor: Tensor) -> Tensor:
        self._unchecked_bytes += (size := tensor.numel() * tensor.itemsize)
        if self._unchecked_bytes > _BYTES_BETWEEN_LOOKS:
            self._unchecked_bytes = 0
            if psutil.virtual_memory().available < size + _BYTES_TO_SPARE:
                raise Obstacle("the copies of its tensors do not fit in memory: use a smaller model or batch")
        return tensor.detach().to("cpu", copy=True)

    def share(self, source: Any, view: Tensor, cuts: tuple[Site, ...] = ()) -> None:
        alias = self._alias(source)
        if cuts:
            self._value(alias.family, source)
            alias = Alias(alias.family, cuts + alias.cuts, alias.family.value)
        self._aliases[view] = alias

    def cut(self, source: Tensor, view: Tensor) -> None:
        family = self.family(source)
        origin = family if family.value or family.leaf else family.origin
        self._aliases[view] = Alias(Family(id(self.block(view)), view.dtype.to_real(), origin=origin))

    def fork(self, view: Tensor) -> None:
        """Give a view a family of its own, with the same value."""
        self._aliases[view] = Alias(replace(self.family(view), leaf=None))

    def create(self, tensor: Tensor, node: Node, result: int) -> None:
        """Make a tensor one of a node's results, in a family of its own."""
        block = self.block(tensor)
        family = Family(id(block), tensor.dtype.to_real())
        block.family, self._aliases[tensor] = block.family or family, Alias(family)
        self.write(tensor, node, result, is_new=True)

    def write(self, tensor: Tensor, node: Node, result: int, is_new: bool = False) -> None:
        """Put one of a node's results into the span of a tensor's family."""
        family, block = self.family(tensor), self.block(tensor)
        if family.value is None or family.epoch < self.epoch:
            family.dtype, family.value = tensor.dtype.to_real(), None
        view, span = view_of(tensor, family.start), span_of(family, tensor)
        base = None if view.fills(len(span)) else family.value or self.copy(span)
        node.outputs.append(Output(result, view, len(span), family.dtype, base))
        block.writes += not is_new
        family.value, family.writes, family.epoch = Value(node, len(node.outputs) - 1), block.writes, self.epoch

    def relay(self, family: Family, tensor: Tensor, op: str, **arguments: Any) -> None:
        """Pass a family's whole span through a node."""
        assert family.value
        size = family.value.node.outputs[family.value.at].size
        whole = View((size,), (1,))
        node = self.node(op, x=Ref(family.value, whole), **arguments)
        node.outputs.append(Output(0, whole, size, family.dtype))
        family.value, family.writes = Value(node, 0), self.block(tensor).writes

    def _alias(self, tensor: Tensor) -> Alias:
        block, alias = self.block(tensor), self._aliases.get(tensor)
        if alias is None or alias.family.storage != id(block):  # Assigning to `data` gives it another storage.
            block.family = block.family or Family(id(block), tensor.dtype.to_real())
            return Alias(block.family)
        return Alias(*alias)

    def _start_leaf(self, tensor: Tensor, inner: Tensor, is_in_function: bool) -> None:
        if tensor not in self.leaves:
            is_parameter = isinstance(tensor, torch.nn.Parameter)
            is_local = is_in_function and not is_parameter
            self.leaves[tensor] = Leaf(next(self._keys), is_parameter, internals.corner_of(tensor), is_local)
        leaf, view = self.leaves[tensor], view_of(inner)
        family = Family(id(self.block(inner)), inner.dtype.to_real(), view.offset, view.extent)
        family.leaf = leaf, View(view.shape, view.strides)
        self._aliases[inner] = Alias(family)
        self._on_leaf(tensor, leaf)

    def _value(self, family: Family, tensor: Tensor) -> Value | None:
        is_old, writes = family.epoch < self.epoch, self.block(tensor).writes
        if family.leaf and (family.value is None or is_old or family.writes != writes):
            (leaf, view), span = family.leaf, span_of(family, tensor)
            node = self.node("leaf", leaf=leaf, value=self.constant(as_real(view.read(span))))
            node.outputs.append(Output(0, view, len(span), family.dtype))
            family.value, family.writes, family.epoch = Value(node, 0), writes, self.epoch
        elif is_old:
            return None
        elif family.value and family.writes != writes:
            self.relay(family, tensor, "reset", value=self.copy(span_of(family, tensor)))
        return family.value


def is_leaf(tensor: Tensor) -> bool:
    """A view that was made with no gradient claims to be a leaf too."""
    base = internals.base_of(tensor)
    return tensor.requires_grad and tensor.is_leaf and not (base is not None and base.requires_grad)


def view_of(tensor: Tensor, start: int = 0) -> View:
    shape, strides, offset = tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset())
    if tensor.is_complex():
        shape, strides, offset = (*shape, 2), (*(2 * each for each in strides), 1), 2 * offset
    return View(shape, strides, offset - start, tensor.is_complex(), tensor.is_conj(), tensor.is_neg())


def span_of(family: Family, tensor: Tensor) -> Tensor:
    storage = tensor.untyped_storage()
    size = storage.nbytes() // family.dtype.itemsize if family.size is None else family.size
    return torch.empty(0, dtype=family.dtype, device=tensor.device).set_(storage, family.start, (size,), (1,))
