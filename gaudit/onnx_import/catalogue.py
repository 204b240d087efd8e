"""The supported operators, for `gaudit ops` and the docs."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

from onnx import defs

from gaudit.onnx_import.registry import FIRST_OPSET, registered
from gaudit.onnx_import.schemas import NEWEST_OPSET, schema_of

_SENTENCE_BREAK = r"(?<=[a-z)`]{2}\.) (?=[A-Z])"  # Two letters before the stop, so that "e.g." makes none.


class OperatorInfo(NamedTuple):
    name: str  # With its domain in front, unless that is the standard's own.
    since: tuple[int, ...]  # The opsets at which a version of it starts.
    via_function_body: bool  # It runs as the standard's own definition in other operators.
    description: str


@cache
def operators() -> Mapping[str, OperatorInfo]:
    """Return every operator that a model may use, by name."""
    return {info.name: info for info in sorted([*_of_the_standard(), *_outside_the_standard()])}


def _of_the_standard() -> Iterator[OperatorInfo]:
    versions = defaultdict(set)
    for schema in defs.get_all_schemas_with_history():
        if not schema.domain:
            versions[schema.name].add(max(schema.since_version, FIRST_OPSET))
    for name, since in versions.items():
        is_registered, newest = ("", name) in registered(), schema_of("", name, NEWEST_OPSET)
        if is_registered or (newest and newest.has_body):
            description = _first_sentence(defs.get_schema(name).doc)
            yield OperatorInfo(name, tuple(sorted(since)), not is_registered, description)


def _outside_the_standard() -> Iterator[OperatorInfo]:
    """These have no schema, so their docstrings describe them."""
    for (domain, name), versions in registered().items():
        if domain or not defs.has(name):
            since = tuple(version.since for version in versions)
            description = _first_sentence(versions[-1].implementation.__doc__)
            yield OperatorInfo(f"{domain}.{name}" if domain else name, since, False, description)


def _first_sentence(text: str | None) -> str:
    paragraph = " ".join((text or "").strip().partition("\n\n")[0].split())
    return re.split(_SENTENCE_BREAK, paragraph)[0]
