"""`--same-as`: a model against its optimised copy, its float16 copy, and a copy with one change."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import numpy_helper

from tests.checks.models import zoo
from tests.checks.models.support import checked
from tests.onnx_export.test_exports import untied
from tests.onnx_import.support import parse_text, save_text

LAYERS = """(float[3, 4] x) => (float[3, 2] y)
    <float[4, 2] w = {0.3, -0.7, 1.1, 0.2, -0.4, 0.9, 0.6, -1.3}, float[2] b = {0.1, -0.2}> {
    product = MatMul(x, w)
    shifted = Add(product, b)
    bent = Tanh(shifted)
    y = Mul(bent, shifted)
}"""


def pair(folder, *changes):
    second = LAYERS
    for old, new in changes:
        second = second.replace(old, new)
    for name, text in {"first": LAYERS, "second": second}.items():
        onnx.save(parse_text(text), folder / f"{name}.onnx")
    return folder / "first.onnx", folder / "second.onnx"


def compared(first, second, **keys):
    return checked(first, same_as={"onnx": str(second)}, **keys)


def faults(result):
    return {(each.code, each.node) for each in result.findings if each.severity == "error"}


def gradients_compared(result):
    return [check.input for check in result.checks if check.kind == "same_as" and check.input]


def optimised(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path.with_name("optimised.onnx"))
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    onnxruntime.InferenceSession(path, options)
    return path.with_name("optimised.onnx")


@pytest.mark.parametrize(
    ("changes", "node"),
    [
        ([("Tanh", "Softsign")], "bent (Softsign)"),
        ([("0.1, -0.2", "0.1, -0.201")], "shifted (Add)"),
        ([("Tanh", "Softsign"), ("bent", "other"), ("product", "renamed")], "other (Softsign)"),
    ],
)
def test_a_changed_node_or_weight_is_named(tmp_path, changes, node):
    result = compared(*pair(tmp_path, *changes))
    assert (result.verdict, faults(result)) == ("fail", {("forward-mismatch", node)})


def test_a_node_that_changes_only_the_gradient_is_named(tmp_path):
    fine = (
        "step = Constant<value_float = 1e-9>() steps = Div(shifted, step) whole = Round(steps) same = Mul(whole, step)"
    )
    result = compared(*pair(tmp_path, ("bent = Tanh(shifted)", f"{fine} bent = Tanh(same)")))
    assert result.verdict == "fail"
    assert {node for _, node in faults(result)} == {"steps (Div)"}
    assert "forward-mismatch" not in {code for code, _ in faults(result)}


def test_weights_that_do_not_pair_up_are_listed_and_the_others_compared(tmp_path):
    result = compared(*pair(tmp_path, ("] b =", "] bias ="), (", b)", ", bias)")), order=2)
    assert (result.verdict, gradients_compared(result)) == ("pass", ["x", "w"])
    notes = " ".join(each.message for each in result.findings)
    assert "for b of the first model" in notes
    assert "for bias of the second model" in notes


def test_second_order_and_a_loss(tmp_path):
    first, second = pair(tmp_path, ("Mul(bent, shifted)", "Mul(shifted, bent)"))
    result = compared(first, second, order=2, loss="mse_loss(y, t)", inputs={"t": {"shape": [3, 2]}})
    assert (result.verdict, result.findings) == ("pass", ())
    assert "same_as:order-2" in {check.kind for check in result.checks}


def test_the_option_and_the_spec_that_repeats_a_failure(gaudit, tmp_path):
    pair(tmp_path, ("Tanh", "Softsign"))
    done = gaudit("check", "first.onnx", "--same-as", "second.onnx", "--repro", "repro", "--format", "json")
    (case,) = json.loads(done.out)["cases"]
    assert (done.status, case["findings"][0]["node"]) == (1, "bent (Softsign)")
    assert gaudit("check", case["repro"]).status == 1
    assert gaudit("check", "first.onnx", "--same-as", "first.onnx").status == 0


@pytest.mark.parametrize(
    ("change", "words"),
    [(("x", "image"), "takes 'image', which is not an input"), (("[3, ", "[5, "), "with shape [5, 4], but")],
)
def test_a_second_model_that_does_not_fit_is_an_error(tmp_path, change, words):
    result = compared(*pair(tmp_path, change))
    assert result.verdict == "error"
    assert words in result.findings[0].message


KINDS = [zoo.ResNet, zoo.Gpt, zoo.Llama, zoo.Bert, zoo.UNet, zoo.Tagger, zoo.Losses]


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_model_passes_against_its_optimised_copy(tmp_path, kind):
    path = zoo.export(untied(kind), tmp_path / "model.onnx")
    result = compared(path, optimised(path))
    assert (result.verdict, faults(result), result.reason) == ("pass", set(), None)
    assert gradients_compared(result)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_model_passes_against_its_float16_copy(tmp_path, kind):
    path = zoo.export(untied(kind), tmp_path / "model.onnx")
    result = compared(path, zoo.export(untied(kind), tmp_path / "half.onnx", dtype=torch.float16))
    assert (result.verdict, faults(result), result.reason) == ("pass", set(), None)
    assert gradients_compared(result)


@pytest.mark.slow
def test_a_changed_weight_is_found_in_a_float16_copy(tmp_path):
    path = zoo.export(untied(zoo.Tagger), tmp_path / "model.onnx")
    half = onnx.load(zoo.export(untied(zoo.Tagger), tmp_path / "half.onnx", dtype=torch.float16))
    weight = [each for each in half.graph.initializer if len(each.dims) == 2][-1]
    weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight) * np.float16(1.2), weight.name))
    onnx.save(half, tmp_path / "half.onnx")
    reader = next(node for node in half.graph.node if weight.name in node.input)
    assert faults(compared(path, tmp_path / "half.onnx")) == {("forward-mismatch", f"{reader.name} ({reader.op_type})")}


@pytest.mark.slow
def test_a_changed_node_is_found_behind_an_additive_mask(tmp_path):
    path = zoo.export(untied(zoo.Bert), tmp_path / "model.onnx")
    model = onnx.load(path)
    node = next(node for node in model.graph.node if node.op_type == "Erf")
    node.op_type = "Tanh"
    onnx.save(model, tmp_path / "changed.onnx")
    assert faults(compared(path, tmp_path / "changed.onnx")) == {("forward-mismatch", f"{node.name} (Tanh)")}


def test_a_quantized_copy_is_told_how_far_apart_it_is(tmp_path):
    x = np.float32([0.33, -1.27, 2.04, 0.58])
    first = save_text(tmp_path, "(float[4] x) => (y) { y = Identity(x) }").rename(tmp_path / "first.onnx")
    copy = """(float[4] x) => (y) <float s = {0.1}, int8 z = {0}>
        { q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }"""
    finding = checked(first, inputs={"x": x.tolist()}, same_as={"onnx": str(save_text(tmp_path, copy))}).findings[0]
    assert f"the outputs are {100 * np.linalg.norm(x.round(1) - x) / np.linalg.norm(x):.3g}% apart" in finding.message
    assert ("quantized" in finding.hint, "float8" in finding.hint) == (True, False)
