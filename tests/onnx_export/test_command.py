"""`gaudit grad -o FILE.onnx`."""

import numpy as np
import onnx
import pytest
import torch

from gaudit.onnx_export import files
from gaudit.onnx_export.lowerings import LOWERINGS
from tests.onnx_export.support import assert_close, run
from tests.onnx_import.support import save_text

LAYER = """(float[batch, 3] x) => (float[batch, 2] y) <float[3, 2] w = {0.3, -0.7, 1.1, 0.2, -0.4, 0.9}> {
    [dense] product = MatMul(x, w)
    [bend] y = Relu(product)
}"""
W = np.float32([[0.3, -0.7], [1.1, 0.2], [-0.4, 0.9]])
X, UPSTREAM = (np.random.default_rng(3).normal(size=(5, width)).astype(np.float32) for width in (3, 2))


def names(values):
    return [each.name for each in values]


def leftovers(folder):
    return sorted(each.name for each in folder.iterdir() if each.suffix != ".yaml")


def test_a_model_with_its_names_and_weights(gaudit, tmp_path):
    save_text(tmp_path, LAYER)
    done = gaudit("grad", "model.onnx", "--dim", "batch=5", "-o", "out/grad.onnx", "-o", "values.npz")
    assert (done.status, done.err.splitlines()[0]) == (0, "wrote the gradient to out/grad.onnx")
    assert leftovers(tmp_path) == ["model.onnx", "out", "values.npz"]
    graph = onnx.load("out/grad.onnx").graph
    assert (names(graph.input), names(graph.output)) == (["x", "upstream", "w"], ["y", "x_grad", "w_grad"])
    assert {"dense/MatMul", "dense/backward/MatMul"} <= set(names(graph.node))
    for weights in ({}, {"w": -W}):
        w = weights.get("w", W)
        results = run("out/grad.onnx", {"x": X, "upstream": UPSTREAM, **weights})
        assert_close(results["w_grad"], X.T @ (UPSTREAM * (X @ w > 0)), 1e-6)


def test_it_holds_only_what_the_wanted_gradients_need(gaudit, tmp_path):
    save_text(tmp_path, LAYER)
    done = gaudit("grad", "model.onnx", "--wrt", "x", "-o", "grad.onnx")
    assert (done.status, done.err) == (0, "wrote the gradient to grad.onnx\n")
    graph = onnx.load("grad.onnx").graph
    assert (names(graph.input), names(graph.output)) == (["x", "upstream"], ["y", "x_grad"])
    assert ("w" in names(graph.initializer), [node.op_type for node in graph.node].count("MatMul")) == (True, 2)


def test_a_spec_with_a_loss_has_no_upstream_and_serves_as_a_subject(gaudit, tmp_path):
    spec = "inputs: {x: [[1, 2, 3], [0, 1, -1]], t: {value: [2, 0], dtype: int64}}\n"
    spec += "graph: x * x\nloss: cross_entropy(output, t)\n"
    (tmp_path / "loss.yaml").write_text(spec)
    assert gaudit("grad", "loss.yaml", "-o", "grad.onnx").status == 0
    x = torch.tensor(X[:2], dtype=torch.float64, requires_grad=True)
    torch.nn.functional.cross_entropy(x * x, torch.tensor([1, 1])).backward()
    assert_close(run("grad.onnx", {"x": x.detach().numpy(), "t": np.array([1, 1])})["x_grad"], x.grad, 1e-14)
    (tmp_path / "loss.yaml").write_text(spec + "subject: {onnx: grad.onnx}")
    assert gaudit("check", "loss.yaml").status == 0


