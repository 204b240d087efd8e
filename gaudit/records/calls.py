"""A graph as a flat list of library calls: the form in which frameworks and adapters run it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gaudit.records.errors import Location


class Ref(NamedTuple):
    """An input, or the result of an earlier call."""

    name: str


class Call(NamedTuple):
    """One call, with every argument spelt out by name, defaults included.

    An argument is a `Ref`, a number, a string, a bool, None, a slice, `...`, or a list or tuple of those.
    """

    function: str
    arguments: Mapping[str, Any]
    results: tuple[str, ...]  # One name, except for functions such as `split`.
    kinds: tuple[str, ...]  # What each result holds, as NumPy's letter: "f", "c", "i" or "b".
    location: Location | None = None


class CallList(NamedTuple):
    calls: tuple[Call, ...]
    outputs: tuple[str, ...]
