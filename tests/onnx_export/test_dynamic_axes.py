"""Gradient models at other sizes than those of their audit, in onnxruntime, against PyTorch."""

import numpy as np
import pytest
import torch

from gaudit.checks.gradient_model import write_gradient_model
from tests.checks.support import case_of
from tests.onnx_export.support import assert_close, declared_axes, run
from tests.onnx_import.support import save_text

X = "(float[batch, length, 2] x) => (y) "
LENGTH = "shape = Shape(x)  length = Gather(shape, one)"
DYNAMIC = {
    "a mean": (
        X + "<int64[2] axes = {0, 1}> { t = Tanh(x)  y = ReduceMean(t, axes) }",
        lambda x: x.tanh().mean((0, 1), True),
    ),
    "positions": (
        X
        + f"""<int64 zero = {{0}}, int64 one = {{1}}, int64[1] last = {{1}}> {{ {LENGTH}  at = Range(zero, length, one)
        real = Cast<to = 1>(at)  wave = Sin(real)  column = Unsqueeze(wave, last)  y = Mul(x, column) }}""",
        lambda x: x * torch.arange(x.shape[1]).sin()[:, None],
    ),
    "a band": (
        X + "<int64 k = {40}> { t = Transpose<perm = [0, 2, 1]>(x)  s = MatMul(x, t)  y = Trilu<upper = 0>(s, k) }",
        lambda x: (x @ x.mT).tril(40),
    ),
    "a convolution": (
        X
        + """<float[1, 2, 3] w = {1, 2, 3, 4, 5, 6}>
        { t = Transpose<perm = [0, 2, 1]>(x)  y = Conv<pads = [1, 1]>(t, w) }""",
        lambda x: torch.conv1d(x.mT, torch.arange(1.0, 7).reshape(1, 2, 3), padding=1),
    ),
}
FIXED = {
    "If": X
    + f"""<int64 one = {{1}}, int64 far = {{300}}> {{ {LENGTH}  c = Greater(length, far)
        y = If(c) <then_branch = a () => (p) {{ p = Tanh(x) }}, else_branch = b () => (q) {{ q = Sin(x) }}> }}""",
    "Slice": X + "<int64[1] a = {0}, int64[1] b = {100}, int64[1] axis = {1}> { y = Slice(x, a, b, axis) }",
    "AveragePool": X + "{ t = Transpose<perm = [0, 2, 1]>(x)  y = AveragePool<kernel_shape = [2], strides = [64]>(t) }",
}


def write(folder, graph, **keys):
    result = write_gradient_model(case_of(onnx=str(save_text(folder, graph)), **keys), folder / "grad.onnx")
    assert result.verdict == "pass", result.findings
    return folder / "grad.onnx", [each.message for each in result.findings if each.code == "fixed-axis"]


@pytest.mark.parametrize("name", DYNAMIC)
def test_the_axes_stay_dynamic(tmp_path, name):
    graph, function = DYNAMIC[name]
    path, warnings = write(tmp_path, graph)
    assert (warnings, declared_axes(path)["x"]) == ([], ["batch", "length", 2])
    for sizes in ((1, 1), (5, 70)):
        y = function(x := torch.randn(*sizes, 2, requires_grad=True))
        y.backward(upstream := torch.randn_like(y))
        results = run(path, {"x": x.detach().numpy(), "upstream": upstream.numpy()})
        assert_close(results["y"], y.detach(), 1e-5)
        assert_close(results["x_grad"], x.grad, 1e-5)


@pytest.mark.parametrize("operator", FIXED)
def test_an_axis_is_fixed_where_a_far_size_would_differ(tmp_path, operator):
    path, (warning,) = write(tmp_path, FIXED[operator])
    assert warning.startswith(f"the axis length is fixed at 8 in the written model: y ({operator})")
    assert declared_axes(path)["x"] == ["batch", 8, 2]


def test_an_axis_is_fixed_where_the_recorded_sizes_take_different_steps(tmp_path):
    graph = """<int64[1] a = {0}, int64[1] b = {10}, int64[1] axis = {1}, float[3, 2] w = {2, 3, 4, 5, 6, 7},
        int64 at = {0}> { s = Slice(x, a, b, axis)  r = Gather(w, at)  h = Mul(s, r)
        t = ReduceSum<keepdims = 0>(h, axis)  y = Sin(t) }"""
    _, (warning,) = write(tmp_path, X + graph)
    assert warning.startswith("the axis length is fixed at 8 in the written model: s (Slice)")


def test_axes_that_follow_others(tmp_path):
    graph = """(float[n, past] a, float[n, new] b, float[?, "past + new"] gain) => (y)
        { joined = Concat<axis = 1>(a, b)  y = Mul(joined, gain) }"""
    path, warnings = write(tmp_path, graph, inputs={"label": {"shape": [2]}}, loss="cross_entropy(y, label)")
    a, b, gain = (torch.randn(6, width, requires_grad=True) for width in (1, 3, 4))
    label = torch.tensor([0, 1, 2, 3, 0, 1])
    torch.nn.functional.cross_entropy(torch.cat([a, b], 1) * gain, label).backward()
    feeds = {name: each.detach().numpy() for name, each in {"a": a, "b": b, "gain": gain, "label": label}.items()}
    assert not warnings
    assert_close(run(path, feeds)["b_grad"], b.grad, 1e-5)


def test_integers_wrap_as_in_the_model(tmp_path):
    graph = """(int32[n] id) => (y) <int32 k = {100003}, int32 m = {7}, float[7] w = {1, 2, 3, 4, 5, 6, 7}>
        { hashed = Mul(id, k)  bucket = Mod(hashed, m)  y = Gather(w, bucket) }"""
    ids = np.int32([5, 30000, 50000])
    results = run(write(tmp_path, graph)[0], {"id": ids, "upstream": np.ones(3, "f")})
    assert results["y"].tolist() == (ids * np.int32(100003) % 7 + 1).tolist()


@pytest.mark.parametrize("label", [3, -1])
def test_a_label_out_of_range_stops_the_run(tmp_path, label):
    path, _ = write(tmp_path, "(float[1, 3] x, int64[1] label) => (y) { y = SoftmaxCrossEntropyLoss(x, label) }")
    with pytest.raises(Exception, match="index_out_of_range"):
        run(path, {"x": np.float32([[1, 2, 3]]), "label": np.int64([label]), "upstream": np.ones((), "f")})
