import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.run.support import SQUARE

X = [1.5, -2.0, 3.0]
SQUARE_VALUES = {"input.x": X, "upstream": [1, 1, 1], "output": [2.25, 4, 9], "grad.x": [3, -4, 6]}
READERS = {
    "npz": lambda path: {key: array.tolist() for key, array in np.load(path).items()},
    "safetensors": lambda path: {key: array.tolist() for key, array in load_file(path).items()},
    "json": lambda path: {key: tensor["data"] for key, tensor in json.loads(Path(path).read_text()).items()},
}
FAILING = "expect: {grad: {x: [0, 0, 0]}}"


@pytest.mark.parametrize("extension", READERS)
def test_grad_writes_the_values(gaudit, extension):
    assert gaudit("grad", "right.yaml", "-o", f"v.{extension}").status == 0
    assert READERS[extension](f"v.{extension}") == SQUARE_VALUES


def test_grad_prints_without_an_output(gaudit):
    assert "[3.0, -4.0, 6.0]" in gaudit("grad", "right.yaml").out


def test_grad_writes_nothing_for_a_failure_and_says_why(gaudit):
    Path("a.yaml").write_text(SQUARE + FAILING)
    status, out, err = gaudit("grad", "a.yaml", "-o", "v.npz")
    assert (status, out, Path("v.npz").exists()) == (1, "", False)
    assert "nothing is written for a.yaml::a: its verdict is fail" in err


def test_grad_keeps_the_prefix_when_only_one_of_several_cases_passes(gaudit):
    Path("a.yaml").write_text(SQUARE + f"cases: [{{name: good}}, {{name: bad, {FAILING}}}]")
    assert gaudit("grad", "a.yaml", "-o", "v.npz").status == 1
    assert READERS["npz"]("v.npz") == {f"good/{key}": value for key, value in SQUARE_VALUES.items()}


def test_grad_tells_namesakes_apart_by_their_files(gaudit):
    for name in ("a.yaml", "b.yaml"):
        Path(name).write_text(SQUARE + "name: same")
    gaudit("grad", "a.yaml", "b.yaml", "-o", "v.json")
    assert {"a.yaml::same/grad.x", "b.yaml::same/grad.x"} <= READERS["json"]("v.json").keys()


def test_flow_shows_the_nodes_and_reports_what_it_cannot_trace(gaudit):
    Path("a.yaml").write_text("inputs: {x: [1, 2]}\ncases: [{graph: exp(floor(x))}, {graph: expp(x)}]")
    status, out, err = gaudit("flow", "a.yaml", "-o", "f.json")
    assert (status, "floor" in out, "did you mean 'exp'" in err) == (2, True, True)
    assert "floor" in json.dumps(json.loads(Path("f.json").read_text()))
    assert gaudit("flow", "right.yaml").status == 0


def test_ops_has_colour_like_the_reports(gaudit, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert "\x1b[" in gaudit("ops", "conv2d").out
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b[" not in gaudit("ops", "conv2d").out


def test_ops_lists_describes_and_suggests(gaudit):
    assert "cumprod" in gaudit("ops").out
    assert "dilation" in gaudit("ops", "conv2d").out
    status, _, err = gaudit("ops", "sofmax")
    assert (status, "softmax" in err.lower()) == (2, True)


@pytest.mark.parametrize(("words", "key"), [([], "graph"), (["spec"], "graph"), (["report"], "summary")])
def test_schema(gaudit, words, key):
    assert key in json.loads(gaudit("schema", *words).out)["properties"]
