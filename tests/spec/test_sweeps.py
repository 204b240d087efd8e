import itertools
import tracemalloc

import pytest

from gaudit.records.case import Case, DtypeArgument
from gaudit.records.options import Options
from gaudit.spec import load_spec


def test_every_combination_is_a_case_in_order(specs):
    cases = specs.cases("graph: x\nsweep: {m: 2..4, k: 7, n: [-1..0, 5, 5]}")
    assert [tuple(case.params.values()) for case in cases] == list(itertools.product([2, 3, 4], [7], [-1, 0, 5]))
    assert cases[0].id == f"{specs.path}::a[m=2,k=7,n=-1]"


def test_a_list_names_the_points(specs):
    cases = specs.cases("graph: x\nsweep: [{m: 2, s: [1, 2]}, {s: [], m: 3}]")
    assert [case.id.partition("::")[2] for case in cases] == ["a[m=2,s=[1,2]]", "a[m=3,s=[]]"]


def test_variables_stand_for_values(specs, tmp_path):
    case = specs.case("""
        inputs:
          x: {shape: [n, 2*n + 1, s], dtype: t, layout: on}
          y: {shape: s}
          u: {file: f}
          v: {file: "data/{t}_{n}_{other}.npy"}
        dtype: t
        graph: g
        subject: {torch: ops.py:Net}
        args: {size: n, pair: [n, 1], out: {dtype: t}, word: other}
        init: {features: s}
        seed: n
        sweep: [{n: 3, s: [4, 5], t: f16, on: strided, f: u.npy, g: "sum(x, 0)"}]
    """)
    x, y, u, v = case.inputs.values()
    assert (x.shape, x.dtype, x.layout, y.shape) == ((3, 7, 4, 5), "float16", "strided", (4, 5))
    assert (u.file, v.file) == (tmp_path / "u.npy", tmp_path / "data/f16_3_{other}.npy")
    assert (case.dtype, case.graph.text, case.seed, case.init) == ("float16", "sum(x, 0)", 3, {"features": [4, 5]})
    assert case.args == {"size": 3, "pair": [3, 1], "out": DtypeArgument("float16"), "word": "other"}


def test_variables_size_a_models_axes(specs):
    cases = specs.cases("onnx: m.onnx\ndims: {batch: b, time: 4}\nsweep: {b: 1..2}")
    assert [case.dims for case in cases] == [{"batch": 1, "time": 4}, {"batch": 2, "time": 4}]


@pytest.mark.parametrize("tensor", ["{shape: [n, k]}", "{shape: [n], layout: tranposed}", "{shape: [n], fill: 1 +}"])
def test_a_mistake_that_no_point_causes_is_reported_once(specs, tensor):
    assert specs.mistake(f"inputs: {{x: {tensor}}}\ngraph: x\nsweep: {{n: 1..1000}}").location.line == 1


def test_a_bad_point_costs_only_itself(specs):
    found = specs.load("graph: x\ndtype: t\nsweep:\n  t: [float32, flaot16, float64]")
    assert [isinstance(item, Case) for item in found] == [True, False, True]
    assert (found[1].params, found[1].findings[0].location[1:3]) == ({"t": "flaot16"}, (4, 16))


@pytest.mark.parametrize("sweep", ["{m: 1..1000000, n: 1}", "{m: 1..1000, n: 1..1000}"])
def test_a_sweep_expands_lazily(specs, sweep):
    path = specs.write(f"inputs: {{x: {{shape: [m, n]}}}}\ngraph: x\nsweep: {sweep}")
    tracemalloc.start()
    count = sum(1 for _ in itertools.islice(load_spec(path, Options()), 2000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 2000
    assert peak < 500_000
