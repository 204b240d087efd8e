"""Under `--dtype float16`, a model that is not finite fails, and what it keeps wide stays wide."""

import numpy as np
import pytest
import torch
from torch import nn

from tests.checks.models import zoo
from tests.checks.models.support import blamed, checked, followed
from tests.onnx_import.support import save_text

LARGE = {"x": [[300.0, -400.0, 20.0, 1.0]]}  # Their squares overflow float16.


class Norm(zoo.Model):
    """Two residual blocks, with the norm of T5, of Llama, or of neither."""

    def __init__(self, style):
        super().__init__()
        self.style, self.weight = style, nn.Parameter(torch.tensor([1.0, 0.5, 2.0, 1.5]))

    def example(self):
        return {"x": torch.randn(1, 4)}

    def norm(self, x):
        wide = x if self.style == "plain" else x.to(torch.float32)
        y = x * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)
        return self.weight * (y.to(x.dtype) if self.style == "llama" or x.dtype == torch.float16 else y)

    def forward(self, x):
        x = x + self.norm(x).tanh()
        return x + self.norm(x).tanh()


def losses(path, **keys):
    result = checked(path, dtype="float16", inputs=LARGE, allow=["non-finite"], **keys)
    assert result.verdict == "pass"
    return [each for each in result.findings if each.code == "precision-loss"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("style", ["t5", "llama"])
def test_a_norm_that_pytorch_computes_in_float32_is_not_blamed(tmp_path, style, dtype):
    assert Norm(style).half()(torch.tensor(LARGE["x"]).half()).isfinite().all()
    assert not losses(zoo.export(Norm(style), tmp_path / "model.onnx", dtype=dtype))


def test_one_cause_is_one_finding_and_the_fix_can_be_tried(tmp_path):
    path = zoo.export(Norm("plain"), tmp_path / "model.onnx")
    found = losses(path)
    assert len({each.node for each in found}) == len(found)
    first = found[0]
    assert first.message.startswith(f"the result of {first.node}, of size 1.6")
    assert first.hint.endswith(f"--wide {first.node.split()[0]}")
    assert not losses(path, wide=["/Pow*", "/ReduceMean*", "/Add*", "/Sqrt*", "/Div*"])


@pytest.mark.parametrize("ending", ["back = Cast<to = 1>(root)", "back = Mul(root, w)"])
def test_what_follows_the_cast_back_or_a_weight_is_narrow_again(tmp_path, ending):
    graph = f"""(float[1, 4] x) => (float[1, 4] y) <float[4] w = {{1, 2, 1, 2}}> {{
        wide = Cast<to = 1>(x) square = Mul(wide, wide) root = Sqrt(square) {ending} y = Mul(back, back)
    }}"""
    assert {each.node for each in losses(save_text(tmp_path, graph))} - {"back (Mul)"} == {"y (Mul)"}


def test_a_glob_that_matches_no_node_is_an_error(gaudit, tmp_path):
    save_text(tmp_path, "(float[2] x) => (float[2] y) { [square] y = Mul(x, x) }")
    done = gaudit("check", "model.onnx", "--dtype", "float16", "--wide", "sqare")
    assert (done.status, "did you mean 'square'?" in done.out) == (2, True)


MASKED = """(float[2, 4] x, int64[2, 4] mask) => (y) <float one = {1}, float low = {-3.4028235e38}> {
    kept = Cast<to = 1>(mask)  hidden = Sub(one, kept)  [bias] b = Mul(hidden, low)  z = Add(x, b)  y = Softmax(z)
}"""


def test_a_model_that_is_nan_in_the_dtype_fails_there(tmp_path):
    assert ((1 - torch.ones(1).half()) * torch.tensor([-3.4028235e38]).half()).isnan()
    path = save_text(tmp_path, MASKED)
    assert checked(path).verdict == "pass"
    result = checked(path, dtype="float16")
    assert (result.verdict, result.findings[0].code) == ("fail", "non-finite")
    allowed = checked(path, dtype="float16", allow=["non-finite"])
    assert (allowed.verdict, bool(blamed(allowed, "precision-loss"))) == ("pass", True)
    flow = followed(path, dtype="float16")
    assert (flow.findings[0].code, flow.nodes[-1].value.non_finite) == ("non-finite", 8)


@pytest.mark.parametrize(("dtype", "large"), [("float16", 20), ("float32", 100)])
def test_a_model_that_is_nan_in_its_own_type_fails(tmp_path, dtype, large):
    x, onnx_type = np.array([large, 1], dtype), dtype.removesuffix("32")
    path = save_text(
        tmp_path, f"({onnx_type}[2] x) => ({onnx_type}[2] y) {{ e = Exp(x) s = ReduceSum(e) y = Div(e, s) }}"
    )
    assert (e := torch.from_numpy(x).exp()).div(e.sum()).isnan().any()
    result = checked(path, inputs={"x": x.tolist()})
    assert (result.verdict, result.findings[0].code, result.findings[0].node) == ("fail", "non-finite", "e (Exp)")
    assert checked(path, inputs={"x": x.tolist()}, allow=["non-finite"]).verdict == "pass"
    assert checked(path, inputs={"x": [2, 1]}).verdict == "pass"


def test_an_overflow_that_the_model_clamps_is_no_failure(tmp_path):
    x = torch.tensor(LARGE["x"], dtype=torch.float16, requires_grad=True)
    (y := (x * x).clamp(max=65504)).sum().backward()
    assert (y.isfinite().all(), x.grad.isfinite().all()) == (True, True)
    graph = """(float[1, 4] x) => (y) { s = Mul(x, x)  isinf = IsInf(s)
        const = Constant<value_float = 65504.0>()  y = Where(isinf, const, s) }"""
    assert checked(save_text(tmp_path, graph), dtype="float16", inputs=LARGE).verdict == "pass"


def test_the_summary_does_not_offer_the_sharpness_of_float64(gaudit, tmp_path):
    save_text(tmp_path, "(float[2] x) => (float[2] y) { y = Tanh(x) }")
    narrow, wide = (gaudit("check", "model.onnx", "--dtype", dtype).out for dtype in ("float16", "float64"))
    assert ("detects" in narrow, "verified in float64" in narrow, "detects" in wide) == (False, True, True)
