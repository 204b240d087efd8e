"""The supported operators, for `gaudit ops` and the docs."""

import re
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from onnx import defs

from gaudit.onnx_import.registry import FIRST_OPSET, registered
from gaudit.onnx_import.schemas import NEWEST_OPSET, schema_of


class OperatorInfo(NamedTuple):
    name: str  # With its domain in front, unless that is the standard's own.
    since: tuple[int, ...]  # The opsets at which a version of it starts.
    via_function_body: bool  # It runs as the standard's own definition in other operators.
    description: str


@cache
def operators() -> Mapping[str, OperatorInfo]:
    """Return every operator that a model may use, by name."""
    versions: dict[str, set[int]] = {}
    for schema in defs.get_all_schemas_with_history():
        if not schema.domain:
            versions.setdefault(schema.name, set()).add(max(schema.since_version, FIRST_OPSET))

    found = []
    for name, since in versions.items():
        direct, newest = ("", name) in registered(), schema_of("", name, NEWEST_OPSET)
        if direct or (newest and newest.has_body):
            found.append(OperatorInfo(name, tuple(sorted(since)), not direct, _summary(defs.get_schema(name).doc)))
    for (domain, name), entries in registered().items():
        if domain or name not in versions:
            full_name = f"{domain}.{name}" if domain else name
            found.append(OperatorInfo(full_name, (1,), False, _summary(entries[-1].implementation.__doc__)))
    return {info.name: info for info in sorted(found)}


def _summary(text: str | None) -> str:
    paragraph = " ".join((text or "").strip().partition("\n\n")[0].split())
    return re.split(r"(?<=[a-z)`]{2}\.) (?=[A-Z])", paragraph)[0]
