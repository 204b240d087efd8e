"""Healthy exports pass with nothing to remark on, and `gaudit grad` gives PyTorch's gradients."""

import numpy as np
import onnx
import pytest
import torch

from tests.checks.models import zoo
from tests.checks.models.support import assert_quiet_pass, blamed, checked

OPSETS = {
    zoo.ResNet: (7, 13, 20),
    zoo.Gpt: (11, 17),
    zoo.GptWithInfinity: (13, 20),
    zoo.Llama: (14, 18),
    zoo.Bert: (12, 17),
    zoo.Encoder: (14,),
    zoo.Tagger: (9, 17),
    zoo.PackedLstm: (14,),
    zoo.UNet: (11, 18),
    zoo.Detector: (11,),
    zoo.DetectorWithNms: (16,),
    zoo.Losses: (12, 17),
}


def fresh(kind):
    torch.manual_seed(0)
    return kind()


@pytest.mark.parametrize(("kind", "opset"), [(kind, opset) for kind, opsets in OPSETS.items() for opset in opsets])
def test_the_older_exporter(tmp_path, kind, opset):
    assert_quiet_pass(checked(zoo.export(fresh(kind), tmp_path / "model.onnx", opset=opset)))


@pytest.mark.parametrize(("kind", "opset"), [(zoo.GptWithInfinity, 18), (zoo.Bert, 23), (zoo.UNet, 20)])
@pytest.mark.slow
def test_the_dynamo_exporter_whose_constants_are_initializers(tmp_path, kind, opset):
    path = zoo.export(fresh(kind), tmp_path / "model.onnx", dynamo=True, opset=opset)
    result = checked(path)
    assert_quiet_pass(result)
    floats = {each.name for each in onnx.load(path).graph.initializer if each.data_type == onnx.TensorProto.FLOAT}
    left_out = floats - {check.input for check in result.checks}
    assert all(name in result.findings[0].message for name in left_out)


@pytest.mark.parametrize("kind", [zoo.ResNet, zoo.Gpt, zoo.Llama, zoo.Bert, zoo.Tagger, zoo.Losses])
def test_float16_exports(tmp_path, kind):
    assert_quiet_pass(checked(zoo.export(fresh(kind), tmp_path / "model.onnx", dtype=torch.float16)))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_mask_value_that_overflows_matters_only_where_it_is_multiplied(tmp_path, dtype):
    assert_quiet_pass(checked(zoo.export(fresh(zoo.Gpt), tmp_path / "gpt.onnx"), dtype=dtype))
    result = checked(zoo.export(fresh(zoo.Bert), tmp_path / "bert.onnx"), dtype=dtype)
    assert (result.verdict, set(blamed(result, "non-finite").values())) == ("fail", {"/Mul (Mul)"})


@pytest.mark.parametrize("kind", [zoo.ResNet, zoo.Losses])
def test_edges(tmp_path, kind):
    result = checked(zoo.export(fresh(kind), tmp_path / "model.onnx"), edges=True)
    assert (result.verdict, result.checks[-1].kind) == ("pass", "edges")


@pytest.mark.parametrize("dtype", [None, "float16"])
def test_new_weights_that_the_exporter_merges(tmp_path, dtype):
    module = zoo.Model()
    module.norm, module.example = torch.nn.BatchNorm1d(8), lambda: {"x": torch.randn(4, 8)}
    module.forward = lambda x: module.norm(x).tanh()
    path = zoo.export(module, tmp_path / "model.onnx", do_constant_folding=False)
    assert len(onnx.load(path).graph.initializer) == 2
    assert_quiet_pass(checked(path, dtype=dtype))


def test_external_data(tmp_path):
    path = zoo.export(fresh(zoo.Gpt), tmp_path / "model.onnx")
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights", size_threshold=0)
    assert_quiet_pass(checked(path))
    (tmp_path / "weights").unlink()
    assert checked(path).verdict == "error"


@pytest.mark.parametrize("kind", [zoo.ResNet, zoo.Gpt, zoo.Tagger, zoo.Losses])
def test_grad_agrees_with_pytorch(gaudit, tmp_path, kind):
    module = fresh(kind)
    with torch.no_grad():
        for parameter in module.parameters():  # The exporter merges weights that are equal.
            parameter += 0.2 * torch.randn_like(parameter)
    zoo.export(module, tmp_path / "model.onnx", do_constant_folding=False)
    shape = module(**module.example()).shape
    upstream = "upstream: {fill: ramp}" if shape else ""  # Under ones, a softmax has no gradient.
    (tmp_path / "model.yaml").write_text(f"onnx: model.onnx\n{upstream}")
    assert gaudit("grad", "model.yaml", "-o", "values.npz").status == 0

    values = {name: torch.tensor(array) for name, array in np.load("values.npz").items()}
    inputs = {name: values[f"input.{name}"] for name in module.example()}
    leaves = {name: each.double().requires_grad_() for name, each in inputs.items() if each.is_floating_point()}
    module.double()(**inputs | leaves).backward(values["upstream"].double())
    if kind is zoo.Tagger:  # The exported Gather knows nothing of `padding_idx`.
        values["grad.tokens.weight"][0] = 0
    for name, leaf in (leaves | dict(module.named_parameters())).items():
        np.testing.assert_allclose(values[f"grad.{name}"], leaf.grad, rtol=1e-5, atol=1e-6, err_msg=name)
