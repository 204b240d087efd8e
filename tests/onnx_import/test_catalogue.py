"""The list of operators, and the page that documents it."""

import re
from pathlib import Path

import numpy as np
import pytest
from onnx import defs

from gaudit.onnx_import import operators, registry
from tests.onnx_import.support import run_file, save_text

PAGE = (Path(__file__).parents[2] / "docs" / "onnx-operators.md").read_text(encoding="utf-8")


def between(start, end):
    return PAGE.partition(start)[2].partition(end)[0]


def test_an_entry_gives_its_versions_and_how_it_runs():
    assert operators()["Softmax"][1:3] == ((7, 11, 13), False)
    assert operators()["RotaryEmbedding"].via_function_body
    assert [name for name, info in operators().items() if not info.description] == []


def test_the_page_says_of_every_operator_whether_it_is_supported():
    in_table = set(re.findall(r"\w+", between("## Supported operators", "Not supported:")))
    left_out = set(re.findall(r"\w+", between("Not supported:", "##")))
    standard = {schema.name for schema in defs.get_all_schemas() if not schema.domain}
    assert {name.rpartition(".")[2] for name in operators()} - in_table == set()
    assert standard - operators().keys() == standard & left_out


def test_the_pages_example_adds_an_operator(tmp_path, monkeypatch):
    monkeypatch.setitem(registry.registered(), ("com.example", "Snake"), [])
    exec(between("```python", "```"), {})
    assert operators.__wrapped__()["com.example.Snake"].description.startswith("The input plus a ripple")

    x = np.array([-1, 0.5, 2])
    path = save_text(tmp_path, "(double[3] x) => (y) { y = com.example.Snake <alpha = 2.0> (x) }")
    np.testing.assert_allclose(run_file(path, {"x": x}).gradients({"y": np.ones(3)})["x"], 1 + np.sin(4 * x))


def test_an_operator_cannot_be_registered_twice():
    registry.registered()
    with pytest.raises(ValueError, match="Swish is already registered from opset 1"):
        registry.unary("Swish", abs)
