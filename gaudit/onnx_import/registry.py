"""Operators by name and first opset.

An operator is a plain function: inputs by position, attributes by keyword. An input's annotation says what it gets:

    Tensor          the tensor
    Typed           the tensor and its element type
    list[Typed]     a sequence
    Value           any of these as it is, or None
    int, float      the one recorded number, for what decides a shape and cannot be replayed
    Ints, Floats    the same for a list of numbers

So a setting that one opset has as an attribute and a later one as an input needs only one function. An attribute that
is annotated with a `Literal` must be one of its values, and a keyword `context` gets the node's `Context`.

A result is a `Value`, or a tuple of them. A bare `Tensor` gets the type that the operator's schema gives it, or else
that of the first input.
"""

import importlib
import inspect
import pkgutil
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, cached_property
from typing import Any, Literal, TypeVar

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
    """One version of an operator. It calls the function with what its annotations ask for."""

    def __init__(self, implementation: Callable[..., Any], since: int) -> None:
        self.implementation = implementation
        self.since = since

    @cached_property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.implementation, eval_str=True).parameters

    @cached_property
    def _inputs(self) -> list[inspect.Parameter]:
        positional = (found for found in self._parameters.values() if found.kind < found.KEYWORD_ONLY)
        return [parameter.replace(annotation=_without_none(parameter.annotation)) for parameter in positional]

    @cached_property
    def _attributes(self) -> list[inspect.Parameter]:
        return [parameter for parameter in self._parameters.values() if parameter.kind is parameter.KEYWORD_ONLY]

    def unknown(self, attributes: Collection[str]) -> list[str]:
        """Return the attributes that it does not take. One with `**settings` leaves that to its schema."""
        if "settings" in self._parameters:
            return []
        return [name for name in attributes if name not in self._parameters or name == "context"]

    def reads_once(self, position: int) -> bool:
        """Whether it takes this input as plain numbers, which get no gradient."""
        return position < len(self._inputs) and self._inputs[position].annotation in (int, float, Ints, Floats)

    def __call__(self, inputs: Sequence[Value], attributes: Mapping[str, Any], context: Context) -> tuple[Any, ...]:
        arguments = [_argument(*pair) for pair in zip(inputs, self._parameters_for(len(inputs)), strict=False)]
        if "context" in self._parameters:
            attributes = {**attributes, "context": context}
        self._check(len(inputs), attributes)
        results = self.implementation(*arguments, **attributes)
        return results if isinstance(results, tuple) else (results,)

    def _check(self, inputs_given: int, attributes: Mapping[str, Any]) -> None:
        """Refuse a node that leaves out what has no default, or names an option that there is not."""
        for parameter in [*self._inputs[inputs_given:], *self._attributes]:
            name = parameter.name
            if name in attributes and typing.get_origin(parameter.annotation) is Literal:
                check_option(name, attributes[name], typing.get_args(parameter.annotation))
            elif name not in attributes and _is_required(parameter):
                kind = "attribute" if parameter.kind is parameter.KEYWORD_ONLY else "input"
                raise Refusal(f"its {kind} '{name}' is missing")

    def _parameters_for(self, count: int) -> list[inspect.Parameter]:
        """Return a parameter for each of so many inputs. A last one such as `*operands` takes all that are left."""
        surplus = count - len(self._inputs)
        if surplus > 0 and not any(parameter.kind is parameter.VAR_POSITIONAL for parameter in self._inputs):
            raise Refusal(f"it has {count} inputs, and at most {len(self._inputs)} are supported")
        return self._inputs + self._inputs[-1:] * surplus


def _is_required(parameter: inspect.Parameter) -> bool:
    return parameter.default is parameter.empty and parameter.kind is not parameter.VAR_POSITIONAL


def _without_none(annotation: Any) -> Any:
    members = typing.get_args(annotation)
    return members[0] if annotation != Value and type(None) in members else annotation


def _argument(value: Value, parameter: inspect.Parameter) -> Any:
    """Convert an input to what its parameter's annotation asks for."""
    name, wanted = parameter.name, parameter.annotation
    if value is None and parameter.default is not parameter.empty:
        return parameter.default
    if wanted == Value:
        return value
    if value is None:
        raise Refusal(f"its input '{name}' is missing")
    if isinstance(value, list) != (wanted == list[Typed]):
        raise Refusal(f"its input '{name}' must be {'a tensor' if isinstance(value, list) else 'a sequence'}")
    if isinstance(value, list) or wanted is Typed:
        return value
    return value.tensor if wanted is Tensor else _plain_numbers(value.tensor, wanted, name)


def _plain_numbers(tensor: Tensor, wanted: Any, name: str) -> Any:
    if tensor.is_float:
        tensor = stop_gradient(tensor)  # A node that marks where the gradient ends, so that a report can name it.
    numbers = tensor.settle().reshape(-1).tolist()
    if wanted in (Ints, Floats):
        return list(map(int if wanted == Ints else float, numbers))
    if len(numbers) != 1:
        raise Refusal(f"its input '{name}' must be one number, not of shape {list(tensor.shape)}")
    return wanted(numbers[0])


def operator(*names: str, since: int = 1, domain: str = "") -> Callable[[Implementation], Implementation]:
    """Register the meaning that operators have from opset `since` until a later registration."""

    def register(implementation: Implementation) -> Implementation:
        for name in names:
            versions = _OPERATORS.setdefault((domain, name), [])
            if any(version.since == since for version in versions):
                raise ValueError(f"{name} is already registered from opset {since}")
            versions.append(Operator(implementation, since))
            versions.sort(key=lambda version: version.since)
        return implementation

    return register


def unary(name: str, function: Callable[[Tensor], Tensor]) -> None:
    """Register a function of one tensor as an operator that has no attributes."""

    @operator(name)
    def apply(x: Tensor) -> Tensor:
        return function(x)


def binary(name: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    """Register a function of two tensors as an operator that has no attributes."""

    @operator(name)
    def apply(a: Tensor, b: Tensor) -> Tensor:
        return function(a, b)


@cache
def registered() -> Mapping[tuple[str, str], list[Operator]]:
    """Return the versions of each (domain, name), oldest first."""
    for family in pkgutil.iter_modules(ops.__path__):
        importlib.import_module(f"{ops.__name__}.{family.name}")
    return _OPERATORS


def find(domain: str, name: str, opset: int) -> Operator | None:
    """Return the version that is in force at this opset."""
    versions = registered().get((domain, name), [])
    return next((version for version in reversed(versions) if version.since <= opset), None)


def option(attribute: str, chosen: str, options: Mapping[str, Option]) -> Option:
    """Look up the value of an attribute that names one of a few options."""
    check_option(attribute, chosen, options)
    return options[chosen]


def check_option(attribute: str, chosen: str, options: Collection[str]) -> None:
    if chosen not in options:
        raise Refusal(f"{attribute} must be one of {', '.join(options)}, not '{chosen}'")
