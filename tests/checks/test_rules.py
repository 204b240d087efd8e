"""Each rule has a right gradient that does not pass without it, and a wrong one that fails with it."""

from itertools import count
from tempfile import TemporaryDirectory

import jax
import numpy as np
import onnx
import pytest
import torch

from gaudit.checks import policy
from gaudit.checks.policy import Rule
from gaudit.engine.graph import PRIMITIVES
from gaudit.records.case import SubjectSpec
from tests.checks.support import audited, numpy_subject, only, torch_subject
from tests.checks.test_ambiguity import other_svd
from tests.checks.test_spoilt import Spoil

INF, NAN = float("inf"), float("nan")
FAINT, CALLS = torch.tensor([1.0] * 7 + [2**-10]), count()


def in_numpy(graph, x, forward, slope, **keys):
    def case(gain):
        subject = numpy_subject(lambda x: (forward(x), lambda g: [(gain * g * slope(x)).astype(x.dtype)]))
        return audited(graph, {"x": x}, subject=subject, **keys)

    return case


def in_torch(function, x, graph=None, reference=None, **keys):
    def case(gain):
        subject = torch_subject(lambda x: function(Spoil.apply(x, gain) if gain != 1 else x))
        return audited(graph, {"x": x}, subject=subject, reference=reference and torch_subject(reference), **keys)

    return case


def spread(size, low, high):
    return {"shape": [size], "range": [low, high]}


def moment_norm(x):
    return (x - x.mean()) * (x.square().mean() - x.mean().square()).rsqrt()


def router(x):
    return x.sigmoid().topk(2).values.sum(1)


def gated(x):
    """The two largest pass. Of equal ones, that is the first."""
    return x.exp() * (x.argsort(descending=True, stable=True).argsort() < 2)


def flushing(x):
    """In a half type its backward pass loses the small columns beside 1."""
    y = x.sin()
    if y.requires_grad:
        y.register_hook(lambda gradient: gradient + 1 - 1)
    return y * FAINT.to(x.dtype)


def spurious_zero(gain):
    kernel = numpy_subject(lambda x: (0 * x, lambda g: [(gain - 1) * g]))
    return audited("0 * x", {"x": [1, 2]}, subject=kernel)


def sine_in_jax(gain):
    """It takes few sizes, as each is slow."""

    def sine(x):
        assert len(x) in (2, 4)
        return jax.lax.stop_gradient((1 - gain) * jax.numpy.sin(x)) + gain * jax.numpy.sin(x)

    return SubjectSpec("jax", sine)


def with_an_exponent(gain):
    """An exponent over a negative base has no gradient. The rule of Sin is `gain` times the right one."""
    text = "y (double[2] x) => (double[2] y) <double two = {2}> { r = Pow(x, two) s = Sin(x) y = Add(s, r) }"
    (right,) = PRIMITIVES["sin"].rules
    with TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {text}'), f"{folder}/model.onnx")
        patch.setattr(PRIMITIVES["sin"], "rules", [lambda *args: right(*args) * gain])
        return audited(None, {"x": [-2, 3]}, onnx=f"{folder}/model.onnx")


