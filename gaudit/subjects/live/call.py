"""The arguments of a live call, sorted into the inputs and the settings of a case."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gaudit.records.errors import GauditError
from gaudit.spec.tensors import TENSOR_KEYS
from gaudit.subjects.in_python.nests import Nest, input_name, tensors_in
from gaudit.subjects.in_python.signatures import Signature
from gaudit.subjects.live.tensors import (
    kind_of,
    requires_grad,
)


class Call:
    """The arguments, sorted into inputs and settings: plain values beside tensors, which the function gets as such."""

    def __init__(
        self, signature: Signature, positional: Sequence[Any], keywords: Mapping[str, Any], inputs: Mapping[str, Any]
    ) -> None:
        self.signature = signature
        self.positional_names = _positional_names(signature, len(positional))
        given = _joined(dict(zip(self.positional_names, positional, strict=True)), keywords, "as a keyword")
        everything = _joined(given, inputs, "in 'inputs'")
        self.settings: dict[str, Any] = {}
        self.inputs: dict[str, Any] = {}
        self.labels: dict[str, str] = {}  # The dotted paths of the inputs that lie within an argument.
        self.constants: set[str] = set()
        has_tensors = any(map(_holds_tensors, given.values()))
        for name, value in everything.items():
            if not kind_of(value) and _holds_tensors(value) and not _describes_a_tensor(value):
                self.add_nest(name, Nest(value, name))
            elif _is_setting(value) and (has_tensors if name in given else _is_no_number(value)):
                self.settings[name] = value
            else:
                self._add_input(name, value)

    def add_nest(self, name: str, nest: Nest) -> None:
        self.settings[name] = nest
        for path, tensor in nest.tensors.items():
            self._add_input(input_name(path), tensor)
            self.labels[input_name(path)] = path

    def _add_input(self, name: str, value: Any) -> None:
        if name in self.inputs:
            raise GauditError(f"two tensors would both be named '{name}'", hint="rename one of the arguments or keys")
        self.inputs[name] = value

    def as_given(self, signature: Signature) -> tuple[list[Any], dict[str, Any]]:
        """The arguments with which the caller would call a function of this signature."""
        inputs = self.in_call_order()
        is_own = signature == self.signature or signature.takes_any_keyword
        if not signature.names:
            signature = Signature(tuple(self.positional_names), tuple(self.positional_names))
        return signature.arrange(
            inputs,
            {
                name: each
                for name, each in self.settings.items()
                if is_own or name in signature.names or isinstance(each, Nest)
            },
        )

    def add_args(self, args: Any, read: set[str]) -> None:
        """A tensor among them becomes an input if it requires a gradient, or if an expression reads it."""
        if not isinstance(args, Mapping):
            raise GauditError(f"'args' must map names to values, and not be a {type(args).__name__}")
        for name, value in args.items():
            if name in self.signature.names and kind_of(value) and (requires_grad(value) or name in read):
                self.inputs[name] = value
                if not requires_grad(value):
                    self.constants.add(name)
            elif not kind_of(value) and any(map(requires_grad, tensors_in(value).values())):
                self.add_nest(name, Nest(value, name))
            else:
                self.settings[name] = value

    def in_call_order(self) -> dict[str, Any]:
        """The inputs that are named as parameters are put in the order of those. The others keep their places."""
        parameters = (name for name in self.signature.names if name in self.inputs)
        names = [next(parameters) if name in self.signature.names else name for name in self.inputs]
        return {name: self.inputs[name] for name in names}


def _joined(given: Mapping[str, Any], more: Mapping[str, Any], way: str) -> dict[str, Any]:
    if repeated := given.keys() & more.keys():
        raise GauditError(f"the input '{min(repeated)}' is given both by position and {way}")
    return {**given, **more}


def _holds_tensors(value: Any) -> bool:
    """NumPy's numbers do not count, since a list of those is a shape or the like."""
    return any(not isinstance(each, np.generic) or each is value for each in tensors_in(value).values())


def _describes_a_tensor(value: Any) -> bool:
    """As a spec does."""
    return (
        isinstance(value, Mapping)
        and bool(value.keys() & {"value", "shape", "file"})
        and value.keys() <= TENSOR_KEYS.keys()
    )


def _is_setting(value: Any) -> bool:
    """None is an absent tensor."""
    return not (value is None or kind_of(value) or _describes_a_tensor(value))


def _is_no_number(value: Any) -> bool:
    """In `inputs`, numbers, lists and mappings state tensors. A switch such as `use_cache` does not."""
    return isinstance(value, bool) or not isinstance(
        value, int | float | complex | str | list | tuple | range | Mapping
    )


def _positional_names(signature: Signature, count: int) -> list[str]:
    names = signature.positional
    if not names and count == 1:
        return ["x"]
    return [*names, *(f"x{position}" for position in range(len(names), count))][:count]
