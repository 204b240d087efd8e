"""How an entry of a framework's table gets the arguments of a call."""

import inspect
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Any, NamedTuple

from gaudit.functions.registry import Function
from gaudit.records.errors import GauditError, did_you_mean


class Twin(NamedTuple):
    """A framework's function, and which of the library's arguments it takes."""

    entry: Callable[..., Any]
    by_position: tuple[str, ...]
    by_name: tuple[str, ...]

    def takes(self, name: str) -> bool:
        return name in self.by_position or name in self.by_name

    def call(self, arguments: Mapping[str, Any]) -> Any:
        keywords = {name: arguments[name] for name in self.by_name}
        return self.entry(*[arguments[name] for name in self.by_position], **keywords)


def in_order(function: Function, entry: Callable[..., Any]) -> Twin:
    """The entry has the library's whole signature, whatever it calls its parameters."""
    parameters = function.signature.parameters
    by_name = tuple(name for name, each in parameters.items() if each.kind is each.KEYWORD_ONLY)
    return Twin(entry, tuple(name for name in parameters if name not in by_name), by_name)


def as_named(function: Function, entry: Callable[..., Any]) -> Twin:
    """The entry gets the required arguments by position, and of the others those that it names."""
    ours = function.signature.parameters
    required = [name for name, each in ours.items() if each.default is each.empty and each.kind < each.KEYWORD_ONLY]
    optional = [name for name in ours if name not in required]
    if (theirs := _parameters_of(entry)) is None:
        return Twin(entry, tuple(required), ())
    leading = [each.name for each in theirs if each.kind <= each.POSITIONAL_OR_KEYWORD][: len(required)]
    takes_any_number = any(each.kind is each.VAR_POSITIONAL for each in theirs)
    if set(leading) & set(optional) or (len(leading) < len(required) and not takes_any_number):
        raise GauditError(f"the entry for '{function.name}' must first take {', '.join(required)}")
    rest = [each for each in theirs if each.name not in leading and not _is_starred(each)]
    named = [each.name for each in rest if each.name in optional and each.kind is not each.POSITIONAL_ONLY]
    for each in rest:
        if each.name not in named and each.default is each.empty:
            hint = did_you_mean(each.name, optional) or f"see its arguments with: gaudit ops {function.name}"
            raise GauditError(
                f"the entry for '{function.name}' takes '{each.name}', which is no option of it", hint=hint
            )
    return Twin(entry, tuple(required), tuple(named))


def is_in_the_librarys_words(function: Function, entry: Callable[..., Any]) -> bool:
    """Whether each parameter of the entry, after those for the required arguments, has one of the library's names."""
    ours, theirs = function.signature.parameters, _parameters_of(entry)
    required = sum(each.default is each.empty and each.kind < each.KEYWORD_ONLY for each in ours.values())
    if theirs is None or any(map(_is_starred, theirs)):
        return False
    return all(each.name in list(ours)[required:] for each in theirs[required:])


def accepts(function: Callable[..., Any], count: int) -> bool:
    """Whether it may be called with this many arguments, as far as it tells."""
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:
        pass
    return True


def _parameters_of(entry: Callable[..., Any]) -> list[Parameter] | None:
    try:
        return list(inspect.signature(entry).parameters.values())
    except (TypeError, ValueError):  # Compiled code does not tell.
        return None


def _is_starred(parameter: Parameter) -> bool:
    return parameter.kind is parameter.VAR_POSITIONAL or parameter.kind is parameter.VAR_KEYWORD
