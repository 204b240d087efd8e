"""What a model's audit holds, and what a refusal says."""

import re
import tracemalloc
from functools import reduce

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper

from gaudit.checks.audit import audit
from gaudit.checks.differences import slopes
from gaudit.checks.reference_values import reference_values
from tests.checks.support import case_of
from tests.onnx_import.support import save_model, save_text

MIB = 1 << 20


def limited(path, size, **keys):
    return audit(case_of(onnx=str(path), **keys)._replace(max_memory=size))


def with_peak(path, size, **keys):
    tracemalloc.start()
    try:
        return limited(path, size, **keys), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def named_in(refusal):
    return float(re.search(r"needs about ([\d.]+) MiB", refusal.message)[1]) * MIB


def chain(folder, shape):
    nodes = "  ".join(f"h{at + 1} = Sin(h{at})" for at in range(60))
    return save_text(folder, f"(float[{shape}] h0) => (h60) {{ {nodes} }}")


def layers(folder, count=6):
    weights = {
        f"w{at}": np.random.default_rng(at).normal(0, 0.05, (400, 400)).astype(np.float32) for at in range(count)
    }
    nodes = [helper.make_node("MatMul", [f"h{at}", f"w{at}"], [f"h{at + 1}"]) for at in range(count)]
    return save_model(
        folder / "layers.onnx", nodes, {"h0": np.zeros((1, 400), np.float32)}, [f"h{count}"], initializers=weights
    )


@pytest.mark.parametrize("make", [lambda folder: chain(folder, 30_000), layers])
def test_a_refusal_names_the_whole_need_within_a_factor_of_2(tmp_path, make):
    path = make(tmp_path)
    (refusal,) = limited(path, 2 * MIB).findings
    assert (refusal.code, "--wrt" in refusal.hint, "--dim" in refusal.hint) == ("limit-exceeded", True, True)
    named = named_in(refusal)
    result, peak = with_peak(path, int(1.1 * named))
    assert result.verdict == "pass"
    assert peak / 2 < named < 2 * peak


def test_a_weight_takes_less_than_24_bytes(tmp_path):
    result, peak = with_peak(layers(tmp_path, 16), 64 * MIB)
    assert (result.verdict, result.weights.audited) == ("pass", 16 * 400 * 400)
    assert peak < 24 * result.weights.audited


def test_harm_is_traced_without_keeping_the_values(tmp_path):
    nodes = "  ".join(f"h{at + 1} = Sin(h{at})" for at in range(30))
    path = save_text(tmp_path, f"(float[30000] x) => (h30) {{ s = Mul(x, x)  h0 = Div(s, s)  {nodes} }}")
    keys = {"dtype": "float16", "inputs": {"x": {"shape": [30000], "fill": "normal * 200"}}}
    (refusal,) = limited(path, 2 * MIB, **keys).findings
    result, peak = with_peak(path, int(1.1 * named_in(refusal)), **keys)
    assert (result.verdict, result.findings[0].node) == ("fail", "s (Mul)")
    assert peak < 2 * named_in(refusal)


def test_gradients_that_are_made_on_demand_are_pytorchs(tmp_path):
    path = layers(tmp_path, 3)
    _, values = reference_values(case_of(onnx=str(path)))
    weights = [
        torch.tensor(numpy_helper.to_array(each), dtype=torch.float64, requires_grad=True)
        for each in onnx.load(path).graph.initializer
    ]
    reduce(torch.matmul, weights, torch.tensor(values["input.h0"]).double()).sum().backward()
    for at, weight in enumerate(weights):
        np.testing.assert_allclose(values[f"grad.w{at}"], weight.grad, atol=1e-12)


def test_sizes_that_gaudit_chose_shrink_before_it_refuses(tmp_path):
    path = chain(tmp_path, "batch, length, 1000")
    result = limited(path, 4 * MIB)
    assert (result.verdict, result.chosen["batch"], result.chosen["length"]) == ("pass", "1", "4")
    assert limited(path, 4 * MIB, dims={"length": 8}).verdict == "error"


def test_moving_one_input_at_a_time_gives_the_same_checks(tmp_path, monkeypatch):
    case = case_of(onnx=str(layers(tmp_path)))
    whole = audit(case)
    monkeypatch.setattr(slopes, "_MOST_COPIED", 0)
    assert (whole.verdict, audit(case).checks) == ("pass", whole.checks)
