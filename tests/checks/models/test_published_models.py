"""`gaudit check` on published models."""

import json
import subprocess
import sys

import onnx
import pytest

from tests.checks.models.support import blamed, checked
from tests.checks.support import ROOT
from tests.onnx_import.support import LIGHT, minilm

pytestmark = pytest.mark.slow

# In a process of its own, so that the peak memory is the audit's.
MEASURE = """
import json, sys
from gaudit.engine.replay import Replay
from tests.checks.models.support import checked

# Every pass after the recording is a replay, forward or backward.
passes, stream = [], Replay.stream
Replay.stream = lambda self, *args: passes.append(bool(self.steps)) or stream(self, *args)
result = checked(sys.argv[1])
# Not getrusage, whose peak starts at that of the test process.
peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
print(json.dumps([result.verdict, [each.code for each in result.findings], sum(passes), peak]))
"""


def measured(path):
    return json.loads(subprocess.check_output([sys.executable, "-c", MEASURE, path], cwd=ROOT))


def test_minilm_passes_in_a_few_passes_and_little_memory():
    verdict, codes, passes, peak = measured(minilm("model"))
    assert (verdict, codes) == ("pass", [])
    assert 3 <= passes <= 12  # At least a second upstream, and the two steps of a difference.
    assert peak <= 24 * 22.6e6 + 150e6  # The rest is Python, NumPy, SciPy and onnx.


def test_quantized_minilm_is_blocked_by_its_quantizers():
    result = checked(minilm("model_quantized"))
    nodes = blamed(result, "blocked")
    assert (result.verdict, "encoder.layer.0.attention.self.query.bias" in nodes) == ("pass", True)
    assert all(node.endswith("(DynamicQuantizeLinear)") for node in nodes.values())


def test_resnet50():
    """Its weights are all equal, and so are its logits, at 1e19: the true gradient through the softmax is zero."""
    assert checked(LIGHT / "light_resnet50.onnx").verdict == "pass"


def test_the_kinks_of_resnet50_do_not_keep_its_logits_from_passing(tmp_path):
    model = onnx.load(LIGHT / "light_resnet50.onnx")
    model.graph.output[0].name = model.graph.node.pop().input[0]
    # A smaller image is much quicker, and still passes through over a million ReLUs.
    image = next(value for value in model.graph.input if value.name == "gpu_0/data_0")
    for side in image.type.tensor_type.shape.dim[2:]:
        side.dim_value = 96
    pool = next(node for node in model.graph.node if node.op_type == "AveragePool")
    pool.CopyFrom(onnx.helper.make_node("GlobalAveragePool", pool.input, pool.output))
    onnx.save(model, tmp_path / "logits.onnx")
    assert checked(tmp_path / "logits.onnx", wrt=[image.name]).verdict == "pass"
