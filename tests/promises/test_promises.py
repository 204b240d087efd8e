"""What programs may rely on. Add to `names.yaml` when the interface grows, and never take a line out of it."""

import inspect
import re
from functools import cache
from pathlib import Path
from typing import get_args

import pytest
import yaml

import gaudit
from gaudit.cli import gaudit as group
from gaudit.records.case import EdgeKind
from gaudit.records.findings import GRADIENT_CODES
from gaudit.report import report_schema
from gaudit.spec.schema import spec_schema

PROMISED = yaml.safe_load(Path(__file__).with_name("names.yaml").read_text())


def keys_in(schema):
    """The names of all properties, at any depth."""
    if isinstance(schema, list):
        return {key for each in schema for key in keys_in(each)}
    return {*schema.get("properties", ()), *keys_in([*schema.values()])} if isinstance(schema, dict) else set()


def other_codes():
    """The codes of errors and notes, which are spelt where they are raised."""
    source = "".join(path.read_text(encoding="utf-8") for path in Path(gaudit.__file__).parent.rglob("*.py"))
    return set(re.findall(r'(?:Finding\(\s*|^    code = )"([a-z-]+)"', source, re.MULTILINE)) - set(GRADIENT_CODES)


@cache
def present():
    report = report_schema()
    return {
        **{
            f"gaudit {name}": [word for each in command.params for word in each.opts if word.startswith("-")]
            for name, command in group.commands.items()
        },
        "python": gaudit.__all__,
        "gaudit.check": list(inspect.signature(gaudit.check).parameters),
        "spec keys": keys_in(spec_schema()),
        "report": report["properties"],
        **{f"report {name}": each["properties"] for name, each in report["$defs"].items() if "properties" in each},
        "edge kinds": get_args(EdgeKind),
        "finding codes": GRADIENT_CODES,
        "other codes": other_codes(),
    }


@pytest.mark.parametrize("kind", PROMISED)
def test_no_promised_name_has_gone(kind):
    assert set(PROMISED[kind]) <= set(present()[kind])


def test_every_name_is_promised():
    new = {kind: set(names) - set(PROMISED.get(kind, ())) for kind, names in present().items()}
    assert {kind: names for kind, names in new.items() if names} == {}, "add them to names.yaml"
