"""Every floating-point initializer is differentiated, but a constant of the export cannot fail the model."""

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper

from gaudit.checks.reference_values import reference_values
from tests.checks.support import case_of, codes

X = np.random.default_rng(0).normal(size=(4, 4))
CAUSAL = np.tri(4)


def masked(path, *nodes, name="causal", values=CAUSAL):
    x, y = (helper.make_tensor_value_info(name, TensorProto.DOUBLE, [4, 4]) for name in "xy")
    onnx.save(
        helper.make_model(helper.make_graph(nodes, "masked", [x], [y], [numpy_helper.from_array(values, name)])),
        path,
    )
    return {"onnx": str(path), "inputs": {"x": X.tolist()}}


def test_a_mask_that_multiplies_gets_pytorchs_gradient(tmp_path):
    nodes = helper.make_node("Mul", ["x", "causal"], ["kept"]), helper.make_node("Tanh", ["kept"], ["y"])
    result, values = reference_values(case_of(**masked(tmp_path / "model.onnx", *nodes)))
    mask = torch.tensor(CAUSAL, requires_grad=True)
    (torch.tensor(X) * mask).tanh().sum().backward()
    assert (result.verdict, result.findings) == ("pass", ())
    assert [check.input for check in result.checks if check.kind == "numeric"] == ["x", "causal"]
    np.testing.assert_allclose(values["grad.causal"], mask.grad)


@pytest.mark.parametrize(("wrt", "verdict"), [(None, "pass"), (["*"], "fail")])
def test_a_mask_with_no_finite_gradient_fails_only_when_it_is_asked_about(tmp_path, wrt, verdict):
    nodes = helper.make_node("Sqrt", ["causal"], ["root"]), helper.make_node("Mul", ["x", "root"], ["y"])
    result, values = reference_values(case_of(**masked(tmp_path / "model.onnx", *nodes), wrt=wrt))
    assert result.verdict == verdict
    if verdict == "pass":
        assert codes(result, "note") == ["unchecked"]
        assert [key for key in values if key.startswith("grad.")] == ["grad.x"]


@pytest.mark.parametrize("values", [np.array(3.0), np.arange(1.0, 5.0)])
@pytest.mark.parametrize(("name", "warnings"), [("/pool/Constant_output_0", []), ("pool.p", ["non-finite"])])
def test_an_exponent_over_a_negative_base_warns_if_it_may_be_trained(tmp_path, name, warnings, values):
    nodes = helper.make_node("CastLike", [name, "x"], ["p"]), helper.make_node("Pow", ["x", "p"], ["y"])
    keys = masked(tmp_path / "model.onnx", *nodes, name=name, values=values)
    result, written = reference_values(case_of(**keys))
    assert (result.verdict, codes(result, "warning")) == ("pass", warnings)
    assert [key for key in written if key.startswith("grad.")] == ["grad.x"]


def test_a_single_weight_with_an_infinite_gradient_fails(tmp_path):
    nodes = helper.make_node("Sqrt", ["variance"], ["root"]), helper.make_node("Add", ["x", "root"], ["y"])
    result, _ = reference_values(
        case_of(**masked(tmp_path / "model.onnx", *nodes, name="variance", values=np.array(0.0)))
    )
    assert codes(result) == ["non-finite"]
