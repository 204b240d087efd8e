"""Operators by name and first opset.

An operator is a plain function: inputs by position, attributes by keyword. An input's annotation says what it gets:

    Tensor          the tensor
    Typed           the tensor and its element type
    list[Typed]     a sequence
    Value           any of these as it is, or None
    int, float      the one recorded number, for what decides a shape and cannot be replayed
    Ints, Floats    the same for a list of numbers

So a setting that one opset has as an attribute and a later one as an input needs only one function. A result is a
`Value`, or a `Tensor` where the operator's schema gives its type, or a tuple of them.
"""

import importlib
import inspect
import pkgutil
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, cached_property
from typing import Any, TypeVar

from gaudit.engine import Tensor
from gaudit.engine.choices import stop_gradient
from gaudit.onnx_import import ops
from gaudit.onnx_import.values import Context, Floats, Ints, Typed, Value
from gaudit.records.errors import Refusal

FIRST_OPSET = 7
MICROSOFT = "com.microsoft"

Implementation = TypeVar("Implementation", bound=Callable[..., Any])
Option = TypeVar("Option")
_OPERATORS: dict[tuple[str, str], list["Operator"]] = {}


class Operator:
    def __init__(self, implementation: Callable[..., Any], since: int) -> None:
        self.implementation = implementation
        self.since = since

    @cached_property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.implementation, eval_str=True).parameters

    @cached_property
    def _inputs(self) -> list[tuple[inspect.Parameter, Any]]:
        positional = (found for found in self._parameters.values() if found.kind < found.KEYWORD_ONLY)
        return [(parameter, _without_none(parameter.annotation)) for parameter in positional]

    def unknown(self, attributes: Collection[str]) -> list[str]:
        """Return the attributes that it does not take. One with `**settings` leaves that to its schema."""
        if "settings" in self._parameters:
            return []
        return [name for name in attributes if name not in self._parameters or name == "context"]

    def reads_once(self, position: int) -> bool:
        """Whether it takes this input as plain numbers, which get no gradient."""
        return position < len(self._inputs) and self._inputs[position][1] in (int, float, bool, Ints, Floats)

    def __call__(self, inputs: Sequence[Value], attributes: Mapping[str, Any], context: Context) -> tuple[Any, ...]:
        arguments = []
        for position, value in enumerate(inputs):
            parameter, wanted = self._inputs[min(position, len(self._inputs) - 1)] if self._inputs else (None, None)
            if parameter is None or (position >= len(self._inputs) and parameter.kind is not parameter.VAR_POSITIONAL):
                raise Refusal(f"it has {len(inputs)} inputs, and at most {len(self._inputs)} are supported")
            if value is None and parameter.default is not parameter.empty:
                arguments.append(parameter.default)
            else:
                arguments.append(_convert(value, wanted, parameter.name))
        if "context" in self._parameters:
            attributes = {**attributes, "context": context}
        results = self.implementation(*arguments, **attributes)
        return results if isinstance(results, tuple) else (results,)


def _without_none(annotation: Any) -> Any:
    members = typing.get_args(annotation)
    return members[0] if annotation != Value and type(None) in members else annotation


def _convert(value: Value, wanted: Any, name: str) -> Any:
    if wanted == Value:
        return value
    if value is None:
        raise Refusal(f"its input '{name}' is missing")
    if isinstance(value, list) != (wanted == list[Typed]):
        raise Refusal(f"its input '{name}' must be {'a tensor' if isinstance(value, list) else 'a sequence'}")
    if isinstance(value, list) or wanted is Typed:
        return value
    if wanted is Tensor:
        return value.tensor
    # The node marks where the gradient of a float ends, so that a report can name it.
    numbers = (stop_gradient(value.tensor) if value.tensor.is_float else value.tensor).value.reshape(-1).tolist()
    if wanted in (Ints, Floats):
        return list(map(int if wanted == Ints else float, numbers))
    if len(numbers) != 1:
        raise Refusal(f"its input '{name}' must be one number, not of shape {list(value.tensor.shape)}")
    return wanted(numbers[0])


def operator(*names: str, since: int = 1, domain: str = "") -> Callable[[Implementation], Implementation]:
    """Register the meaning that operators have from opset `since` until a later registration."""

    def register(implementation: Implementation) -> Implementation:
        for name in names:
            versions = _OPERATORS.setdefault((domain, name), [])
            versions.append(Operator(implementation, since))
            versions.sort(key=lambda version: version.since)
        return implementation

    return register


@cache
def registered() -> Mapping[tuple[str, str], list[Operator]]:
    """Return the versions of each (domain, name), oldest first."""
    for family in pkgutil.iter_modules(ops.__path__):
        importlib.import_module(f"{ops.__name__}.{family.name}")
    return _OPERATORS


def find(domain: str, name: str, opset: int) -> Operator | None:
    return next((found for found in reversed(registered().get((domain, name), [])) if found.since <= opset), None)


def option(attribute: str, chosen: str, options: Mapping[str, Option]) -> Option:
    """Look up the value of an attribute that names one of a few options."""
    return options[one_of(attribute, chosen, options)]


def one_of(attribute: str, chosen: str, options: Collection[str]) -> str:
    if chosen not in options:
        raise Refusal(f"{attribute} must be one of {', '.join(options)}, not '{chosen}'")
    return chosen
