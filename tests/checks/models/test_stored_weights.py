"""Weights are audited wherever a model stores them, and counted."""

import numpy as np
import pytest

from gaudit.checks.reference_values import reference_values
from tests.checks.models.support import blamed, checked
from tests.checks.support import case_of, only
from tests.onnx_import.support import onnxruntime_outputs, save_text

NORM = "s = ReduceSumSquare<axes = [1], keepdims = 0>(w)  n = Sqrt(s)  y = Mul(x, n)"
PLACES = {
    "a node": "(float[2] x) => (float[2] y) { w = Constant<value = float[2, 3] VALUES>()  NORM }",
    "a branch": """(float[2] x) => (float[2] z) <bool c = {1}> { z = If(c) <
        then_branch = a () => (float[2] y) <float[2, 3] w = VALUES> { NORM },
        else_branch = b () => (float[2] y) { y = Neg(x) }> }""",
    "a loop": """(float[2] first) => (float[2] z) <int64 trips = {2}, bool go = {1}> { z = Loop(trips, go, first) <
        body = b (int64 i, bool c, float[2] x) => (bool d, float[2] y)
        { d = Identity(c)  w = Constant<value = float[2, 3] VALUES>()  NORM }> }""",
    "a function": """(float[2] x) => (float[2] y) { y = local.Scale(x) } <domain: "local", opset_import: ["": 17]>
        Scale (x) => (y) { w = Constant<value = float[2, 3] VALUES>()  NORM }""",
}
BRANCHES = """(float[2] x, int64 rate) => (float[2] z) <int64 usual = {16000}> {
    c = Equal(rate, usual)  [gate] z = If(c) <
    then_branch = a () => (float[2] y) <float[2, 3] w = {1, 2, 3, 0, 0, 0}> { NORM },
    else_branch = b () => (float[2] y) <float[2] w = {3, 4}> { y = Mul(x, w) }> }""".replace("NORM", NORM)


@pytest.mark.parametrize("place", PLACES)
def test_a_weight_is_audited(tmp_path, place):
    def saved(values):
        return save_text(tmp_path, PLACES[place].replace("NORM", NORM).replace("VALUES", values), opset=17)

    broken = checked(saved("{1, 2, 3, 0, 0, 0}"))  # The norm of a row of zeros has no slope.
    assert (broken.verdict, list(blamed(broken, "non-finite"))) == ("fail", ["w"])

    path = saved("{1, 2, 2, 0, 3, 4}")
    result, values = reference_values(case_of(onnx=str(path)))
    assert result.weights == (6, 6)
    ((name, x),) = ((key.removeprefix("input."), each) for key, each in values.items() if key.startswith("input."))
    np.testing.assert_allclose(values["output"], *onnxruntime_outputs(path, {name: x}).values(), rtol=1e-6)
    slopes = 2 if place == "a loop" else 1 / np.array([[3], [5]])
    np.testing.assert_allclose(values["grad.w"], x[:, None] * slopes * np.array([[1, 2, 2], [0, 3, 4]]))


def test_a_branch_that_is_not_taken_is_said_to_be_so(tmp_path):
    result = checked(save_text(tmp_path, BRANCHES, opset=17))
    assert (result.verdict, result.weights) == ("pass", (2, 8))
    assert [each.message for each in result.findings] == [
        "the then_branch of gate (If) was not taken at these inputs, so its 6 weights are not audited"
    ]


def test_the_edges_take_the_branch_that_a_setting_chooses(tmp_path):
    result = checked(save_text(tmp_path, BRANCHES, opset=17), edges=only("indices"))
    first = result.findings[0]
    assert (result.verdict, first.input, first.edge) == ("fail", "gate/then_branch/w", "16000 throughout rate")


def test_the_numbers_of_the_source_are_no_weights(tmp_path):
    graph = """(float[2] x) => (y) { "/Constant_output_0" = Constant<value_float = 0.5>()
        gain = Constant<value = float[1] {2}>()  half = Mul(x, "/Constant_output_0")  y = Mul(half, gain) }"""
    path = save_text(tmp_path, graph)
    assert (checked(path).weights, checked(path, wrt=["x"]).weights) == ((1, 1), (0, 1))
