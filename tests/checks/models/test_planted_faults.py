"""A fault that is planted between two layers is blamed on its node, by `check` and by `flow`."""

import pytest
import torch
from torch import nn

from tests.checks.models import zoo
from tests.checks.models.support import assert_quiet_pass, blamed, checked, events, followed
from tests.onnx_import.support import save_text


class Planted(zoo.Model):
    def __init__(self, fault):
        super().__init__()
        self.before, self.fault, self.after = nn.Linear(6, 8), fault, nn.Linear(8, 3)

    def example(self):
        return {"x": torch.randn(4, 6)}

    def forward(self, x):
        return self.after(self.fault(self.before(x.tanh())))


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.threshold = nn.Parameter(torch.tensor(0.1))

    def forward(self, h):
        return h * torch.gt(h, self.threshold)


@pytest.fixture
def planted(tmp_path):
    def plant(fault, **options):
        torch.manual_seed(0)
        return zoo.export(Planted(fault), tmp_path / "model.onnx", **options)

    return plant


NANS = {
    "distance to itself": (lambda h: h * (h[:, None] - h).pow(2).sum(-1).sqrt().mean(), "backward", "/ 0 gives"),
    "masked too late": (lambda h: torch.where(h > 0, h.sqrt(), 0.0), "forward", "sqrt(-"),
}


@pytest.mark.parametrize(("fault", "direction", "operands"), NANS.values(), ids=NANS)
def test_a_nan_in_the_gradient(planted, fault, direction, operands):
    result = checked(path := planted(fault))
    assert result.verdict == "fail"
    assert blamed(result, "non-finite") == dict.fromkeys(["x", "before.weight", "before.bias"], "/Sqrt (Sqrt)")
    assert f"{direction} pass" in result.findings[0].message
    assert operands in result.findings[0].message
    assert events(followed(path)) == {
        "/Sqrt": (f"first non-finite {'value' if direction == 'forward' else 'gradient'}",)
    }


def test_a_nan_in_the_output(planted):
    result = checked(path := planted(torch.log))
    assert (result.verdict, set(blamed(result, "unchecked").values())) == ("inconclusive", {"/Log (Log)"})
    assert "first non-finite value" in events(followed(path))["/Log"]


BLOCKS = {
    "Round": lambda h: (8 * h.relu()).round(),
    "Cast": lambda h: (9 * h.softmax(-1)).int().float(),
    "ArgMax": lambda h: nn.functional.one_hot(h.argmax(-1), 8).float(),
    "Relu": lambda h: (h - 100).relu(),
    "Floor": lambda h: (9 * torch.where(h > 0, h, 2 * h)).floor(),
}


@pytest.mark.parametrize("operator", BLOCKS)
def test_a_blocked_weight(planted, operator):
    result = checked(path := planted(BLOCKS[operator]))
    nodes = blamed(result, "blocked")
    assert (result.verdict, "after.bias" in nodes) == ("pass", False)
    assert nodes["before.weight"] == nodes["x"] == f"/{operator} ({operator})"
    assert events(followed(path))[f"/{operator}"] == ("stops the gradient",)


def test_a_trained_threshold_is_not_mistaken_for_a_constant(planted):
    assert blamed(checked(planted(Gate(), dynamo=True, opset=18)), "blocked") == {
        "fault.threshold": "node_gt (Greater)"
    }


def test_a_value_that_is_read_as_a_setting(tmp_path):
    graph = "(float[1,1,2] x) => (y) <float[3] s = {1, 1, 2}> { y = Resize(x, , s) }"
    assert_quiet_pass(checked(path := save_text(tmp_path, graph)))
    assert blamed(checked(path, wrt=["*"]), "blocked") == {"s": "y (Resize)"}


def normalized(h, epsilon):
    return h / (h.pow(2).mean(-1, keepdim=True) + epsilon).sqrt()


LOSSES = {
    "to NaN": (lambda h: (40 * h).exp() / (40 * h).exp().sum(), "/Exp", "overflows float16"),
    "to zero": (lambda h: normalized(1000 * h, 1e-6), "/Pow", "overflows float16"),
    "past a harmless overflow": (
        lambda h: (2000 * h.masked_fill(torch.arange(8) > 5, -1e9).softmax(-1)).pow(2).mul(1e-6).sin(),
        "/Pow",
        "overflows float16",
    ),
    "backward": (lambda h: (1e-6 * h.tanh() + 2e-6).log(), "/Log", "gradient overflows float16"),
    "underflow": (lambda h: h * 1e-4 * 1e-4 + 1, "/Mul", "gradient underflows to zero in float16"),
    "epsilon": (lambda h: normalized(0 * h, 1e-12) * 1e-6, "/Add", "underflows to zero in float16"),
    "cancellation": (lambda h: (h + 2000 - 2000).tanh(), "/Sub", "loses most of its digits in float16"),
}
NOT_FINITE = ("to NaN", "past a harmless overflow", "backward", "epsilon")


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_in_float16(planted, name):
    fault, node, event = LOSSES[name]
    path = planted(fault)
    assert not blamed(checked(path), "precision-loss")
    result = checked(path, dtype="float16")
    verdict, code = ("fail", "non-finite") if name in NOT_FINITE else ("pass", "precision-loss")
    assert result.verdict == verdict
    assert node in {each.split()[0] for each in blamed(result, code).values()}
    assert event in events(followed(path, dtype="float16"))[node]


def test_a_weight_that_float16_cannot_hold(tmp_path):
    path = save_text(tmp_path, "(float[2] x) => (y) <float[2] w = {1, 100000}> { y = Mul(x, w) }")
    result = checked(path, dtype="float16")
    assert (result.verdict, blamed(result, "non-finite")["x"]) == ("fail", "w (input)")
