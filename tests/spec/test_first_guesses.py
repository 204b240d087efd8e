"""Specs as people first write them."""

import textwrap

import numpy as np
import pytest

import gaudit
from gaudit.run.jobs import audit_case
from gaudit.spec.recognition import is_plainly_not_a_spec

X = "inputs: {x: {shape: [2, 3]}}\n"
TWO = "inputs: {a: {shape: [3, 3]}, b: {shape: [3, 3]}}\n"
NODES = """\
inputs: [{name: x, shape: [2, 3]}, {name: w, shape: [3, 3]}]
nodes:
  - {op: MatMul, inputs: [x, w], output: h}
  - {op: softmax, inputs: [h], attrs: {axis: -1}, output: y}
outputs: [y]
"""


def audited(specs, text, **options):
    return [audit_case(case).result for case in specs.cases(text, **options)]


@pytest.mark.parametrize(
    ("text", "graph"),
    [
        (TWO + "op: matmul", "matmul(a, b)"),
        (X + "op: sum\nargs: {dim: [0, 1], keepdim: true}", "sum(x, dim=[0, 1], keepdim=True)"),
        (X + "op: F.gelu\nargs: {approximate: tanh}", "F.gelu(x, approximate='tanh')"),
        (X + "op: norm\nargs: {ord: inf, axis: 1}", "norm(x, ord=inf, axis=1)"),
        (X + "op: cast\nargs: {dtype: {dtype: float32}}", "cast(x, dtype='float32')"),
        (TWO + "op: concat\nargs: {axis: 1}", "concat([a, b], axis=1)"),
        (TWO + "op: einsum\nargs: {equation: 'ij,jk->ik'}", "einsum('ij,jk->ik', a, b)"),
        ("inputs: {x: {shape: [2, 3]}, i: {shape: [2, 5]}}\nop: gather\nargs: {dim: 1}", "gather(x, 1, i)"),
        ("inputs: {x: {shape: [2, 3]}, w: {shape: [4, 3]}, b: null}\nop: linear", "linear(x, w, b)"),
        ("inputs: {x: {shape: [5]}, max: 0.1}\nop: clip", "clip(x, max=max)"),
        ("inputs: {p: {shape: [2, 3]}}\nop: normalize", "normalize(p)"),
        (X + "graph: x\ncases: [{op: tanh}]", "tanh(x)"),
    ],
)
def test_op_is_a_call(specs, text, graph):
    case = specs.case(text)
    assert case.graph.text == graph
    assert audit_case(case).result.verdict == "pass"


def test_op_and_its_arguments_can_be_swept(specs):
    cases = specs.cases(X + "op: f\nargs: {axis: k}\nsweep: {f: [sum, max], k: [1]}")
    assert [case.graph.text for case in cases] == ["sum(x, axis=1)", "max(x, axis=1)"]


def test_op_holds_a_subject_to_the_function(specs):
    rule = X + "op: scale\nargs: {factor: 3}\nsubject: {formula: {x: %d * upstream}}"
    assert [audited(specs, rule % factor)[0].verdict for factor in (3, 2)] == ["pass", "fail"]


def test_an_unknown_op_is_named_at_its_place(specs):
    ((finding,),) = (result.findings for result in audited(specs, X + "op: tanhh"))
    assert (finding.location.line, finding.location.column, finding.hint) == (2, 5, "did you mean 'tanh'?")


def test_a_live_function_keeps_its_own_keyword_op():
    def times(x, op):
        return x * len(op), lambda upstream: [upstream * len(op)]

    assert gaudit.audit(times, np.array([0.5, 1.5]), op="sum", graph="3 * x").ok


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (X + "op: tanh(x)", "must be the name of a function"),
        (X + "op: tanh\ngraph: x", "cannot have both 'op' and 'graph'"),
        ("inputs: {'a, b': [0.5]}\nop: tanh", "'op' cannot pass 'a, b'"),
        (X + "op: sum\nargs: {axis: {a: 1}}", "must be a number, a word or a list"),
        (X + "graph: x\ndtype: []", "must be a list of values"),
        (X + "graph: x\ndtype: [float32]\nsweep: {dtype: [1]}", "which 'sweep' has too"),
        ("inputs: {x: {shape: [n]}}\ngraph: x\ndims: {n: 2}\nsweep: {n: [3]}", "both a size and a sweep variable"),
        ("inputs: {x: {shape: [x]}}\ngraph: x\ndims: {x: 2}", "both an input and a size"),
        ("inputs: {x: {shape: [n]}}\ngraph: x\ndims: {n: -2}", "a whole number of 0 or more"),
    ],
)
def test_mistakes_have_a_place(specs, text, message):
    finding = specs.mistake(text)
    assert message in finding.message
    assert finding.location.line


