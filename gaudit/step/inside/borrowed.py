"""Following what `torch.autograd.grad` gave, which no step's truth covers."""

from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from gaudit.records.errors import Location
from gaudit.step.inside import internals
from gaudit.step.inside.modes import current_site
from gaudit.watch.inside.on_torch.graphs import extensions_name
from gaudit.watch.inside.on_torch.hooks import function_of
from gaudit.watch.inside.on_torch.internals import class_of


class Borrowed:
    """The memory that holds such results, or anything computed from them outside a backward pass."""

    def __init__(self) -> None:
        self.used: list[Location | None] = []  # The calls whose results the program has read.
        self.is_listening = False  # Whether a call with `create_graph` runs, and so far only PyTorch's own code has.
        self._results: Any = WeakIdKeyDictionary()
        self._callers: Any = WeakIdKeyDictionary()

    def __bool__(self) -> bool:
        return bool(self._callers)

    def add(self, tensors: Iterable[Any], caller: Location | None) -> None:
        for storage in _storages(tensors):
            self._results[storage] = self._callers[storage] = caller

    def start_step(self) -> None:
        """A result may be kept for a later step. What was computed from one has already put its own step in doubt."""
        self.used, self._callers = [], self._results.copy()

    def read(self, tensors: Iterable[Any], results: Iterable[Any] = ()) -> bool:
        """Note that these tensors were used, and return whether any of them is borrowed."""
        callers = [self._callers[each] for each in _storages(tensors) if each in self._callers] if self else []
        if callers:
            self.used += [each for each in dict.fromkeys(callers) if each not in self.used]
            self._callers.update(dict.fromkeys(_storages(results), callers[0]))
        return bool(callers)

    def note_operator(self) -> None:
        """One that the program's own code calls within a backward pass is a hook's, or a recomputation's."""
        self.is_listening = self.is_listening and current_site() is None


def has_hand_written_pass(outputs: Sequence[Any]) -> bool:
    pending, seen = [each.grad_fn if isinstance(each, Tensor) else each.node for each in outputs], set()
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            owner = class_of(node)
            if extensions_name(node) or (owner and (function_of(owner) or internals.is_operators_own(owner))):
                return True
            seen.add(node)
            pending += [each for each, _ in node.next_functions]
    return False


def _storages(tensors: Iterable[Any]) -> list[Any]:
    inner = (internals.inner_of(each) for each in tensors if isinstance(each, Tensor))
    return [each.untyped_storage() for each in inner if each is not None]
