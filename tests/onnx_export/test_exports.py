"""Gradient models of PyTorch's exports, run in onnxruntime at new inputs, against PyTorch's own gradients."""

import copy

import numpy as np
import onnx
import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional as F

from gaudit.checks.gradient_model import write_gradient_model
from gaudit.onnx_export.writer import Unwritable
from tests.checks.models import zoo
from tests.checks.support import case_of
from tests.onnx_export.support import assert_close, declared_axes, run, upstreams_for, written
from tests.onnx_import import test_exports as exports
from tests.onnx_import.support import minilm

pytestmark = pytest.mark.slow
STEERED = {exports.Scripted: "If", exports.Detector: "NonZero", zoo.DetectorWithNms: "NonMaxSuppression"}
FIXED = {zoo.UNet: {"height", "width"}}


def untied(kind):
    torch.manual_seed(0)
    module = kind().eval()
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    return module


def assert_gives_pytorchs(module, inputs, source, share=1e-4):
    """`inputs` are others than those that gaudit generates for its audit."""
    path = source.with_name("grad.onnx")
    dims = {
        dim.dim_param: size
        for each in onnx.load(source).graph.input
        for dim, size in zip(each.type.tensor_type.shape.dim, inputs[each.name].shape, strict=True)
        if dim.dim_param
    }
    case = case_of(onnx=str(source), dims=dims or None)
    if type(module) in STEERED:
        with pytest.raises(Unwritable, match=rf"\({STEERED[type(module)]}\) cannot be written"):
            written(case, path)
        return
    if isinstance(module, zoo.Model):
        result = write_gradient_model(case, path)
        assert result.verdict == "pass", (result.reason, result.findings[:2])
    else:  # These have hundreds of small nodes, whose two audits would take long.
        written(case, path)
    assert_runs_as_pytorch(module, inputs, path, share)
    if dynamic := dims.keys() - FIXED.get(type(module), set()):
        axes = declared_axes(path)
        assert {dim for name in inputs for dim in axes[name] if isinstance(dim, str)} == dynamic
        for size in (1, 9):
            others = {name: resized(each, axes[name], size) for name, each in inputs.items()}
            assert_runs_as_pytorch(module, others, path, share)


def resized(tensor, dims, size):
    for axis, dim in enumerate(dims):
        if isinstance(dim, str):
            tensor = tensor.index_select(axis, torch.arange(size + axis) % tensor.shape[axis])
    return tensor


def assert_runs_as_pytorch(module, inputs, path, share):
    twin = copy.deepcopy(module).double()
    leaves = {name: each.double().requires_grad_() for name, each in inputs.items() if each.is_floating_point()}
    outputs = twin(*(inputs | leaves).values())
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    floats = [each for each in outputs if each.is_floating_point()]
    upstreams = upstreams_for(path, [each.shape for each in floats])
    results = run(path, {name: each.numpy() for name, each in inputs.items()} | upstreams)
    torch.autograd.backward(floats, [torch.tensor(each).double() for each in upstreams.values()])
    for actual, expected in zip(results.values(), outputs, strict=False):
        assert_close(actual, expected.detach(), share)
    expected = {name: each.grad for name, each in (leaves | dict(twin.named_parameters())).items()}
    expected = {name: each for name, each in expected.items() if each is not None and "mask" not in name}
    scale = max(float(each.abs().max()) for each in expected.values()) / 100  # For those that cancel to zero.
    for name, gradient in expected.items():
        assert_close(results[f"{name}_grad"], gradient, share, name, scale)


@pytest.mark.parametrize(("kind", "dynamo", "opset"), exports.EXPORTS)
def test_the_models_that_test_the_importer(tmp_path, kind, dynamo, opset):
    module = untied(kind)
    model = exports.exported(module, module.example(), tmp_path / "model.onnx", dynamo, opset)
    assert_gives_pytorchs(
        module, dict(zip([each.name for each in model.inputs], module.example(), strict=True)), model.path
    )


