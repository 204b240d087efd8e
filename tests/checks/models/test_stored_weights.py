"""Weights are audited wherever a model stores them, and counted."""

import numpy as np
import pytest

from gaudit.checks.kinks import jumps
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


OPSETS = '<domain: "local", opset_import: ["": 17, "local": 1]>'
SCALE = f"{OPSETS} Scale <w DEFAULT> (x) => (y) {{ w = Constant<value: tensor = @w>()  {NORM} }}"
CALLS = {
    "z/w": "z = local.Scale<w = float[2, 3] VALUES>(x) }",
    "Scale/w": "z = local.Scale(x) }",
    "z/v": f"z = local.Outer<v = float[2, 3] VALUES>(x) }} {OPSETS} Outer <v> (x) => (y) "
    "{ y = local.Scale<w: tensor = @v>(x) }",
}


@pytest.mark.parametrize("name", CALLS)
def test_a_weight_that_a_function_gets_as_an_attribute_is_audited(tmp_path, name):
    def saved(values):
        scale = SCALE.replace("DEFAULT", "= float[2, 3] VALUES" * (name == "Scale/w"))
        text = f"(float[2] x) => (float[2] z) {{ {CALLS[name]} {scale}"
        return save_text(tmp_path, text.replace("VALUES", values), opset=17)

    assert list(blamed(checked(saved("{1, 2, 3, 0, 0, 0}")), "non-finite")) == [name]
    result, values = reference_values(case_of(onnx=str(saved("{1, 2, 2, 0, 3, 4}"))))
    assert result.weights == (6, 6)
    expected = values["input.x"][:, None] * np.array([[1, 2, 2], [0, 3, 4]]) / np.array([[3], [5]])
    np.testing.assert_allclose(values[f"grad.{name}"], expected)


def test_two_calls_of_a_function_keep_their_own_weights(tmp_path):
    calls = "h = local.Scale<w = float[2, 3] {1, 2, 2, 0, 3, 4}>(x) z = local.Scale<w = float[2, 1] {2, 7}>(h)"
    path = save_text(tmp_path, f"(float[2] x) => (float[2] z) {{ {calls} }} {SCALE.replace('DEFAULT', '')}", opset=17)
    result, values = reference_values(case_of(onnx=str(path)))
    assert result.weights == (8, 8)
    np.testing.assert_allclose(values["output"], values["input.x"] * np.array([6, 35]))


def test_a_number_of_the_source_stays_one_when_an_optimizer_makes_it_an_initializer(tmp_path):
    """As a weight, the 1 of `1 - mask` would sit on a jump, and take every weight before it along."""
    one = '"/bert/Constant_20_output_0"'
    graph = f"""(float[2] x, int64[2] mask) => (y) <float {one} = {{1}}, float[2] w = {{1, 2}}> {{
        kept = Cast<to = 1>(mask)  gone = Sub({one}, kept)  hide = Cast<to = 9>(gone)  h = Mul(x, w)
        y = Where(hide, x, h) }}"""
    result = checked(save_text(tmp_path, graph))
    assert (result.verdict, result.weights, result.findings) == ("pass", (2, 2), ())


@pytest.mark.parametrize("behind", ["f = Sign(a)", "s = Sign(a)  f = Add(s, a)"])
def test_a_jump_does_not_take_along_the_weights_behind_it(tmp_path, monkeypatch, behind):
    monkeypatch.setattr(jumps, "ELEMENTS_FOR_EVIDENCE", 0)  # As in a model that is too large to try each input alone.
    graph = """(float[4] x) => (y) <float[4] a = {0, 0, 0, 0}, float[4] b = {1, 2, 3, 4}, float c = {1e-13}> {
        BEHIND  d = Sub(f, c)  h = Mul(d, b)  r = Relu(h)  y = Add(r, x) }"""
    graph = graph.replace("BEHIND", behind)
    verdicts = {check.input: check.verdict for check in checked(save_text(tmp_path, graph)).checks}
    assert (verdicts["a"], verdicts["b"]) == ("inconclusive", "pass")


def test_a_weight_that_gets_only_zeros_is_not_counted(tmp_path):
    graph = (
        "(float[2] x) => (y) <float[2] w = {-1, -2}, float[2] b = {3, 4}> { r = Relu(w) h = Mul(x, b) y = Add(h, r) }"
    )
    assert checked(save_text(tmp_path, graph)).weights == (2, 4)


def test_a_weight_behind_a_matrix_of_zeros_is_audited_beside_them(tmp_path):
    graph = """(float[1, 2] x) => (y) <float[2, 2] a = {1, 2, 3, 4}, float[2, 2] b = {0, 0, 0, 0}> {
        h = MatMul(x, a)  y = MatMul(h, b) }"""
    result = checked(save_text(tmp_path, graph))
    assert (result.verdict, result.weights) == ("pass", (8, 8))
    assert "hidden-by-zeros" in {each.code for each in result.findings}


def test_an_empty_output_proves_nothing(tmp_path):
    graph = "(float[2] x) => (y) <int64[1] one = {1}> { h = Sin(x)  y = Slice(h, one, one) }"
    assert checked(save_text(tmp_path, graph)).verdict == "inconclusive"
