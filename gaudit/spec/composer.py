"""YAML text to nodes. It follows the parser's events, so limits hold before anything recurses or expands."""

import re
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from gaudit.records.errors import GauditError, LimitExceeded, Location, did_you_mean
from gaudit.spec.files import USE_FILES, document_of
from gaudit.spec.nodes import MAX_NESTING, SPACE_AFTER_COLON, Document, Node, quote, too_deep
from gaudit.spec.scalars import resolve

MAX_VALUES = 3_000_000  # In one file, with every alias expanded.
_CHARACTERS_PER_VALUE = 32  # Long text counts as several values.
_LARGEST_CACHED_TEXT = 100_000
_LONGEST_LINE_SEARCHED = 1000

_STANDARD_TAG = "tag:yaml.org,2002:"
_TEXT_TAGS = ("!", f"{_STANDARD_TAG}str")
_TAGS = (None, *_TEXT_TAGS, *(_STANDARD_TAG + name for name in ("int", "float", "bool", "null", "seq", "map", "merge")))
_QUOTE_IT = 'put the whole expression in quotes, as in graph: "sum(x[1:], axis=0)"'
_SYNTAX_HINTS = (
    (r"^ *\t", "indent with spaces, not tabs"),
    ("^```", "remove the Markdown fence around the spec"),
    (r'"[^"]*\\', "a backslash inside double quotes starts an escape; use single quotes"),
    (r"[\w)]\[|: +[*@%`]|\(.*: |\] *[-+*/@]", _QUOTE_IT),
    (r"^[^:]*\w:[^\s/\\]", SPACE_AFTER_COLON),
    (r"^[^{]*: .*: ", "put text that holds ': ' in quotes, and each key on a line of its own"),
)
_ADVICE_BY_CONTEXT = (
    ("flow sequence", "the [ on line {line} is still open: look for a missing ] or comma"),
    ("flow mapping", "the {{ on line {line} is still open: look for a missing }} or comma"),
    ("quoted scalar", "the quote on line {line} is still open"),
    ("simple key", "line {line} needs a colon and a space after its key"),
)
_USUAL_ADVICE = "check the indentation, brackets and quotes from line {line} to here"


class _Built(NamedTuple):
    """What an anchor stands for."""

    node: Node
    size: int  # In values.
    height: int  # In levels of nesting.


class _Open:
    """A list or mapping whose end has not come yet."""

    def __init__(self, node: Node, anchor: str | None, is_flow: bool, size_before: int) -> None:
        self.node, self.anchor, self.is_flow, self.size_before = node, anchor, is_flow, size_before
        self.height = 1
        self.children: list[Node] = []


def compose(path: Path, text: str) -> list[Node]:
    """Return the root of each document that is not empty."""
    if len(text) <= _LARGEST_CACHED_TEXT:  # A search of a directory and then the loader ask for the same file.
        return _compose_cached(path, text)
    return _compose(path, text)


def _compose(path: Path, text: str) -> list[Node]:
    if max(text.count(","), text.count("\n")) > MAX_VALUES:  # Far quicker than counting the values.
        raise _too_many_values(Location(str(path)))
    document = document_of(path, text)
    composer = _Composer(document)
    try:
        for event in yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
            composer.take(event)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(document, error) from None
    except (yaml.YAMLError, ValueError) as error:
        raise GauditError(f"this is not valid YAML: {str(error).splitlines()[0]}", document.locate(0, 0)) from None
    return [root for root in composer.roots if root.text != ""]


_compose_cached = lru_cache(maxsize=64)(_compose)


class _Composer:
    def __init__(self, document: Document) -> None:
        self.document = document
        self.roots: list[Node] = []
        self.stack: list[_Open] = []
        self.anchors: dict[str, _Built] = {}
        self.size = 0

    def take(self, event: Any) -> None:
        if isinstance(event, yaml.ScalarEvent):
            is_text = event.tag in _TEXT_TAGS or (event.style and event.tag is None)
            node = self._node(event, event.value if is_text else resolve(event.value), event.value)
            node.last_row = event.end_mark.line if event.end_mark else node.row
            size = 1 + len(event.value) // _CHARACTERS_PER_VALUE
            self._count(size, node)
            self._add(node, size, 0, event.anchor)
        elif isinstance(event, yaml.CollectionStartEvent):
            node = self._node(event, {} if isinstance(event, yaml.MappingStartEvent) else [])
            if len(self.stack) >= MAX_NESTING:
                raise too_deep(node.location)
            self.stack.append(_Open(node, event.anchor, bool(event.flow_style), self.size))
            self._count(1, node)
        elif isinstance(event, yaml.CollectionEndEvent):
            ended = self.stack.pop()
            if isinstance(ended.node.value, dict):
                _fill_mapping(ended.node, ended.children, ended.is_flow)
            else:
                ended.node.value = ended.children
            self._add(ended.node, self.size - ended.size_before, ended.height, ended.anchor)
        elif isinstance(event, yaml.AliasEvent):
            self._alias(event)

    def _node(self, event: Any, value: Any, text: str | None = None) -> Node:
        node = Node(value, text, self.document, event.start_mark.line, event.start_mark.column)
        if (tag := getattr(event, "tag", None)) not in _TAGS:
            message = f"the YAML tag {quote(str(tag).replace(_STANDARD_TAG, '!!'))} is not allowed"
            node.flaw = node.error(message, "a spec holds only numbers, text, lists and mappings")
        return node

    def _alias(self, event: Any) -> None:
        place = self._node(event, None)
        if (built := self.anchors.get(event.anchor)) is None:
            if any(parent.anchor == event.anchor for parent in self.stack):
                raise place.error(f"the alias *{event.anchor} stands inside its own anchor")
            hint = did_you_mean(event.anchor, self.anchors) or _QUOTE_IT
            raise place.error(f"the alias *{event.anchor} has no anchor before it", hint)
        if len(self.stack) + built.height > MAX_NESTING:
            raise too_deep(place.location)
        self._count(built.size, place)
        self._add(*built, anchor=None)

    def _count(self, size: int, place: Node) -> None:
        self.size += size
        if self.size > MAX_VALUES:
            raise _too_many_values(place.location)

    def _add(self, node: Node, size: int, height: int, anchor: str | None) -> None:
        if anchor:
            self.anchors[anchor] = _Built(node, size, height)
        if not self.stack:
            self.roots.append(node)
            return
        parent = self.stack[-1]
        parent.children.append(node)
        if height >= parent.height:
            parent.height = height + 1


