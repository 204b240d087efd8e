import numpy as np
import pytest

from gaudit.records.case import Source, SubjectSpec
from gaudit.records.errors import GauditError, Unsupported
from tests.checks.support import audited, codes, torch_subject
from tests.subjects.support import forward_of, given, opened, request

X, UPSTREAM = given([1, 2, 3]), given([1, 10, 100])


def formula(forward=None, params=(), **texts):
    spec = SubjectSpec("formula", formulas={name: Source(text) for name, text in texts.items()})
    return opened(spec, forward=forward, params=dict(params))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("k * x * upstream", [2, 40, 600]),
        ("2 * output / x * upstream", [2, 40, 600]),
        ("0.5", [0.5, 0.5, 0.5]),
        ("x > 1", [0, 1, 1]),
        ("x[:1]", [1]),  # A wrong shape stays wrong, although it would broadcast.
    ],
)
def test_a_formula_reads_inputs_variables_upstream_and_output(text, expected):
    subject = formula(forward_of(lambda x: [x**2]), {"k": 2}, x=text)
    response = subject.run(request(UPSTREAM, x=X))
    np.testing.assert_array_equal(response.gradients["x"], np.array(expected, float), strict=True)
    assert not subject.has_forward
    assert not response.outputs


def test_several_outputs_and_upstreams_are_tuples_of_the_audited_ones():
    subject = formula(forward_of(lambda x: [x, -x]), x="upstream[0] + upstream[1] * output[1]")
    assert subject.run(request([UPSTREAM, None, X], x=X)).gradients["x"].tolist() == [0, 6, 91]


def test_each_operator_rounds_to_the_dtype():
    response = formula(x="(x + 1000) - 1000").run(request(given([1], "float16"), x=given([0.3125], "float16")))
    assert response.gradients["x"].tolist() == [np.float16(0.3125) + np.float16(1000) - np.float16(1000)] == [0.5]


@pytest.mark.parametrize(("slope", "found"), [("exp(x) / (1 + exp(x))", ["non-finite"]), ("sigmoid(x)", [])])
def test_a_rule_that_overflows_the_dtype_fails(slope, found):
    result = audited("softplus(x)", "{x: [12, 1]}", dtype="float16", subject={"formula": {"x": f"upstream * {slope}"}})
    assert codes(result) == found


def test_an_unstated_gradient_is_left_out_and_none_is_kept():
    assert formula(y="none").run(request(UPSTREAM, x=X, y=X)).gradients == {"y": None}


def test_mistakes_are_named():
    with pytest.raises(GauditError, match="'wieght', which is not an input") as caught:
        formula(wieght="1").run(request(UPSTREAM, weight=X))
    assert "'weight'" in caught.value.hint
    with pytest.raises(GauditError, match="gives 2 tensors"):
        formula(x="x, x").run(request(UPSTREAM, x=X))


def test_a_formula_can_be_differentiated_again():
    asked = request(UPSTREAM, x=X)._replace(second_upstream={"x": given([1, 1, 2])})
    response = formula(x="3 * x**2 * upstream").run(asked)
    assert response.second_gradients["x"].tolist() == [6, 120, 3600]
    assert response.second_upstream_gradients[0].tolist() == [3, 12, 54]


def test_second_order_follows_the_output_back_to_the_inputs():
    asked = request(UPSTREAM, x=X)._replace(second_upstream={"x": given([1, 1, 2])})
    response = formula(forward_of(lambda x: [x * x * x]), x="3 * output / x * upstream").run(asked)
    np.testing.assert_allclose(response.second_gradients["x"], [6, 120, 3600])
    np.testing.assert_allclose(response.second_upstream_gradients[0], [3, 12, 54])


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
@pytest.mark.parametrize(
    ("graph", "rule"),
    [
        ("softmax(x, -1)", "output * (upstream - sum(upstream * {output}, -1, keepdims=True))"),
        ("exp(x), x > 0, tanh(x)", "upstream[0] * output[0] + upstream[1] * (1 - {output[1]} ** 2)"),
    ],
)
def test_a_rule_that_reads_the_output_is_audited_at_second_order(graph, rule, dtype):
    def result(text, order):
        return audited(graph, "x: {shape: [3, 4]}", subject={"formula": {"x": text}}, order=order, dtype=dtype)

    right, detached = (rule.replace("{", opening).replace("}", ")") for opening in ("(", "stop_gradient("))
    assert result(right, 2).verdict == result(detached, 1).verdict == "pass"
    assert codes(result(detached, 2))


def test_a_reference_gives_the_output_for_first_order_only():
    def result(rule, **keys):
        reference = torch_subject(lambda x: x.exp())
        return audited(None, "x: [1, 2]", reference=reference, subject={"formula": {"x": rule}}, **keys)

    assert result("upstream * output").verdict == "pass"
    assert codes(result("-upstream * output")) == ["sign-flipped"]
    assert "needs a graph" in result("upstream * output", order=2).reason


def test_second_order_is_skipped_where_a_gradient_is_not_stated():
    with pytest.raises(Unsupported, match="states no gradient of x"):
        formula().run(request(UPSTREAM, x=X)._replace(second_upstream={"x": X}))
