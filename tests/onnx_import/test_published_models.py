"""Published models, against onnxruntime."""

import numpy as np
import onnx
import pytest

from gaudit.onnx_import import load_model
from tests.onnx_import.support import LIGHT, Run, minilm, onnxruntime_outputs

pytestmark = pytest.mark.slow


def ours_and_theirs(path):
    ids = np.random.default_rng(0).integers(30522, size=(2, 8))
    inputs = {"input_ids": ids, "attention_mask": (np.arange(8) < [[8], [5]]).astype(int), "token_type_ids": ids % 2}
    return Run(load_model(path), inputs), onnxruntime_outputs(path, inputs)["last_hidden_state"]


def test_minilm():
    run, expected = ours_and_theirs(minilm("model"))
    np.testing.assert_allclose(run.values["last_hidden_state"], expected, atol=1e-4)


def test_quantized_minilm():
    run, expected = ours_and_theirs(minilm("model_quantized"))
    # One value that rounds to the next level changes all that follows a little, so only the direction is stable.
    ours = run.values["last_hidden_state"]
    assert np.vdot(ours, expected) / np.linalg.norm(ours) / np.linalg.norm(expected) > 0.99


@pytest.mark.parametrize("name", ["resnet50", "shufflenet", "inception_v1"])
def test_light_models(tmp_path, name):
    # Their weights are all equal, which makes the final softmax uniform whatever comes before it.
    proto = onnx.load(LIGHT / f"light_{name}.onnx")
    logits = proto.graph.node[-1].input[0]
    proto.graph.output.append(onnx.ValueInfoProto(name=logits))
    onnx.save(proto, path := tmp_path / "model.onnx")
    model = load_model(path)
    inputs = {each.name: np.random.default_rng(0).normal(size=each.dims).astype(each.dtype) for each in model.inputs}
    np.testing.assert_allclose(Run(model, inputs).values[logits], onnxruntime_outputs(path, inputs)[logits], rtol=1e-3)
