"""What a model's audit holds, and what a refusal says."""

import re
import tracemalloc

import numpy as np
import pytest
from onnx import helper

from gaudit.checks.audit import audit
from gaudit.checks.differences import slopes
from tests.checks.support import case_of
from tests.onnx_import.support import save_model, save_text

MIB = 1 << 20


def limited(path, size, **keys):
    return audit(case_of(onnx=str(path), **keys)._replace(max_memory=size))


def chain(folder, shape):
    nodes = "  ".join(f"h{at + 1} = Sin(h{at})" for at in range(60))
    return save_text(folder, f"(float[{shape}] h0) => (h60) {{ {nodes} }}")


def layers(folder):
    weights = {f"w{at}": np.random.default_rng(at).normal(0, 0.05, (400, 400)).astype(np.float32) for at in range(6)}
    nodes = [helper.make_node("MatMul", [f"h{at}", f"w{at}"], [f"h{at + 1}"]) for at in range(6)]
    return save_model(
        folder / "layers.onnx", nodes, {"h0": np.zeros((1, 400), np.float32)}, ["h6"], initializers=weights
    )


@pytest.mark.parametrize("make", [lambda folder: chain(folder, 30_000), layers])
def test_a_refusal_names_the_whole_need_within_a_factor_of_2(tmp_path, make):
    path = make(tmp_path)
    (refusal,) = limited(path, 2 * MIB).findings
    assert (refusal.code, "--wrt" in refusal.hint, "--dim" in refusal.hint) == ("limit-exceeded", True, True)
    named = float(re.search(r"needs about ([\d.]+) MiB", refusal.message)[1]) * MIB
    tracemalloc.start()
    try:
        verdict, (_, peak) = limited(path, int(1.1 * named)).verdict, tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert verdict == "pass"
    assert peak / 2 < named < 2 * peak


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