def test_a_list_of_dtypes_is_a_sweep(specs):
    text = X + "graph: x\ndtype: [float32, bf16]\nsweep: {n: [1]}"
    assert [(case.params, case.dtype) for case in specs.cases(text)] == [
        ({"n": 1, "dtype": "float32"}, "float32"),
        ({"n": 1, "dtype": "bf16"}, "bfloat16"),
    ]
    assert specs.case(text, dtype="float16").params == {"n": 1, "dtype": "float16"}


def test_so_is_that_of_an_input(specs):
    cases = specs.cases("inputs: {x: {shape: [2], dtype: [float32, float16]}}\ngraph: x")
    assert [(case.params["x_dtype"], case.inputs["x"].dtype) for case in cases] == [("float32",) * 2, ("float16",) * 2]


def test_dims_name_sizes_in_shapes_and_expressions(specs):
    text = "inputs: {x: {shape: [B, 2 * D]}}\ngraph: reshape(x, (B * D, 2))\ndims: {B: 2, D: n}\nsweep: {n: [3, 4]}"
    assert [case.inputs["x"].shape for case in specs.cases(text)] == [(2, 6), (2, 8)]
    assert [case.inputs["x"].shape for case in specs.cases(text, dims={"B": 5, "other": 1})] == [(5, 6), (5, 8)]
    assert [(each.params, each.verdict) for each in audited(specs, text, dims={"B": 5})] == [
        ({"n": 3}, "pass"),
        ({"n": 4}, "pass"),
    ]


def test_a_list_of_nodes_is_refused_with_a_spec_that_works(specs):
    assert not is_plainly_not_a_spec(specs.write(NODES))
    finding = specs.mistake(NODES)
    assert finding.location.line == 2
    suggested = textwrap.dedent(finding.hint.partition("\n")[2])
    assert specs.case(suggested).graph.text.strip() == "h = matmul(x, w)\ny = softmax(h, axis=-1)"
    assert audited(specs, suggested)[0].verdict == "pass"


def test_another_tools_nodes_are_still_passed_over(specs):
    assert is_plainly_not_a_spec(specs.write("inputs: [raw.csv]\nnodes: [{run: clean.sh}]\nschedule: daily"))
    assert is_plainly_not_a_spec(specs.write("name: deploy\nops: [build, push]"))
    assert not is_plainly_not_a_spec(specs.write(X + "op: tanh"))


@pytest.mark.parametrize(
    ("text", "verdict", "noted"),
    [
        ("inputs: {x: [3, 4]}\ngraph: tanh(x)", "pass", ["x"]),
        ("inputs: {a: [3, 4], b: [4, 5]}\nop: matmul", "pass", ["a", "b"]),
        ("inputs: {x: [3, 4]}\ngraph: sum(x, axis=1)", "error", ["x"]),
        ("inputs: {x: [3.0, 4]}\ngraph: x * x", "pass", []),
        ("inputs: {x: [1, 2, 3]}\ngraph: x * x", "pass", []),
        ("inputs: {x: [3, 4]}\ngraph: x * x\nexpect: {grad: {x: [6, 8]}}", "pass", []),
        ("inputs: {x: {shape: [5]}, ids: [3, 4]}\ngraph: x[ids]", "pass", []),
    ],
)
def test_values_that_look_like_a_shape_get_a_note(specs, text, verdict, noted):
    (result,) = audited(specs, text)
    assert result.verdict == verdict
    assert [finding.input for finding in result.findings if finding.code == "not-a-shape"] == noted


@pytest.mark.parametrize("graph", ["cross_entropy(x, y)", "x[y]", "gather_rows(x, y)"])
def test_a_label_at_the_end_of_its_range_is_explained(specs, graph):
    text = f"inputs: {{x: {{shape: [30, 30]}}, y: {{shape: [30], range: [29, 30]}}}}\ngraph: {graph}"
    (result,) = audited(specs, text)
    assert result.findings[0].hint == "'range' includes its end: for y, write range: [29, 29]"