@pytest.mark.parametrize(
    "kind", [each for each in vars(zoo).values() if isinstance(each, type) and zoo.Model in each.__mro__[1:]]
)
def test_the_zoo(tmp_path, kind):
    module = untied(kind)
    assert_gives_pytorchs(
        module, module.example(), zoo.export(module, tmp_path / "model.onnx", do_constant_folding=False)
    )


@pytest.mark.parametrize("kind", [zoo.Llama, zoo.ResNet])
def test_a_float16_model_keeps_its_types(tmp_path, kind):
    module = untied(kind)
    source = zoo.export(module, tmp_path / "model.onnx", dtype=torch.float16, do_constant_folding=False)
    inputs = {name: each.half() if each.is_floating_point() else each for name, each in module.example().items()}
    assert_gives_pytorchs(module, inputs, source, share=4e-3)
    own, graph = onnx.load(source).graph, onnx.load(tmp_path / "grad.onnx").graph
    types = {each.name: each.type.tensor_type.elem_type for each in graph.output}
    assert all(types[each.name] == each.type.tensor_type.elem_type for each in own.output)
    assert {code for name, code in types.items() if name.endswith("_grad")} == {onnx.TensorProto.FLOAT16}


def bert(weights, ids, mask, types):
    """all-MiniLM-L6-v2 in plain PyTorch."""

    def layer(function, name, x, *shape, **settings):
        return function(x, *shape, weights[f"{name}.weight"], weights[f"{name}.bias"], **settings)

    def norm(name, x):
        return layer(F.layer_norm, f"{name}.LayerNorm", x, [384], eps=1e-12)

    tables = {"word": ids, "position": torch.arange(ids.shape[1]), "token_type": types}
    x = norm("embeddings", sum(weights[f"embeddings.{name}_embeddings.weight"][at] for name, at in tables.items()))
    for block in (f"encoder.layer.{number}" for number in range(6)):
        heads = [
            layer(F.linear, f"{block}.attention.self.{name}", x).unflatten(-1, (12, 32)).transpose(1, 2)
            for name in ("query", "key", "value")
        ]
        attended = F.scaled_dot_product_attention(*heads, mask[:, None, None].bool()).transpose(1, 2).flatten(2)
        x = norm(f"{block}.attention.output", x + layer(F.linear, f"{block}.attention.output.dense", attended))
        inner = F.gelu(layer(F.linear, f"{block}.intermediate.dense", x))
        x = norm(f"{block}.output", x + layer(F.linear, f"{block}.output.dense", inner))
    return x


def test_minilm(tmp_path):
    from huggingface_hub import hf_hub_download

    path, torch_file = (
        tmp_path / "grad.onnx",
        hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors"),
    )
    problem = written(case_of(onnx=str(minilm("model"))), path)
    torch.manual_seed(0)
    inputs = {
        "input_ids": torch.randint(1000, 1010, (2, 12)),
        "attention_mask": (torch.arange(12) < torch.tensor([[12], [7]])).long(),
        "token_type_ids": torch.randint(2, (2, 12)),
    }
    upstreams = upstreams_for(path, [(2, 12, 384)])
    results = run(path, {name: each.numpy() for name, each in inputs.items()} | upstreams)

    weights = {
        name: each.double().requires_grad_()
        for name, each in load_file(torch_file).items()
        if each.is_floating_point() and "pooler" not in name
    }
    output = bert(weights, *inputs.values())
    output.backward(torch.tensor(upstreams["upstream"]).double())
    assert_close(results["last_hidden_state"], output.detach(), 1e-4)
    assert len(problem.wrt) == len(weights)
    for name in problem.wrt:  # The exporter has transposed and renamed the matrices, so they are found by their values.
        values = problem.inputs[name].values
        expected = (
            weights[name].grad
            if name in weights
            else next(
                each.grad.T for each in weights.values() if each.ndim == 2 and np.array_equal(each.detach().T, values)
            )
        )
        assert_close(results[f"{name}_grad"], expected, 1e-4, name, scale=1.0)
