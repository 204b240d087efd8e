"""An option beats the spec."""

from pathlib import Path

import pytest

from gaudit.records.case import DtypeArgument, SubjectSpec, Tolerance
from tests.spec.support import MINIMAL

TORCH = SubjectSpec("torch", from_option=True)
COMMAND = SubjectSpec("command", command=("adapter",), from_option=True)


def test_plain_options(specs):
    options = {"seed": 0, "device": "cuda:1", "wrt": ("w*",), "allow_code": True, "max_memory": 100}
    case = specs.case(MINIMAL + "seed: 5\ndevice: cpu\nedges: false\nwrt: [x]", edges=True, **options)
    assert {name: getattr(case, name) for name in options} == options
    assert case.edges
    assert specs.case(MINIMAL + "edges: true").edges


@pytest.mark.parametrize(
    ("line", "options", "expected"),
    [
        ("", {"rtol": 0.1}, Tolerance(0.1, 0)),
        ("tolerance: {rtol: 1, atol: 2}", {"atol": 0.0}, Tolerance(1, 0)),
        ("tolerance: {rtol: 1, atol: 2}", {"rtol": 3.0}, Tolerance(3, 2)),
    ],
)
def test_one_tolerance_leaves_the_other(specs, line, options, expected):
    assert specs.case(MINIMAL + line, **options).tolerance == expected


@pytest.mark.parametrize(
    ("line", "dtype", "is_strict"),
    [
        ("", "float64", True),
        ("", "float32", False),
        ("dtype: f32", "float32", True),
        ("dtype: t\nsweep: {t: [f32, f16]}", "float16", True),
        ("dtype: t\nsweep: {t: [f32, f16]}", "float64", False),
    ],
)
def test_xfail_is_strict_only_in_the_dtype_it_was_written_for(specs, line, dtype, is_strict):
    case = specs.case(MINIMAL + line, dtype=dtype)
    assert (case.dtype, case.xfail_is_strict) == (dtype, is_strict)


def test_dtype_holds_the_variable_that_swept_it(specs):
    text = MINIMAL + "dtype: t\nsubject: torch\nargs: {out: {dtype: t}}\nsweep: {t: [f64, f32], n: 1..2}"
    cases = specs.cases(text, dtype="float16")
    assert [case.params for case in cases] == [{"t": "float16", "n": 1}, {"t": "float16", "n": 2}]
    assert cases[0].args == {"out": DtypeArgument("float16")}


def test_another_subject_drops_what_was_said_of_the_first(specs):
    said = "xfail: a fault\nargs: {a: 1}\nallow: [mutates-input]\nmodes: [compiled]\n"
    replaced = specs.case(MINIMAL + said + "subject: {torch: a.py:f}", subject=COMMAND)
    assert replaced.subject == COMMAND
    assert not any([replaced.xfail, replaced.args, replaced.allow, replaced.modes, replaced.reason_to_skip])
    same = specs.case(MINIMAL + said + "subject: torch", subject=TORCH)
    assert (same.xfail, same.args, same.allow, same.modes) == ("a fault", {"a": 1}, {"mutates-input"}, ("compiled",))


@pytest.mark.parametrize(("text", "subject"), [("subject: {numpy: a.py:f}", COMMAND), ("onnx: m.onnx", TORCH)])
def test_another_subject_skips_a_case_with_no_graph(specs, text, subject):
    assert "needs a graph" in specs.case(text, subject=subject).unsupported


def test_input_replaces_the_values_and_keeps_the_rest(specs):
    text = "inputs: {x: {shape: [n], fill: i, grad: false}, y: 1}\ngraph: x * y\nsweep: {n: 2}"
    x = specs.case(text, inputs={"x": Path("x.npy")}).inputs["x"]
    assert (x.file, x.shape, x.fill, x.grad) == (Path("x.npy"), None, None, False)
    assert specs.mistake(MINIMAL, inputs={"xx": Path("x.npy")}).hint == "did you mean 'x'?"


def test_dim_sizes_models_only(specs):
    assert specs.case("onnx: m.onnx\ndims: {a: 1, b: 2}", dims={"b": 3}).dims == {"a": 1, "b": 3}
    assert specs.case(MINIMAL, dims={"b": 3}).dims == {}
