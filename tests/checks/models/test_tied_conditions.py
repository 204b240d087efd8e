"""A condition that the smallest step would turn over gets a note, and one that holds firm gets none."""

import pytest

from tests.checks.models.support import assert_quiet_pass, checked
from tests.onnx_import.support import save_text

BRANCH = """[branch] y = If (chosen) <
    then_branch = g () => (float[3] t) { t = Exp(x) }, else_branch = h () => (float[3] e) { e = Sin(x) }>"""
# Halves x for as long as its sum is above 1.
LOOP = """total = ReduceSum <keepdims = 0> (x) first = Greater(total, one)
    [halving] y = Loop("", first, x) <body = g (int64 i, bool c, float[3] state) => (bool again, float[3] next) {
        next = Mul(state, half) left = ReduceSum <keepdims = 0> (next) again = Greater(left, one) }>"""
SUM_IS_POSITIVE = f"total = ReduceSum(x) chosen = Greater(total, zero) {BRANCH}"
ALL_ARE_POSITIVE = f"least = ReduceMin(x) chosen = Greater(least, zero) {BRANCH}"
SOME_ARE_POSITIVE = f"kept = Relu(x) total = ReduceSum(kept) chosen = Greater(total, zero) {BRANCH}"
IS_A_NUMBER = f"total = ReduceSum(x) chosen = Equal(total, total) {BRANCH}"
HAS_THREE = f"size = Size(x) count = Cast <to = 1> (size) chosen = Equal(count, three) {BRANCH}"


def audited(folder, body, x, **keys):
    numbers = {"zero": 0.0, "half": 0.5, "one": 1.0, "three": 3.0}
    constants = " ".join(f"{name} = Constant <value_float = {value}> ()" for name, value in numbers.items())
    path = save_text(folder, f"(float[3] x) => (float[3] y) {{ {constants} {body} }}")
    result = checked(path, inputs={"x": x}, **keys)
    return result._replace(findings=[each for each in result.findings if "was not taken" not in each.message])


@pytest.mark.parametrize(
    ("body", "x", "node"),
    [
        (SUM_IS_POSITIVE, [1, 2, -3], "branch (If)"),
        (ALL_ARE_POSITIVE, [0, 0, 0], "branch (If)"),
        (LOOP, [1, 1, 2], "halving (Loop)"),
    ],
)
@pytest.mark.parametrize("order", [1, 2])
def test_a_tie_is_noted(tmp_path, body, x, node, order):
    result = audited(tmp_path, body, x, order=order)
    assert result.verdict == "pass"
    assert [(each.code, each.severity, each.node) for each in result.findings] == [("unchecked", "note", node)]


@pytest.mark.parametrize(
    ("body", "x"),
    [
        (SUM_IS_POSITIVE, [1, 2, -2.999]),
        (SOME_ARE_POSITIVE, [0, 0, 1]),
        (IS_A_NUMBER, [1, 2, 3]),
        (HAS_THREE, [1, 2, 3]),
        (LOOP, [1, 2, 2]),
    ],
)
def test_a_condition_that_holds_firm_is_not(tmp_path, body, x):
    assert_quiet_pass(audited(tmp_path, body, x, edges=True))
