import numpy as np
import pytest

from gaudit.records.case import Source, SubjectSpec
from gaudit.records.errors import GauditError, Unsupported
from tests.subjects.support import given, opened, request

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
    subject = formula(lambda inputs: [inputs["x"] ** 2], {"k": 2}, x=text)
    response = subject.run(request(UPSTREAM, x=X))
    np.testing.assert_array_equal(response.gradients["x"], np.array(expected, float), strict=True)
    assert not subject.has_forward
    assert not response.outputs


def test_several_outputs_and_upstreams_are_tuples_of_the_audited_ones():
    subject = formula(lambda inputs: [inputs["x"], -inputs["x"]], x="upstream[0] + upstream[1] * output[1]")
    assert subject.run(request([UPSTREAM, None, X], x=X)).gradients["x"].tolist() == [0, 6, 91]


def test_the_result_is_rounded_once_to_the_inputs_dtype():
    response = formula(x="(x * 1e30) / 3e30").run(request(given([1], "float16"), x=given([1], "float16")))
    assert response.gradients["x"].tolist() == [float(np.float16(1 / 3))]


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


@pytest.mark.parametrize("texts", [{"x": "output * upstream"}, {}])
def test_second_order_is_skipped_where_a_part_of_it_would_be_lost(texts):
    with pytest.raises(Unsupported):
        formula(**texts).run(request(UPSTREAM, x=X)._replace(second_upstream={"x": X}))
