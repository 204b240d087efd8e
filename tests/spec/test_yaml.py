"""Files as people save them give the same cases as clean ones."""

import json
import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

CLEAN = "name: café\ninputs:\n  x: [1.5, 2]\ngraph: |\n  h = x * x\n  y = sum(h)\n"
SAVED = {
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-32", "utf-16-le", "utf-16-be", "utf-32-be")},
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "web page": CLEAN.replace(" ", "\N{NO-BREAK SPACE}").encode(),
    "notepad": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "markers": f"%YAML 1.2\n---\n{CLEAN}...\n---\n".encode(),
    "comments": f"# A spec.\n{CLEAN.replace('2]', '2,]  # two')}\n\n".encode(),
    "json": json.dumps({"name": "café", "xfail": "", "inputs": {"x": [1.5, 2]}, "graph": "h = x * x\ny = sum(h)\n"}),
}


@pytest.mark.parametrize("form", SAVED)
def test_the_form_of_a_file_changes_nothing(specs, form):
    case = specs.case(SAVED[form])
    assert (case.name, case.graph.text) == ("café", "h = x * x\ny = sum(h)\n")
    assert case.inputs["x"].value.tolist() == [1.5, 2]
    place = case.graph.locate(2, 4)
    assert place.source[place.column - 1 :].startswith("sum(h)")


def test_numbers(specs):
    typed = (
        '1e-5, 1E3, -.5, +2., 1_000, 010, 0x10, nan, .NaN, inf, -inf, -.inf, Infinity, "nan", \N{MINUS SIGN}1, 1e999'
    )
    nan, inf = math.nan, math.inf
    expected = [1e-5, 1000, -0.5, 2, 1000, 10, 16, nan, nan, inf, -inf, -inf, inf, nan, -1, inf]
    assert_array_equal(specs.case(f"graph: x\ninputs: {{x: [{typed}]}}").inputs["x"].value, expected)


def test_integers_are_exact_until_int64_ends(specs):
    inputs = specs.case(f"graph: x\ninputs: {{x: [{2**63 - 1}], y: [{2**63}], z: [1{'0' * 5000}]}}").inputs
    assert_array_equal(inputs["x"].value, np.array([2**63 - 1]), strict=True)
    assert_array_equal(inputs["y"].value, np.array([2.0**63]), strict=True)
    assert inputs["z"].value.tolist() == [math.inf]


def test_words_that_yaml_takes_for_values_are_names(specs):
    case = specs.case("name: no\ninputs: {n: 1, y: 2, on: 3, no: 4, null: 5}\ngraph: on\nwrt: [y, no]")
    assert (case.name, case.graph.text, case.wrt) == ("no", "on", ("y", "no"))
    assert list(case.inputs) == ["n", "y", "on", "no", "null"]


def test_anchors_and_merge_keys(specs):
    _, _, merged = specs.cases("""
        cases:
          - &one {name: one, graph: x, seed: 1, inputs: {x: &t {shape: [2]}}}
          - &two {name: two, graph: y, order: 2}
          - name: merged
            seed: 3
            <<: [*one, *two]
            inputs: {x: *t, y: {<<: *t, grad: false}}
    """)
    assert (merged.name, merged.graph.text, merged.seed, merged.order) == ("merged", "x", 3, 2)
    assert [(tensor.shape, tensor.grad) for tensor in merged.inputs.values()] == [((2,), True), ((2,), False)]


def test_several_documents(specs):
    cases = specs.cases("graph: x\nseed: 1\n---\ncases: [{graph: y}, {graph: z, name: last}]")
    assert [(case.name, case.seed) for case in cases] == [("case 1", 1), ("case 2", 0), ("last", 0)]


@pytest.mark.parametrize("start", [b"", "\ufeff".encode()])
def test_a_byte_of_another_encoding_is_placed(specs, start):
    finding = specs.mistake(start + CLEAN.encode("latin-1"))
    assert "0xe9" in finding.message
    assert (finding.location.line, finding.location.column) == (1, 10)


@pytest.mark.parametrize("name", ["\N{ARTIST PALETTE}", "\\\N{ARTIST PALETTE}", r"\ud83c\udfa8"])
def test_json_escapes_any_character(specs, name):
    specs.path = specs.path.with_suffix(".json")
    assert specs.case(json.dumps({"name": name, "inputs": {"x": 1}, "graph": "x"})).name == name


def test_a_comment_of_another_language_is_named(specs):
    assert "starts with #" in specs.mistake('// exported\n{\n "graph": "x"\n}').hint
