"""Writing down a graph's calls, with a name for each tensor, for the frameworks and adapters that will run it."""

from collections.abc import Mapping, Sequence
from typing import Any

from gaudit.engine import Tensor
from gaudit.expressions.arguments import holds_tensor
from gaudit.functions.complex_tensor import Complex, parts_of, unheld
from gaudit.records.calls import Call, CallList, Ref
from gaudit.records.errors import Location


class Listing:
    def __init__(self) -> None:
        self._calls: list[Call] = []
        self._names: dict[Tensor, str] = {}

    def given(self, value: Any, name: str) -> Any:
        """Name the tensors in a value from outside, and return the value to use in its place."""
        if isinstance(value, tuple) and holds_tensor(value):
            return tuple(self.given(item, f"{name}[{position}]") for position, item in enumerate(value))
        return self._named(unheld(value), name) if isinstance(value, Tensor) else value

    def add(
        self, function: str, arguments: Mapping[str, Any], results: Sequence[Tensor], place: Location
    ) -> tuple[Tensor, ...]:
        """List a call, and return the tensors to use in place of its results."""
        names = tuple(f"%{len(self._names) + position}" for position in range(len(results)))
        spelt = {key: self._spell(each) for key, each in arguments.items()}
        kinds = tuple("c" if isinstance(result, Complex) else result.batched.dtype.kind for result in results)
        self._calls.append(Call(function, spelt, names, kinds, place))
        return tuple(map(self._named, results, names))

    def in_place_of(self, listed: Tensor, tensor: Tensor) -> Tensor:
        """Return `tensor` under the name of one that is listed."""
        return self._named(tensor, self._names[listed])

    def ending_in(self, outputs: Sequence[Tensor]) -> CallList:
        return CallList(tuple(self._calls), tuple(self._names[output] for output in outputs))

    def _named(self, tensor: Tensor, name: str) -> Tensor:
        """Return a handle of its own, since a function may return its argument."""
        is_complex = isinstance(tensor, Complex)
        handle = Complex(*parts_of(tensor)) if is_complex else Tensor(tensor.batched, tensor.graph, tensor.index)
        self._names[handle] = name
        return handle

    def _spell(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(self._spell, value))
        return Ref(self._names[value]) if isinstance(value, Tensor) else value
