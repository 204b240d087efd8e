"""Readers of single values: each takes a node, and returns a Python value or raises an error at its place."""

import math
import re
from collections.abc import Callable, Collection, Iterable
from typing import TypeVar

from gaudit.expressions import parse
from gaudit.records.case import Source
from gaudit.records.dtypes import INEXACT, arithmetic_named, dtype_named
from gaudit.records.errors import GauditError, did_you_mean
from gaudit.spec.nodes import SPACE_AFTER_COLON, Node, quote
from gaudit.spec.scalars import parse_number, resolve

T = TypeVar("T")

_LARGEST_INTEGER = 2**64
_MOST_BITS = 1000  # A longer integer is read as a float, since NumPy would overflow on it.
_LONGEST_GUESSED = 100  # Characters of a misspelt name.


def text(node: Node, wanted: str = "text") -> str:
    if node.text is None or node.flaw:
        raise node.expected(wanted)
    return node.text


def name(node: Node) -> str:
    if not (typed := text(node, "a name").strip()):
        raise node.expected("a name")
    return typed


def boolean(node: Node) -> bool:
    value = resolve(text(node, "true or false"))
    if value not in (True, False):
        raise node.expected("true or false")
    return bool(value)


def number(node: Node, wanted: str = "a number") -> int | float:
    """Read a number, also in quotes, as JSON must write `"nan"`."""
    typed = text(node, wanted)
    value = node.value if type(node.value) in (int, float) else parse_number(typed.strip())
    if value is None:
        raise node.expected(wanted, _number_hint(typed))
    return float(typed) if isinstance(value, int) and value.bit_length() > _MOST_BITS else value


def _number_hint(typed: str) -> str | None:
    words = typed.split()
    if len(words) > 1 and all(parse_number(word) is not None for word in words):
        return "put the numbers in [ ], with commas between them"
    if re.fullmatch(r"[\d\s.+-]*[\d+-]\s*[ij]", typed):
        return "a complex number is written as 1+2j, with a digit before the j"
    return "write a decimal point, not a comma" if parse_number(typed.replace(",", ".")) is not None else None


def integer(node: Node, least: int = 0) -> int:
    wanted = f"a whole number of {least} or more"
    value = number(node, wanted)
    if not (least <= value < _LARGEST_INTEGER and value == int(value)):
        raise node.expected(wanted + (" below 2**64" if value >= _LARGEST_INTEGER else ""))
    return int(value)


def non_negative(node: Node) -> float:
    if not 0 <= (value := number(node)) < math.inf:
        raise node.expected("a finite number of 0 or more")
    return float(value)


def positive(node: Node) -> float:
    if not 0 < (value := number(node)) < math.inf:
        raise node.expected("a finite number above 0")
    return float(value)


def one_of(what: str, choices: Collection[str]) -> Callable[[Node], str]:
    def read(node: Node) -> str:
        typed = text(node, f"one of {', '.join(choices)}")
        if (choice := typed.strip().lower().replace("_", "-")) not in choices:
            raise unknown(what, typed, choices, node)
        return choice

    return read


def several(read: Callable[[Node], T]) -> Callable[[Node], tuple[T, ...]]:
    """Read a list, or one item in its place, and drop repeats."""
    return lambda node: tuple(dict.fromkeys(map(read, items(node))))


def items(node: Node) -> list[Node]:
    if node.flaw:
        raise node.flaw
    return node.value if isinstance(node.value, list) else [node]


def dtype(node: Node, named: Callable[[str], str] = dtype_named) -> str:
    spelling = node.text
    if spelling is None and not isinstance(node.value, list | dict):  # A framework's own dtype, from Python.
        spelling = getattr(node.value, "__name__", str(node.value))
    if spelling is None or node.flaw:
        raise node.expected("the name of a dtype")
    try:
        return named(spelling)
    except GauditError as error:
        raise node.error(error.message, error.hint) from None


def arithmetic(node: Node) -> str:
    return dtype(node, arithmetic_named)


def floating_dtype(node: Node) -> str:
    if (found := dtype(node)) not in INEXACT:
        raise node.expected(f"one of {', '.join(INEXACT)}", "an integer input states its dtype itself")
    return found


def expression(node: Node) -> Source:
    if node.text is None or node.flaw:
        raise node.expected("an expression", "quote one that starts with a bracket; for several lines, start with |")
    source = node.source()
    try:
        parse(source)
    except GauditError as error:
        if source.folds and not error.hint:
            error.hint = "YAML has joined these lines into one; to keep them apart, put | after the key's colon"
        raise
    return source


def reason(node: Node) -> str | None:
    """Read the reason for a `skip` or an `xfail`. What says "no" is no reason, in quotes or not."""
    typed = text(node, "the reason, in words").strip()
    flag = resolve(typed.title())
    if not flag:
        return None
    return "no reason given" if flag is True else typed


def unknown(what: str, typed: str, valid: Iterable[str], place: Node) -> GauditError:
    hint = did_you_mean(typed[:_LONGEST_GUESSED], valid)
    if ":" in typed and what == "key":
        hint = SPACE_AFTER_COLON
    elif not typed.isprintable():
        hint = "it holds a character that cannot be seen; type it again"
    return place.error(f"unknown {what} {quote(typed)}", hint)
