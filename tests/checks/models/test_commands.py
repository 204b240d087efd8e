"""The commands and their options on models, as a user types them."""

import json
import re
import runpy
import shlex
import shutil

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

from gaudit.report.flow import flows_text
from tests.checks.models.support import followed
from tests.checks.support import ROOT
from tests.onnx_import.support import save_model, save_text

LOOKUP = """(int64[batch, length] ids, float[batch, length] gain) => (y) <float[3] table = {1, 2, 3}>
    { rows = Gather(table, ids)  y = Mul(rows, gain) }"""


def only_case(done):
    (case,) = json.loads(done.out)["cases"]
    return case


@pytest.fixture
def example(tmp_path):
    folder = "examples/nan_in_a_model"
    shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("*.onnx"))
    return folder


def test_every_command_of_the_page_does_as_it_says(gaudit, example):
    page = (ROOT / "docs/models.md").read_text()
    build, *lines = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines()
    runpy.run_path(build.split()[1], run_name="__main__")
    printed = ""
    for line in lines:
        done = gaudit(*shlex.split(line, comments=True)[1:])
        assert done.status == line.endswith("# fails"), line
        printed += done.out
    (quoted,) = re.findall(r"```text\n(.*?)```", page, re.DOTALL)
    assert " ".join(quoted.split()) in " ".join(printed.split())


def test_a_repro_is_cut_down_and_fails_alike(gaudit, example, tmp_path):
    runpy.run_path(f"{example}/build.py", run_name="__main__")
    assert gaudit("check", f"{example}/broken.yaml", "--repro", "repro").status == 1
    (cut,) = (tmp_path / "repro").glob("*.onnx")
    assert [node.op_type for node in onnx.load(cut).graph.node] == ["Sqrt"]
    finding = only_case(gaudit("check", "repro", "--format", "json"))["findings"][0]
    assert (finding["code"], finding["node"]) == ("non-finite", "norm (Sqrt)")


def test_input_and_wrt(gaudit, tmp_path):
    save_text(tmp_path, LOOKUP)
    np.save("ids.npy", [[2, 0, 2]])
    np.save("gain.npy", [[1.0, 10.0, 100.0]])
    given = ("--input", "ids=ids.npy", "--input", "gain=gain.npy")
    assert gaudit("grad", "model.onnx", *given, "--wrt", "t*", "-o", "values.npz").status == 0
    gradients = {name: values.tolist() for name, values in np.load("values.npz").items() if name.startswith("grad.")}
    assert gradients == {"grad.table": [10, 0, 101]}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--dim lenght=4", "did you mean 'length'?"),
        ("--input idz=ids.npy", "did you mean 'ids'?"),
        ("--input ids=ids.npy --dim batch=2", "the model takes [batch=2, length=2]"),
        ("--input ids=ids.npy", "node 'rows' (Gather): index 7 is out of range"),
    ],
)
def test_mistakes(gaudit, tmp_path, options, words):
    save_text(tmp_path, LOOKUP)
    np.save("ids.npy", [[0, 7]])
    done = gaudit("check", "model.onnx", *options.split())
    assert (done.status, words in " ".join(done.out.split())) == (2, True)


@pytest.mark.parametrize("kept", [0, 40])
def test_an_empty_or_truncated_model(gaudit, tmp_path, kept):
    path = save_text(tmp_path, LOOKUP)
    path.write_bytes(path.read_bytes()[:kept])
    done = gaudit("check", "model.onnx", "--format", "json")
    (finding,) = only_case(done)["findings"]
    assert (done.status, ("truncated" if kept else "empty") in finding["message"]) == (2, True)


def test_flow_as_json(gaudit, tmp_path):
    save_text(tmp_path, "(float[batch] x) => (y) { r = Relu(x)  y = ReduceSum(r) }")
    np.save("x.npy", [3.0, -1.0, 4.0, -1.0])
    nodes = only_case(gaudit("flow", "model.onnx", "--input", "x=x.npy", "--format", "json"))["nodes"]
    assert [(node["node"], node["value"]["largest"], node["gradient"]["zeros"]) for node in nodes] == [
        ("x", 4, 0.5),
        ("r", 4, 0),
        ("y", 7, 0),
    ]


def test_flow_of_6000_nodes_fits_a_screen(tmp_path):
    random, nodes, weights = np.random.default_rng(0), [], {}
    for layer in range(2000):
        weights[f"w{layer}"] = 0.01 * random.standard_normal((4, 4), np.float32)
        nodes += [
            make_node("MatMul", [f"x{layer}", f"w{layer}"], [f"m{layer}"]),
            make_node("Add", [f"x{layer}", f"m{layer}"], [f"a{layer}"]),
            make_node("Round" if layer == 1234 else "Neg", [f"a{layer}"], [f"x{layer + 1}"]),
        ]
    inputs = {"x0": np.zeros((8, 4), np.float32)}
    flow = followed(save_model(tmp_path / "model.onnx", nodes, inputs, ["x2000"], initializers=weights))
    text = flows_text([flow], 0, False, 100)
    assert len(text.splitlines()) < 50
    assert re.search(r"\nx1235 +Round .*\n  \^ stops the gradient", text)
    assert "x1235 (Round) stops it; likewise for w0, w1, w2 and 1,232 more" in " ".join(text.split())
