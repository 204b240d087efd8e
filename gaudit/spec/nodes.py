"""The tree that a spec is read from, whether it was typed as YAML or passed as Python values."""

import copy
import os
import re
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gaudit.records.case import DtypeArgument, Source, SubjectSpec
from gaudit.records.errors import GauditError, LimitExceeded, Location

MAX_NESTING = 64
SPACE_AFTER_COLON = "put a space after the colon"
_CRAMPED_KEY = re.compile(r"\w+:\S")
_RECORDS = (SubjectSpec, DtypeArgument)  # Tuples that are not lists of values.
_LONGEST_QUOTE = 60
_LONGEST_GAP = 200  # Between two words of one scalar, in characters.
_LONGEST_ESCAPE = len(r"\U0001f600")
_WORD = re.compile(r"\S+")
_SCALAR_OPENING = re.compile(r"""(?:[&!]\S*\s+)*(?:[|>].*\n|["'])?""")  # Anchors and tags, then | or > or a quote.


class Document(NamedTuple):
    path: Path
    lines: list[str]

    def locate(self, row: int, column: int) -> Location:
        """Return the place at a row and column that count from 0."""
        if row >= len(self.lines):
            row, column = len(self.lines) - 1, len(self.lines[-1])
        return Location(str(self.path), row + 1, column + 1, self.lines[row])


class Node:
    """A scalar, a list of nodes or a mapping of names to nodes, with its place."""

    __slots__ = ("column", "document", "flaw", "keys", "label", "last_row", "original", "row", "text", "value")

    def __init__(
        self, value: Any, text: str | None = None, document: Document | None = None, row: int = 0, column: int = 0
    ) -> None:
        self.value = value
        self.text = text  # A scalar as it was typed, so that `on` can be a name and `0.5000` has four decimals.
        self.document = document
        self.row = self.last_row = row
        self.column = column
        self.label: str | None = None  # The key that it stands under.
        self.original: Any = None  # The Python value that it was made from, if any.
        self.keys: Mapping[str, Node] | None = None  # For a mapping, where each key was typed.
        self.flaw: GauditError | None = None  # Raised on reading, so that it costs only the case that holds it.

    @property
    def location(self) -> Location | None:
        return self.document.locate(self.row, self.column) if self.document else None

    @property
    def folder(self) -> Path:
        return self.document.path.parent if self.document else Path()

    def beside(self, value: Any) -> "Node":
        """Return a node for a value that was worked out from this one, at the same place."""
        node = node_of(value, self.label)
        for part in (node, *(node.value if isinstance(node.value, list) else ())):
            part.document, part.row, part.last_row, part.column = self.document, self.row, self.row, self.column
        return node

    def holding(self, items: dict[str, "Node"]) -> "Node":
        """Return a copy of a mapping, with other values under its keys."""
        node = copy.copy(self)
        node.value = items
        return node

    def error(self, message: str, hint: str | None = None) -> GauditError:
        return GauditError(message, self.location, hint)

    def expected(self, wanted: str, hint: str | None = None) -> GauditError:
        opening = "expected" if self.label is None else f"{quote(self.label)} must be"
        return self.flaw or self.error(f"{opening} {wanted}, not {self._describe()}", hint)

    def mapping(self, wanted: str = "a mapping", hint: str | None = None) -> dict[str, "Node"]:
        if self.flaw or not isinstance(self.value, dict):
            raise self.expected(wanted, SPACE_AFTER_COLON if _CRAMPED_KEY.match(self.text or "") else hint)
        return self.value

    def key(self, name: str) -> "Node":
        """Return the node to point at for a mapping's key."""
        return self.keys[name] if self.keys else self.value[name]

    def plain(self) -> Any:
        """Return the tree as Python values."""
        if self.flaw:
            raise self.flaw
        if isinstance(self.value, list):
            return [item.plain() for item in self.value]
        if isinstance(self.value, dict):
            return {name: item.plain() for name, item in self.value.items()}
        return self.value

    def source(self) -> Source:
        """Return a scalar's text, with the place of each line, found by following its words through the file."""
        text = self.text or ""
        if not self.document:
            return Source(textwrap.dedent(text).strip())
        follow = _Follower(self, self.document)
        starts: list[Location] = []
        folds: list[tuple[int, int, Location]] = []
        for number, line in enumerate(text.lstrip(" \t").split("\n"), 1):
            words = [(word.start(), word[0]) for word in _WORD.finditer(line)]
            (indent, first), *others = words or [(0, "")]
            row, column = follow.find(first)
            starts.append(self.document.locate(row, max(column - indent, 0)))
            for offset, word in others:
                previous_row = row
                row, column = follow.find(word)
                if row != previous_row:
                    folds.append((number, offset, self.document.locate(row, column)))
        return Source(text, tuple(starts), tuple(folds))

    def _describe(self) -> str:
        if self.text is not None:
            return quote(self.text) if self.text else "empty"
        if isinstance(self.value, list | dict):
            kind = "list" if isinstance(self.value, list) else "mapping"
            return f"a {kind}" if self.value else f"an empty {kind}"
        return f"a value of type {type(self.value).__name__}"


class _Follower:
    """Finds the words of a scalar in its file, one after another, whatever its style of quoting and folding."""

    def __init__(self, node: Node, document: Document) -> None:
        first, *others = document.lines[node.row : node.last_row + 1] or [""]
        # A whole file of JSON may be one line, so look no further than the scalar can reach.
        reach = node.column + _LONGEST_ESCAPE * len(node.text or "") + _LONGEST_GAP
        self.text = "\n".join([first[node.column : reach], *others])
        self.row = node.row
        self.row_start = -node.column  # Where the current row starts, as an index into `text`.
        self.cursor = 0
        if opening := _SCALAR_OPENING.match(self.text):
            self._move_to(opening.end())

    def find(self, word: str) -> tuple[int, int]:
        """Return the next word's row and column. One that an escape has changed gets those of the search's start."""
        found = self.text.find(word, self.cursor, self.cursor + len(word) + _LONGEST_GAP)
        if found < 0:
            return self.row, self.cursor - self.row_start
        self._move_to(found + len(word))
        return self.row, found - self.row_start

    def _move_to(self, index: int) -> None:
        if breaks := self.text.count("\n", self.cursor, index):
            self.row += breaks
            self.row_start = self.text.rfind("\n", self.cursor, index) + 1
        self.cursor = index


def quote(text: str) -> str:
    """Return users' text as it stands in a message: in quotes, short, and on one line."""
    short = text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}..."
    return f"'{short}'" if short.isprintable() else repr(short)


def too_deep(location: Location | None) -> LimitExceeded:
    return LimitExceeded(f"the spec is nested more than {MAX_NESTING} levels deep", location)


def node_of(value: Any, label: str | None = None, depth: int = 0) -> Node:
    """Return the tree of Python values. Arrays and other objects stay whole, as leaves."""
    if depth > MAX_NESTING:
        raise too_deep(None)
    original = value
    if isinstance(value, np.generic) and value.dtype.kind in "biufc":
        value = value.item()
    if isinstance(value, str | os.PathLike):
        node = Node(os.fspath(value), os.fsdecode(value))
    elif isinstance(value, int | float | complex | None):
        node = Node(value, repr(value))
    elif isinstance(value, Mapping):
        node = Node({str(name): node_of(item, str(name), depth + 1) for name, item in value.items()})
    elif type(value) in (list, range, set, frozenset) or (isinstance(value, tuple) and not isinstance(value, _RECORDS)):
        node = Node([node_of(item, None, depth + 1) for item in value])
    else:
        node = Node(value)
    node.label, node.original = label, original
    return node
