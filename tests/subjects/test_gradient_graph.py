import onnx
import pytest

from gaudit.records.case import SubjectSpec
from gaudit.records.errors import GauditError
from tests.subjects.support import forward_of, given, opened, request

X, UPSTREAM = given([1, 2, 3]), given([1, 10, 100])
OF_SQUARE = """(double[n] x, double[n] upstream) => (double[n] x_grad) <double two = {2}> {
    slope = Mul(x, two)
    x_grad = Mul(slope, upstream)
}"""


@pytest.fixture
def gradient_graph(tmp_path):
    def make(text, forward=None):
        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> backward {text}')
        onnx.save(model, tmp_path / "backward.onnx")
        return opened(SubjectSpec("onnx", "backward.onnx", folder=tmp_path), forward=forward)

    return make


def test_a_gradient_that_it_does_not_give_is_absent(gradient_graph):
    subject = gradient_graph(OF_SQUARE)
    gradients = subject.run(request(UPSTREAM, x=X, unused=X)).gradients
    assert (gradients["x"].tolist(), gradients["unused"]) == ([2, 40, 600], None)
    assert not subject.has_forward


def test_the_cases_weights_replace_its_own(gradient_graph):
    response = gradient_graph(OF_SQUARE).run(request(UPSTREAM, x=X, two=given(3)))
    assert response.gradients["x"].tolist() == [3, 60, 900]


def test_several_upstreams_and_outputs_are_numbered(gradient_graph):
    text = "(double[3] upstream_1, double[3] output_0) => (double[3] x_grad) { x_grad = Mul(upstream_1, output_0) }"
    subject = gradient_graph(text, forward_of(lambda x: [-x, x]))
    assert subject.run(request([X, UPSTREAM], x=X)).gradients["x"].tolist() == [-1, -20, -300]


def test_it_can_be_differentiated_again(gradient_graph):
    response = gradient_graph(OF_SQUARE).run(request(UPSTREAM, x=X)._replace(second_upstream={"x": given([1, 1, 2])}))
    assert response.second_gradients["x"].tolist() == [2, 20, 400]
    assert response.second_upstream_gradients[0].tolist() == [2, 4, 12]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("upstream", "dy", "takes 'dy', which is neither"),
        ("x_grad", "dx", "gives 'dx', which is not"),
        ("x_grad", "y_grad", "gives 'y_grad', which is not"),
        ("[n] x,", "[4] x,", r"with shape \[4\], but the case's is \[3\]"),
    ],
)
def test_a_graph_that_does_not_fit_the_case_is_explained(gradient_graph, old, new, message):
    with pytest.raises(GauditError, match=message):
        gradient_graph(OF_SQUARE.replace(old, new)).run(request(UPSTREAM, x=X))