def _fill_mapping(node: Node, children: list[Node], is_flow: bool) -> None:
    entries = list(zip(children[::2], children[1::2], strict=True))
    flaws = [node.flaw, _split_expression(entries) if is_flow else None]
    keys: dict[str, Node] = {}
    merged_keys: dict[str, Node] = {}
    for key, value in entries:
        if key.text is None or key.flaw:
            flaws.append(key.expected("a name as the key", "a spec is not a template: fill in any {{ }} first"))
        elif key.text == "<<":
            bases = value.value if isinstance(value.value, list) else [value]
            flaws += [_merge(base, node, merged_keys) for base in bases]
        elif key.text in keys:
            hint = f"it is first given on line {keys[key.text].row + 1}; keep one of them"
            flaws.append(key.error(f"the key {quote(key.text)} is repeated", hint))
        else:
            keys[key.text], node.value[key.text] = key, value
            value.label = value.label or key.text
    node.keys = merged_keys | keys
    node.flaw = next(filter(None, flaws), None)


def _merge(base: Node, node: Node, merged_keys: dict[str, Node]) -> GauditError | None:
    """Give a mapping the entries of `<<: base` that it lacks, or return why it cannot have them."""
    if base.flaw or base.keys is None:
        return base.expected("a mapping to merge")
    for name, value in base.value.items():
        if name not in node.value:
            node.value[name], merged_keys[name] = value, base.keys[name]
    return None


def _split_expression(entries: list[tuple[Node, Node]]) -> GauditError | None:
    """Notice `{graph: sum(x, axis=0)}`, which YAML reads as `graph: sum(x` and a key with no colon."""
    for (key, value), following in pairwise(entries):
        if value.text and _has_no_colon(*following):
            is_expression = isinstance(value.value, str) and key.text not in ("shape", "range", "value")
            hint = _QUOTE_IT if is_expression else "write a list in [ ], and 2.5 for 2,5"
            return value.error("inside { }, YAML ends this value at its comma", hint)
    return None


def _has_no_colon(key: Node, value: Node) -> bool:
    if not key.text or ":" in key.text or value.text != "" or value.value is not None:
        return False
    assert key.document is not None
    end = value.column if value.row == key.row else None
    return ":" not in key.document.lines[key.row][key.column : end]


def _too_many_values(place: Location | None) -> LimitExceeded:
    message = f"the file holds more than {MAX_VALUES:,} values once its aliases are expanded"
    return LimitExceeded(message, place, USE_FILES)


def _syntax_error(document: Document, error: yaml.MarkedYAMLError) -> GauditError:
    mark = error.problem_mark or error.context_mark
    place = document.locate(mark.line, mark.column) if mark else document.locate(0, 0)
    if "nesting depth" in str(error.problem):  # Some builds of libyaml reach their own limit while looking ahead.
        return too_deep(place)
    start_of_line = place.source[:_LONGEST_LINE_SEARCHED]
    hint = next((hint for pattern, hint in _SYNTAX_HINTS if re.search(pattern, start_of_line)), None)
    if any(line.lstrip().startswith(("//", "/*")) for line in document.lines[: place.line]):
        hint = "a comment starts with #, not with // or /*"
    return GauditError(f"this is not valid YAML: {error.problem}", place, hint or _hint_at_start(error, place))


def _hint_at_start(error: yaml.MarkedYAMLError, place: Location) -> str | None:
    """The parser may stumble lines after the mistake, so point back at what it was reading."""
    if not (error.context and error.context_mark) or (line := error.context_mark.line + 1) == place.line:
        return None
    advice = next((advice for jargon, advice in _ADVICE_BY_CONTEXT if jargon in error.context), _USUAL_ADVICE)
    return advice.format(line=line)