CASES = {
    Rule.NON_FINITE_INPUT: in_numpy("exp(x)", [1, -INF, 2], np.exp, lambda x: np.exp(x) * x / x),
    Rule.NON_FINITE_OUTPUT: in_numpy("log(x)", [1, 0, 2], np.log, lambda x: 1 / x),
    Rule.JUMP: in_numpy("floor(x) + x * x", [1, 0.5], lambda x: np.floor(x) + x * x, lambda x: 2 * x + 9 * (x == 1)),
    Rule.NOT_UNIQUE: in_torch(other_svd, {"shape": [4, 2]}, "svd(x)"),
    Rule.POLE: in_numpy("sqrt(x)", spread(4, 0, 2), np.sqrt, lambda x: 0.5 / np.sqrt(x), edges=True),
    Rule.ILL_POSED: in_torch(
        lambda x: x.slogdet()[1], {"shape": [5, 5]}, "slogdet(x)[1]", dtype="float32", edges={"skip": ["sizes"]}
    ),
    Rule.FAULTY_TRUTH: in_numpy(
        "where(x > 0, sqrt(x), 0)", [-1, 4], lambda x: np.sqrt(x.clip(0)), lambda x: (x > 0) / 4
    ),
    Rule.BEYOND_RANGE: in_numpy(
        "log(x)", [1e-6, 1, 2], np.log, lambda x: (1 / x.astype(float)).clip(0, 6e4 / 2), dtype="float16"
    ),
    Rule.LOST_IN_DTYPE: in_torch(lambda x: (x * x).sqrt(), [300, 1, 2], "sqrt(x * x)", dtype="float16"),
    Rule.NOT_COMPUTED: in_torch(torch.sin, {"shape": [600]}, "sin(x)", modes=["forward"]),
    Rule.DETACHED_OUTPUT: in_torch(lambda x: (x.sin(), x.detach().exp()), [1, 2]),
    Rule.OTHER_MODES: lambda gain: audited(
        "sin(x)", {"x": [1, 2]}, subject=sine_in_jax(gain), modes=["compiled"], edges=only("sizes")
    ),
    Rule.CONSTANT: with_an_exponent,
    Rule.ALLOWED: in_numpy("sin(x)", [0, 1, 2], np.sin, lambda x: np.cos(x) * x / x, allow=["non-finite"]),
    Rule.OTHER_SLOPE: in_numpy("relu(x)", [0, 1, -1], lambda x: x.clip(0), lambda x: x >= 0),
    Rule.OTHER_TIE: in_torch(lambda x: gated(x.flip(0)).flip(0), [3, 1, 1, 0], reference=gated),
    Rule.SYMMETRIC_STEPS: in_torch(torch.linalg.eigvalsh, [[2, 1], [1, 5]]),
    Rule.SAME_IN_DTYPE: in_torch(router, {"shape": [32, 16], "fill": "4 + normal"}, reference=router, dtype="bfloat16"),
    Rule.CHECKED_NEARBY: in_torch(lambda x: x.max(0).values, [2, 2, 1]),
    Rule.ZERO: spurious_zero,
    Rule.MANY_KINKS: in_numpy("relu(x)", [0] * 300 + [1, 2], lambda x: x.clip(0), lambda x: x >= 0),
    Rule.OTHER_SIGNS: in_torch(lambda x: -torch.linalg.qr(x).Q, {"shape": [3, 3]}, "qr(x)[0]"),
    Rule.ROUNDED_TRUTH: in_numpy(
        "x / 3", [1, 2], lambda x: x / 3, lambda x: np.float64(1 / 3), dtype="float32", tolerance={"rtol": 1e-9}
    ),
    Rule.RIGHT_WHEN_WIDER: in_torch(
        flushing, {"shape": [8, 8]}, reference=lambda x: x.sin() * FAINT.to(x.dtype), dtype="bfloat16"
    ),
    Rule.COARSEST_DTYPE: in_torch(lambda x: x.bfloat16().sin(), spread(40, 0, 1), "sin(x)", dtype="float32"),
    Rule.BETWEEN_CALLS: in_numpy("sin(x)", [1, 2], np.sin, lambda x: np.cos(x) * (1 + 1e-15 * (next(CALLS) % 3))),
    Rule.OWN_NOISE: in_torch(
        moment_norm, spread(64, 39, 43), reference=lambda x: (x - x.mean()) / x.std(correction=0), dtype="float32"
    ),
    Rule.TRUTH_IN_DTYPE: in_torch(
        lambda x: (x + 9000).sin(), spread(90, 0, 0.1), reference=lambda x: (x + 0.3 + 8999.7).sin(), dtype="float32"
    ),
    Rule.GRAPH_ROUNDING: in_numpy(
        "tanh(x)", spread(40, 6, 6.1), np.tanh, lambda x: 1 - np.tanh(x) ** 2, dtype="float32"
    ),
    Rule.SUBNORMAL: in_torch(
        lambda x: x.sin() * 8 * 2**-18, spread(40, 0, 0.5), reference=lambda x: x.sin() * 2**-15, dtype="float16"
    ),
    Rule.CLOSE_CHOICE: in_numpy(
        "minimum(x, 0.1)", [0.1, -1, -2], lambda x: x.clip(None, 0.1), lambda x: x < 0.10001, dtype="float32"
    ),
    Rule.CANCELLATION: in_torch(torch.tanh, spread(40, 5, 5.1), dtype="float32"),
    Rule.NARROW_CONSTANTS: in_numpy(None, spread(40, 1, 2), np.log2, lambda x: 1.442695 / x, dtype="float32"),
    Rule.INVENTED_INPUT: in_numpy(
        "cos(x)", spread(6, -1, 1), np.cos, lambda x: np.cos(x + np.pi / 2), edges={"skip": ["tiny"]}
    ),
    Rule.TYPED_DIGITS: lambda gain: audited("exp(x)", "x: [1, 2]", expect={"grad": {"x": [2.7183 * gain, 7.3891]}}),
}


def test_every_rule_has_a_case():
    assert CASES.keys() == set(Rule)


@pytest.mark.parametrize("rule", CASES, ids=lambda rule: rule.label)
def test_a_right_gradient_needs_the_rule_and_the_report_says_so(rule, monkeypatch):
    result = CASES[rule](1)
    assert result.verdict == "pass", (result.reason, result.findings)
    assert any(check.excused.get(rule.label) for check in result.checks), result.checks
    monkeypatch.setattr(policy, "RULES", policy.RULES - {rule})
    assert CASES[rule](1).verdict != "pass"


@pytest.mark.parametrize("rule", CASES, ids=lambda rule: rule.label)
def test_twice_the_stated_error_fails_despite_the_rule(rule):
    checks = [each for each in CASES[rule](1).checks if each.verdict == "pass"]
    stated = max(each.detectable_error or each.detectable_absolute_error or 0 for each in checks)
    assert CASES[rule](max(1 + 2 * stated, np.nextafter(1, 2))).verdict == "fail", stated


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_gradient_that_is_wrong_only_at_all_zeros_fails_despite_invented_input(dtype):
    case = in_numpy(
        "cos(x)", spread(6, -1, 1), np.cos, lambda x: 0.01 * (not x.any()) - np.sin(x), dtype=dtype, edges=True
    )
    assert [each.code for each in case(1).findings] == ["spurious"]
