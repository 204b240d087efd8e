"""Each key reaches the case as the format describes it."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gaudit.records.case import DtypeArgument, Edges, Source, SubjectSpec, Tolerance
from gaudit.records.errors import GauditError
from gaudit.records.options import Options
from gaudit.spec import case_from_mapping, load_model_cases, load_spec
from tests.spec.support import MINIMAL, REPOSITORY


@pytest.mark.parametrize(
    ("line", "field", "expected"),
    [
        ("name: 1.10", "name", "1.10"),
        ("version: 1", "name", "a"),
        ("outputs: [y, 1]", "outputs", ("y", 1)),
        ("outputs: 0", "outputs", (0,)),
        ("wrt: [w*, on]", "wrt", ("w*", "on")),
        ("wrt: x", "wrt", ("x",)),
        ("dtype: torch.bfloat16", "dtype", "bfloat16"),
        ("dtype: FP16", "dtype", "float16"),
        ("allow: [mutates-input]", "allow", {"mutates-input"}),
        ("subject: torch\ndevice: cuda:0", "device", "cuda:0"),
        ("subject: jax\nmodes: [eager, compiled, forward]", "modes", ("compiled", "forward")),
        ("tolerance: {rtol: 1e-5}", "tolerance", Tolerance(1e-5, 0)),
        ("tolerance: {rtol: 0, atol: 0}", "tolerance", Tolerance(0, 0)),
        ("step: 1e-3", "step", 0.001),
        ("edges: yes", "edges", Edges()),
        ("order: 2", "order", 2),
        ("threads: [1, 7]", "threads", (1, 7)),
        ("require: no-mismatch", "require", "no-mismatch"),
        ("xfail: a known fault", "xfail", "a known fault"),
        ("xfail: false", "xfail", None),
        ("skip: true", "skip", "no reason given"),
        ("seed: 010", "seed", 10),
    ],
)
def test_a_key_sets_its_field(specs, line, field, expected):
    assert getattr(specs.case(MINIMAL + line), field) == expected


def test_tensor_keys(specs, tmp_path):
    inputs = specs.case("""
        graph: a
        inputs:
          a: {value: [1, 2, 3, 4], shape: [-1, 2], grad: no, layout: channels_last}
          b: {file: data/w.npz, key: 0, dtype: i32}
          c: {shape: 3, range: [-1e-5, inf], structure: lower}
          d: null
          e: [true, false]
          f: [1, 2.0]
    """).inputs
    a, b, c, d, e, f = inputs.values()
    assert_array_equal(a.value, np.array([[1, 2], [3, 4]]), strict=True)
    assert (a.shape, a.grad, a.layout, a.dtype) == ((2, 2), False, "channels-last", None)
    assert (b.file, b.key, b.dtype) == (tmp_path / "data/w.npz", "0", "int32")
    assert (c.shape, c.range, c.fill.text, c.structure) == ((3,), (-1e-5, np.inf), "uniform", "lower")
    assert (d, e.value.dtype, f.value.dtype) == (None, np.bool_, np.float64)


def test_subjects(specs, tmp_path):
    cases = specs.cases("""
        inputs: {x: 1}
        graph: x
        cases:
          - subject: torch
          - subject: {numpy: ops.py:f}
            args: {reduction: none, axis: None, out: {dtype: f32}, sizes: [1, 2], training: no}
          - subject: {command: [./adapter, --port, 08]}
          - subject: {formula: {x: 2 * upstream}}
          - {reference: {torch: "pkg.mod:f"}, subject: {onnx: grad.onnx}}
    """)
    framework, function, command, formula, graph = (case.subject for case in cases)
    assert (framework.kind, framework.target, framework.runs_users_code) == ("torch", None, False)
    assert (function.kind, function.target, function.folder) == ("numpy", "ops.py:f", tmp_path)
    arguments = {"reduction": "none", "axis": None, "out": DtypeArgument("float32"), "sizes": [1, 2], "training": False}
    assert cases[1].args == arguments
    assert command.command == ("./adapter", "--port", "08")
    assert formula.formulas["x"].text == "2 * upstream"
    assert (graph.target, cases[4].reference.target, cases[4].graph) == ("grad.onnx", "pkg.mod:f", None)


def test_a_case_replaces_defaults_and_merges_inputs(specs):
    first, second = specs.cases("""
        dtype: float32
        xfail: for all
        inputs: {a: 1, b: 2}
        graph: a * b
        expect: {output: 2}
        cases:
          - {inputs: {c: 3, a: 4}, xfail: null, expect: {grad: {a: 2}}}
          - {dtype: half}
    """)
    assert {name: int(tensor.value) for name, tensor in first.inputs.items()} == {"a": 4, "b": 2, "c": 3}
    assert (list(first.inputs), list(second.inputs)) == (["a", "b", "c"], ["a", "b"])
    assert (first.name, first.dtype, first.xfail, first.expect.output) == ("case 1", "float32", None, {})
    assert (second.name, second.dtype, second.xfail, second.line) == ("case 2", "float16", "for all", 8)
    assert "expect.output" not in first.places
    assert (first.places["inputs.a"].line, first.places["inputs.b"].line) == (7, 3)


def test_expected_and_upstream_tensors(specs):
    single, several = specs.cases("""
        inputs: {x: 1}
        graph: x
        cases:
          - upstream: {shape: [2], fill: i}
            expect: {output: {value: [1, 2]}, grad: {x: 2 * x, y: none, z: 3}}
          - upstream: {0: 2, aux: none}
            expect: {output: {value: [1], policy: x + 1}}
    """)
    assert single.upstream[None].shape == (2,)
    assert single.expect.output[None].value.tolist() == [1, 2]
    assert (single.expect.grad["x"].text, single.expect.grad["y"], single.expect.grad["z"].value) == ("2 * x", None, 3)
    assert {key: int(tensor.value) for key, tensor in several.upstream.items()} == {0: 2, "aux": 0}
    assert list(several.expect.output) == ["value", "policy"]


@pytest.mark.parametrize(
    ("typed", "decimals"),
    [
        ("[1, 0.5, 0.125, 1e-5]", None),
        ("[0.5000, 1., -2, 0.123456]", [4, 6, 6, 6]),
        ("[1.2345e-08, 1.2345e+03, 0.0000e+00]", [12, 1, 12]),
        ("[0.1234, 1e-7, nan]", [4, 7, 4]),
        ("{value: [0.1234, 0.0000], shape: [2, 1]}", [[4], [4]]),
        ("3.14159", 5),
    ],
)
def test_printed_precision(specs, typed, decimals):
    found = specs.case(f"{MINIMAL}expect: {{output: {typed}}}").expect.output[None].decimals
    assert (None if found is None else found.tolist()) == decimals


@pytest.mark.parametrize(
    "graph",
    [
        "graph: h + wanted",
        'graph: "h + wanted"',
        "graph:   &anchor 'h + wanted'",
        "graph:\n  h + wanted",
        "graph: h +\n  h *\n    2 * wanted",
        "graph: >\n  h +\n  2 * wanted\n",
        "graph: |  # wanted\n    h = 1\n\n    # note\n    y = (h +\n         wanted)\n",
        "graph: >-\n  h = 1\n\n  y = wanted\n",
        'graph: "h = 1\\ny = wanted"',
    ],
)
def test_an_expression_knows_where_its_characters_are(specs, graph):
    text = "name: é\n" + graph
    source = specs.case(text).graph
    number, line = next((n, line) for n, line in enumerate(source.text.split("\n"), 1) if "wanted" in line)
    place = source.locate(number, line.index("wanted"))
    before = text[: text.rindex("wanted")].split("\n")
    assert (place.line, place.column) == (len(before), len(before[-1]) + 1)
    assert place.source == text.split("\n")[place.line - 1]


def test_the_reference_specs_hold_69_cases():
    paths = (REPOSITORY / "specs/reference").glob("*.yaml")
    cases = [case for path in paths for case in load_spec(path, Options())]
    assert (len({case.id for case in cases}), sum(bool(case.xfail) for case in cases)) == (69, 2)


def test_python_values():
    x, ids = np.ones((2, 3), np.float32), np.array([1, 0], np.int32)
    subject = SubjectSpec("numpy", abs)
    mapping = {
        "inputs": {"x": {"value": x, "dtype": np.float32}, "ids": ids, "b": None},
        "graph": "\n    h = x[ids]\n    y = h * h\n",
        "subject": subject,
        "args": {"slope": "s", "anything": abs, "axes": (0, 1)},
        "sweep": {"s": range(2)},
    }
    first, second = case_from_mapping(mapping, Options(), name="mine")
    x[:] = 5
    assert (first.id, first.subject, first.graph) == ("<python>::mine[s=0]", subject, Source("h = x[ids]\ny = h * h"))
    assert_array_equal(first.inputs["x"].value, np.ones((2, 3)), strict=True)
    assert [tensor and tensor.dtype for tensor in first.inputs.values()] == ["float32", "int32", None]
    assert second.args == {"slope": 1, "anything": abs, "axes": (0, 1)}


def test_python_mistakes_are_raised():
    with pytest.raises(GauditError, match="unknown key 'edge'") as caught:
        list(case_from_mapping({"graph": "1", "edge": True}, Options()))
    assert caught.value.hint == "did you mean 'edges'?"


def test_a_model_has_a_case_for_each_test_data_folder(tmp_path):
    model, options = tmp_path / "net.onnx", Options(dims={"batch": 2}, inputs={"x": tmp_path / "x.npy"})
    (alone,) = load_model_cases(model, options)
    assert (alone.name, alone.onnx, alone.dims, alone.inputs["x"].file.name) == ("net", model, {"batch": 2}, "x.npy")
    for name in ("test_data_set_10", "test_data_set_2", "test_data_set_old"):
        (tmp_path / name).mkdir()
    found = [case.test_data.name for case in load_model_cases(model, Options())]
    assert found == ["test_data_set_2", "test_data_set_10"]