def test_large_weights_go_into_a_file_beside_it(gaudit, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MOST_BYTES_INSIDE", 0)
    monkeypatch.setattr(files, "_SMALL", 20)
    save_text(tmp_path, LAYER)
    for _ in range(2):
        assert gaudit("grad", "model.onnx", "--dim", "batch=5", "-o", "grad.onnx").status == 0
    assert (tmp_path / "grad.onnx.data").read_bytes() == W.tobytes()
    assert_close(run("grad.onnx", {"x": X, "upstream": UPSTREAM})["y"], np.maximum(X @ W, 0), 1e-6)


@pytest.mark.parametrize(
    ("primitive", "wrong"), [("tanh_slope", lambda x: 1.01 * (1 - x.op("Tanh") * x.op("Tanh"))), ("tanh", lambda x: x)]
)
def test_a_wrong_gradient_or_output_is_not_kept(gaudit, tmp_path, monkeypatch, primitive, wrong):
    (tmp_path / "tanh.yaml").write_text("inputs: {x: [0.3, -1]}\ngraph: tanh(x)")
    assert gaudit("grad", "tanh.yaml", "-o", "grad.onnx").status == 0
    before = (tmp_path / "grad.onnx").read_bytes()
    monkeypatch.setitem(LOWERINGS, primitive, wrong)
    done = gaudit("grad", "tanh.yaml", "-o", "grad.onnx")
    assert (done.status, "in the written model" in done.err) == (1, True)
    assert (leftovers(tmp_path), (tmp_path / "grad.onnx").read_bytes()) == (["grad.onnx"], before)


@pytest.mark.parametrize(("wrong", "status"), [(None, 0), ("sin", 1), ("sinh", 1)])
def test_the_gradient_of_each_input_is_audited(gaudit, tmp_path, monkeypatch, wrong, status):
    if wrong:
        monkeypatch.setitem(LOWERINGS, wrong, lambda x: x)  # Only the gradient needs it.
    (tmp_path / "two.yaml").write_text("inputs: {small: [0.7], large: [0.5, 1]}\ngraph: cos(small) + cosh(large)")
    assert gaudit("grad", "two.yaml", "-o", "grad.onnx").status == status


def test_a_value_that_was_frozen_is_caught_at_fresh_inputs(gaudit, tmp_path, monkeypatch):
    (tmp_path / "exp.yaml").write_text("inputs: {x: [0.5, 1]}\ngraph: exp(x)")
    monkeypatch.setitem(LOWERINGS, "exp", lambda x: x.draft.constant(np.exp([0.5, 1])))
    assert gaudit("grad", "exp.yaml", "-o", "grad.onnx").status == 1


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("[pick] at = NonZero(x) f = Cast<to = 1>(at) y = Mul(x, f)", "pick (NonZero) cannot be written"),
        ("[noise] n = RandomNormalLike(x) y = Mul(x, n)", "noise (RandomNormalLike) cannot be written"),
    ],
)
def test_what_a_value_steered_is_refused_by_name(gaudit, tmp_path, nodes, words):
    save_text(tmp_path, f"(float[3] x) => (float y) {{ {nodes} }}")
    done = gaudit("grad", "model.onnx", "-o", "grad.onnx")
    assert (done.status, words in done.err, leftovers(tmp_path)) == (2, True, ["model.onnx"])


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("inputs: {x: [1, -2]}\ngraph: x[x > 0]", "depends on the values of x"),
        ("inputs: {a: [[2, 1], [1, 3]]}\ngraph: cholesky(a)", "cholesky at line 2 cannot be written"),
        ("inputs: {upstream: [1, 2]}\ngraph: 2 * upstream", "needs the name 'upstream'"),
        ("inputs: {x: [1]}\ncases: [{name: a, graph: x * x}, {name: b, graph: exp(x)}]", "there are several"),
    ],
)
def test_specs_that_cannot_be_written(gaudit, tmp_path, spec, words):
    (tmp_path / "case.yaml").write_text(spec)
    done = gaudit("grad", "case.yaml", "-o", "grad.onnx")
    assert (done.status, words in " ".join(done.err.split()), leftovers(tmp_path)) == (2, True, [])


def test_another_model_is_never_replaced(gaudit, tmp_path):
    before = save_text(tmp_path, LAYER).read_bytes()
    for source in ("right.yaml", "model.onnx"):
        assert gaudit("grad", source, "-o", "model.onnx").status == 2
    assert (tmp_path / "model.onnx").read_bytes() == before


def test_a_file_keeps_its_permissions(gaudit, tmp_path):
    gaudit("grad", "right.yaml", "-o", "grad.onnx")
    (tmp_path / "grad.onnx").chmod(0o600)
    assert gaudit("grad", "right.yaml", "-o", "grad.onnx").status == 0
    assert (tmp_path / "grad.onnx").stat().st_mode & 0o777 == 0o600


def test_warnings_and_unverified_values_are_told(gaudit, tmp_path):
    (tmp_path / "jump.yaml").write_text("inputs: {x: [1, 2.5]}\ngraph: |\n  y = x * x\n  floor(x) * x\n")
    done = gaudit("grad", "jump.yaml", "-o", "values.npz", "-q")
    assert (done.status, "warning[unused]" in done.err, "unchecked at 1 of 2" in done.err) == (0, True, True)


def test_writing_nothing_is_no_success(gaudit, tmp_path):
    (tmp_path / "later.yaml").write_text("inputs: {x: [1]}\ngraph: x * x\nskip: later\n")
    assert [gaudit("grad", "later.yaml", "-o", name).status for name in ("values.npz", "grad.onnx")] == [3, 3]


def test_a_large_determinant_is_refused(gaudit, tmp_path):
    (tmp_path / "det.yaml").write_text("inputs: {a: {shape: [50, 50]}}\ngraph: det(a / 4)\ndtype: float32\n")
    done = gaudit("grad", "det.yaml", "-o", "grad.onnx")
    assert (done.status, "minors" in done.err) == (2, True)
