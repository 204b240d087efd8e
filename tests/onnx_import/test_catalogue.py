"""The list of operators, and the page that documents it."""

import re
from pathlib import Path

from onnx import defs

from gaudit.onnx_import import operators

PAGE = Path(__file__).parents[2] / "docs" / "onnx-operators.md"


def test_an_entry_gives_its_versions_and_how_it_runs():
    assert operators()["Softmax"][1:3] == ((7, 11, 13), False)
    assert operators()["RotaryEmbedding"].via_function_body
    assert [name for name, info in operators().items() if not info.description] == []


def test_the_page_names_every_operator():
    named = set(re.findall(r"\w+", PAGE.read_text(encoding="utf-8")))
    standard = {schema.name for schema in defs.get_all_schemas() if not schema.domain}
    assert ({name.rpartition(".")[2] for name in operators()} | standard) - named == set()
