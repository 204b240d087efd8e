"""What tells one way of calling a function from another. This runs in every call, so it reads no tensor's values."""

import enum
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from functools import partial
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from gaudit.records.places import innermost

_PLAIN = frozenset({type(None), bool, str})
_SCALARS = _PLAIN | {int, float}
_MOST_ITEMS = 16  # Of a list, that are looked at.
_MOST_ATTRIBUTES = 64
_DEEPEST = 3
_LONGEST_SETTING = 30


class _Number(NamedTuple):
    text: str  # NaN would never equal itself.


def way_of(value: Any, of_tensor: Callable[[Any], Hashable | None], depth: int = _DEEPEST) -> Hashable:
    """A plain value counts as itself, a tensor as what `of_tensor` makes of it, and any other object as its type."""
    kind = type(value)
    if kind in _PLAIN:
        return value  # type: ignore[no-any-return]
    if (tensor := of_tensor(value)) is not None:
        return tensor
    if isinstance(value, int | float):
        return _Number(repr(value))
    if isinstance(value, tuple | list | dict) and depth:
        items = list(value.items()) if isinstance(value, dict) else value
        shown = items if depth == _DEEPEST else items[:_MOST_ITEMS]
        return tuple([way_of(item, of_tensor, depth - 1) for item in shown])
    if kind is FunctionType:
        return value.__code__  # type: ignore[no-any-return]
    if kind is partial:
        return way_of((value.func, value.args, value.keywords), of_tensor, depth - 1) if depth else None
    return str(value) if _is_a_name(value) else kind.__qualname__


def closures_of(functions: Iterable[Any]) -> Hashable:
    """What tells apart the functions that one factory makes: the values that they were made with."""
    held = []
    for function in map(innermost, functions):
        for cell in getattr(function, "__closure__", None) or ():
            with suppress(ValueError):  # It is empty.
                # Lists and dicts are as likely to be logs or caches.
                held.append(None if isinstance(cell.cell_contents, list | dict) else cell.cell_contents)
    return way_of(held, lambda _: None)


def state_of(functions: Iterable[Any], arguments: Iterable[Any]) -> tuple[Hashable, Hashable]:
    """The switches, and then the numbers and strings, among the globals that the functions name and in their objects.

    Nothing is ever set from these. They only make a call worth recording anew.
    """
    found = [
        each.__globals__.get(name)
        for each in functions
        if type(each) is FunctionType
        for name in each.__code__.co_names
    ]
    for holder in [*found, *arguments]:
        if type(holder) not in _SCALARS and not isinstance(holder, ModuleType | FunctionType):
            held = holder if type(holder) is dict else getattr(holder, "__dict__", ())
            found += islice(held.values(), _MOST_ATTRIBUTES) if held else ()
    switches = tuple([each for each in found if type(each) is bool])
    return switches, tuple([repr(each) for each in found if type(each) in _SCALARS])


def without_numbers(way: Hashable) -> Hashable:
    return _Number if type(way) is _Number else tuple(map(without_numbers, way)) if type(way) is tuple else way


def spelt(setting: Any) -> str:
    """A setting as it stands in the id of a case."""
    is_flat = isinstance(setting, tuple | list) and all(isinstance(item, int | float | str) for item in setting)
    if is_flat or isinstance(setting, int | float | complex | str | None) or _is_a_name(setting):
        return str(setting).replace(", ", ",")[:_LONGEST_SETTING]
    return setting.__name__ if isinstance(setting, FunctionType) else type(setting).__name__


def _is_a_name(value: Any) -> bool:
    """Whether it is a dtype, a class or a member of an enum, whose text tells it from its like."""
    return isinstance(value, enum.Enum | type) or type(value).__name__.lower().endswith("dtype")
