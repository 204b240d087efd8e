"""A function and its arguments as pickles, which a worker can load without running the program again."""

import io
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from types import CodeType
from typing import Any

import cloudpickle

from gaudit.watch import journal, places
from gaudit.watch.arguments import Arguments, Slot
from gaudit.watch.calls import Packed
from gaudit.watch.reducers import REDUCERS

# Some of what a function needs is not among its references, but in a framework's registry. Given the names that the
# pickled code uses and the classes of the pickled objects, each of these lists objects whose loading registers it.
REGISTRIES: list[Callable[[set[Any]], Iterable[Any]]] = []


def pack(function: Any, arguments: Arguments) -> Packed:
    """An input stays a name wherever it turns up, so a module among the arguments computes with the audited weights."""
    inputs = {id(tensor): name for name, tensor in reversed(arguments.tensors.items())}
    try:
        packed, is_tied = _dump(function, inputs)
        rest, _ = _dump((arguments.positional, arguments.keywords), inputs)
    except journal.Obstacle:
        raise
    except Exception as error:
        reason = " ".join(str(error).split()).partition(". ")[0]
        raise journal.Obstacle(f"it holds something that cannot be sent to another process: {reason}") from None
    return Packed(packed, rest, is_tied, places.surroundings())


def _dump(value: Any, inputs: Mapping[int, str]) -> tuple[bytes, bool]:
    """Pickle the value, and after it what it needs of the registries."""
    with _Limited() as file, ExitStack() as stack:
        pickler = _Pickler(file, inputs, stack)
        pending, done = [value], set[int]()
        while pending:
            pickler.dump(pending.pop())
            needed = {id(each): each for registry in REGISTRIES for each in registry(pickler.met)}
            pending += [each for key, each in needed.items() if key not in done]
            done |= needed.keys()
        return file.getvalue(), pickler.is_tied


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(each) for each in code.co_consts if isinstance(each, CodeType)))


class _Limited(io.BytesIO):
    def write(self, content: Any) -> int:
        journal.require_room(self.tell() + memoryview(content).nbytes, "the objects that it holds")
        return super().write(content)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, inputs: Mapping[int, str], stack: ExitStack) -> None:
        super().__init__(file)
        self._inputs, self._stack = inputs, stack
        self._modules = set(cloudpickle.list_registry_pickle_by_value())
        self.met: set[Any] = set()
        self.is_tied = False

    def persistent_id(self, value: Any) -> str | None:
        self.met.add(type(value))
        self.is_tied |= id(value) in self._inputs
        return value.name if type(value) is Slot else self._inputs.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            self.met.update(_names_in(value))
        is_module = isinstance(value, type(sys))
        self._consider(value.__name__ if is_module else getattr(value, "__module__", None))
        reduced = next(filter(None, (reduce(value) for reduce in REDUCERS)), None)
        return reduced or super().reducer_override(value)

    def _consider(self, name: Any) -> None:
        """Have a module's contents copied, not named, if a worker could not or must not import it."""
        if isinstance(name, str) and name not in self._modules and name in sys.modules:
            self._modules.add(name)
            module = sys.modules[name]
            if places.is_users_own(module) and not places.can_import(name):
                cloudpickle.register_pickle_by_value(module)
                self._stack.callback(cloudpickle.unregister_pickle_by_value, module)
