"""`gaudit check` on the standard's node cases and on published models."""

import json
import re
import subprocess
import sys
from fnmatch import fnmatchcase
from pathlib import Path

import onnx
import pytest

from tests.checks.support import ROOT
from tests.models.support import blamed, checked
from tests.onnx_import import conformance_cases as standard
from tests.onnx_import.test_published_models import LIGHT

pytestmark = pytest.mark.slow

# In a process of its own, so that the peak memory is the audit's.
MEASURE = """
import json, sys
from gaudit.checks.views.graph_function import GraphFunction
from tests.models.support import checked

passes, values = [], GraphFunction.values
GraphFunction.values = lambda self, points: passes.append(len(points)) or values(self, points)
result = checked(sys.argv[1])
# Not getrusage, whose peak starts at that of the test process.
peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
print(json.dumps([result.verdict, [each.code for each in result.findings], sum(passes), peak]))
"""


def measured(path):
    return json.loads(subprocess.check_output([sys.executable, "-c", MEASURE, path], cwd=ROOT))


def minilm(name):
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")


def documented_verdicts():
    page = (ROOT / "docs/onnx-operators.md").read_text()
    rows = re.findall(r"^\| (`.*`) \| \d+ \| `(fail|inconclusive)` \|", page, re.MULTILINE)
    return {pattern: verdict for patterns, verdict in rows for pattern in re.findall("`(.*?)`", patterns)}


def test_conformance(gaudit, tmp_path):
    for case in standard.node_cases():
        if standard.in_scope(case.model.graph):
            standard.write_case(case, tmp_path / "cases" / case.name.removeprefix("test_"))
    cases = json.loads(gaudit("check", "cases", "--format", "json").out)["cases"]
    reproduced = [[check["verdict"] for check in case["checks"] if check["kind"] == "test-data"] for case in cases]
    assert len(cases) >= 1577
    assert sum(set(verdicts) == {"pass"} for verdicts in reproduced) >= 1554
    others = {Path(case["file"]).parent.name: case["verdict"] for case in cases if case["verdict"] != "pass"}
    assert len(others) <= 0.05 * len(cases)
    documented = documented_verdicts()
    for name, verdict in others.items():
        assert verdict in {documented[pattern] for pattern in documented if fnmatchcase(name, pattern)}, name


def test_minilm_passes_in_a_few_dozen_forward_passes():
    verdict, codes, passes, peak = measured(minilm("model"))
    assert (verdict, codes) == ("pass", [])
    assert passes <= 60
    assert peak <= 8 * 8 * 22.6e6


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
    onnx.save(model, tmp_path / "logits.onnx")
    assert checked(tmp_path / "logits.onnx", wrt=["gpu_0/data_0"]).verdict == "pass"
