"""`--repro`: what it writes is small, and fails alike from any folder."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
import yaml

from gaudit.checks.audit import audit
from gaudit.run.shrinking.shrinker import write_repro
from tests.checks.support import cases_in
from tests.run.support import write

KERNELS = """
import numpy as np

def blocked_sine(x, block):
    def vjp(upstream):
        gradient = np.cos(x) * upstream
        gradient[block:] = 0
        return gradient
    return np.sin(x), vjp

def in_memory_order(x):
    return 2 * x, lambda upstream: 2 * upstream.ravel("K").reshape(x.shape)

def trusts_strides(x):
    return 2 * x, lambda upstream: 2 * upstream * all(upstream.strides)

def lookup(table, ids):
    def vjp(upstream):
        gradient = np.zeros_like(table)
        gradient[ids] = upstream
        return gradient, None
    return table[ids], vjp
"""


@pytest.fixture
def shrunk(tmp_path, monkeypatch):
    """Shrink a spec's failure, see that the repro gives the same finding, and return the repro as it is written."""

    def shrink(text):
        write(tmp_path, {"specs/case.yaml": text, "specs/kernels.py": KERNELS})
        (case,) = cases_in(tmp_path / "specs/case.yaml")
        result = audit(case)
        path = Path(write_repro(case, result, tmp_path / "repro").repro)
        assert path.parent == tmp_path / "repro"
        assert path.read_text().startswith(f"# {result.findings[0].code}: ")
        monkeypatch.chdir(tmp_path.anchor)
        (again,) = map(audit, cases_in(path))
        assert (again.verdict, again.findings[0].code) == ("fail", result.findings[0].code)
        return yaml.safe_load(path.read_text())

    return shrink


def test_shapes_values_and_keys_are_cut_down(shrunk):
    spec = shrunk("""
        inputs: {x: {shape: [20, 30], layout: strided}}
        graph: x * x
        subject: {formula: {x: 4 * x * upstream}}
        upstream: {shape: [20, 30]}
        seed: 5
        order: 2
    """)
    assert spec.keys() == {"name", "inputs", "graph", "subject"}
    assert spec["inputs"] == {"x": [[1]]}


def test_a_size_that_matters_stays_and_its_values_are_not_listed(shrunk):
    spec = shrunk("""
        inputs: {x: {shape: [100, 7]}}
        graph: sin(x)
        subject: {numpy: "kernels.py:blocked_sine"}
        args: {block: 64}
        dtype: float32
    """)
    assert spec["inputs"] == {"x": {"shape": [65, 1], "value": 1}}
    assert (spec["args"], spec["dtype"]) == ({"block": 64}, "float32")


def test_a_size_that_the_graph_spells_out_shrinks_with_the_input(shrunk):
    spec = shrunk("""
        inputs: {x: {shape: [4, 32]}, w: {shape: [32]}}
        graph: rms_norm(x, [32], w, eps=1e-6)
        subject: {formula: {w: "-sum(upstream * output / w, axis=0)"}}
    """)
    assert np.shape(spec["inputs"]["x"]) == (1, 1)
    assert "[1]" in spec["graph"]


def test_the_values_of_an_edge_are_written_out(shrunk):
    spec = shrunk("""
        inputs: {x: {shape: [5, 6]}}
        graph: x ** 3
        subject: {formula: {x: 3 * output / x * upstream}}
        edges: true
    """)
    assert spec["inputs"] == {"x": [[0]]}
    assert "edges" not in spec


def test_indices_follow_the_table_that_shrinks(shrunk):
    spec = shrunk("""
        inputs: {table: {shape: [50, 8]}, ids: [3, 41, 17, 41, 9]}
        graph: table[ids]
        subject: {numpy: "kernels.py:lookup"}
    """)
    assert spec["inputs"] == {"table": [[1]], "ids": {"value": [0, 0], "dtype": "int64"}}


def test_the_layout_of_an_upstream_is_written_out(shrunk):
    spec = shrunk("{inputs: {x: {shape: [5, 6]}}, subject: {numpy: 'kernels.py:in_memory_order'}, edges: true}")
    assert spec["upstream"]["layout"] == "transposed"
    assert np.shape(spec["inputs"]["x"]) == (2, 2)


def test_zero_strides_are_left_to_edges(shrunk):
    spec = shrunk(
        "{inputs: {x: {shape: [6]}}, graph: 2 * x, subject: {numpy: 'kernels.py:trusts_strides'}, edges: true}"
    )
    assert spec["edges"]
    assert len(spec["inputs"]["x"]) <= 2


def test_lines_and_inputs_that_do_not_matter_are_dropped(shrunk):
    spec = shrunk("""
        inputs: {x: [[1.5, 0, 2.25], [4, 5, 6]], w: {shape: [3, 3]}}
        graph: |
          unrelated = tanh(w)
          y = sqrt(x * x)
          z = y @ unrelated
          sum(z)
    """)
    assert (spec["inputs"], spec["graph"]) == ({"x": [[0]]}, "y = sqrt(x * x)")


def test_stated_values_pin_the_inputs(shrunk):
    spec = shrunk("{inputs: {x: [1.5, 2, 3]}, graph: x * x, expect: {grad: {x: [3, 4, 7]}}}")
    assert (spec["inputs"], spec["expect"]) == ({"x": [1.5, 2, 3]}, {"grad": {"x": [3, 4, 7]}})


def test_large_values_that_must_stay_go_into_a_file(shrunk, tmp_path):
    spec = shrunk("{inputs: {x: {shape: [500]}}, graph: x * x, expect: {grad: {x: x}}}")
    assert np.load(tmp_path / "repro" / spec["inputs"]["x"]["file"])[spec["inputs"]["x"]["key"]].shape == (500,)


def test_an_unexpected_pass_keeps_its_xfail(shrunk):
    assert shrunk("{name: ../../up, inputs: {x: [2]}, graph: x * x, xfail: known}")["xfail"] == "known"


def test_a_model_is_cut_down_to_the_nodes_that_matter(shrunk, tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        chain (float[2, 3] x) => (float[2, 3] y) {
            a = Tanh(x)
            b = Sin(a)
            c = Mul(b, b)
            d = Sqrt(c)
            e = Exp(d)
            y = Neg(e)
        }
    """)
    (tmp_path / "specs").mkdir()
    onnx.save(model, tmp_path / "specs/chain.onnx")
    spec = shrunk("{onnx: chain.onnx, inputs: {x: [[1, 0, 2], [3, 4, 5]]}}")
    operators = [node.op_type for node in onnx.load(tmp_path / "repro" / spec["onnx"]).graph.node]
    assert operators in (["Sqrt"], ["Mul", "Sqrt"])


def test_an_expected_value_is_not_made_to_look_printed(shrunk):
    spec = shrunk("inputs: {x: [0.00014]}\ngraph: x\nexpect: {output: 1e-4}")
    assert spec["expect"] == {"output": 1e-4}
