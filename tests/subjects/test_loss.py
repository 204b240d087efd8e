"""A `loss` after the user's own code, judged by each kind of witness."""

import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from gaudit.records.case import Source, SubjectSpec
from gaudit.subjects.command import process as command_process
from gaudit.subjects.wrappers.with_loss import WithLoss
from tests.checks.support import audited, case_of, codes, numpy_subject, torch_subject
from tests.subjects.support import given, opened, request

INPUTS = "{x: [[0.3, -1], [0.8, 0.5]], w: [[0.7, -0.4], [0.2, 0.9]], labels: [1, 0]}"
GRAPH, LOSS = "tanh(x @ w)", "cross_entropy(output, labels) + 0.1 * sum(w * w)"


def layer(x, w):
    return torch.tanh(x @ w)


def sloped(value, slope):
    """The same value, with its gradient multiplied."""
    return value.detach() + slope * (value - value.detach())


def torch_layer(x, w, slip=1):
    return layer(sloped(x, slip), w)


def numpy_layer(a, b, slip=1):
    y = np.tanh(a @ b)
    return y, lambda upstream: (slip * (upstream * (1 - y * y)) @ b.T, a.T @ (upstream * (1 - y * y)))


def jax_layer(x, w, slip=1):
    held = jax.lax.stop_gradient(x)
    return jax.numpy.tanh((held + slip * (x - held)) @ w)


WITNESSES = {"graph": {"graph": GRAPH}, "reference": {"reference": torch_subject(layer)}, "itself": {}}


@pytest.mark.parametrize(
    ("subject", "dtype", "witness"),
    [
        *((torch_subject(torch_layer), "bfloat16", witness) for witness in WITNESSES),
        *((numpy_subject(numpy_layer), "float64", witness) for witness in WITNESSES),
        (numpy_subject(numpy_layer), "float16", "graph"),
        (SubjectSpec("jax", jax_layer), "float32", "graph"),
    ],
)
def test_a_right_kernel_passes_and_a_wrong_one_fails(subject, dtype, witness):
    keys = {"inputs": INPUTS, "subject": subject, "loss": LOSS, "dtype": dtype, **WITNESSES[witness]}
    assert audited(**keys).verdict == "pass"
    wrong = audited(**keys, args={"slip": 2}).findings[0]
    assert (wrong.code, wrong.input) == ("scaled", "x")


def test_values_and_both_orders_of_gradients_are_those_of_pytorch():
    def whole(x, w, target):
        return F.mse_loss(layer(x, w), target) * w.sin().sum(0)

    random = np.random.default_rng(0)
    values, weights = ({name: random.normal(size=(3, 3)) for name in ("x", "w", "target")} for _ in range(2))
    upstream = random.normal(size=3)
    leaves = [torch.tensor(each, requires_grad=True) for each in (*values.values(), upstream)]
    first = torch.autograd.grad(whole(*leaves[:3]), leaves[:3], leaves[3], create_graph=True)
    second = torch.autograd.grad(first, leaves, [torch.tensor(each) for each in weights.values()])

    case = case_of(GRAPH, values)._replace(loss=Source("mse_loss(output, target) * sum(sin(w), 0)"))
    asked = request(given(upstream), **{name: given(each) for name, each in values.items()})
    asked = asked._replace(second_upstream={name: given(each) for name, each in weights.items()})
    response = WithLoss(opened(torch_subject(layer)), case).run(asked)
    found = [*response.outputs, *response.gradients.values(), *response.second_gradients.values()]
    expected = [whole(*leaves[:3]), *first, *second]
    for actual, true in zip([*found, *response.second_upstream_gradients], expected, strict=True):
        np.testing.assert_allclose(actual, true.detach(), rtol=1e-11)


class OnceDifferentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.slope = x.cos()
        return x.sin()

    @staticmethod
    def backward(ctx, upstream):
        return ctx.slope * upstream


@pytest.mark.parametrize("witness", [{"graph": "sin(x)"}, {"reference": torch_subject(torch.sin)}])
def test_second_order_goes_through_the_loss(witness):
    keys = {
        "inputs": "{x: {shape: [3]}, t: {shape: [3]}}",
        "loss": "mse_loss(output, t)",
        "dtype": "float32",
        **witness,
    }
    assert audited(subject=torch_subject(torch.sin), order=2, **keys).verdict == "pass"
    assert audited(subject=torch_subject(OnceDifferentiable), **keys).verdict == "pass"
    assert audited(subject=torch_subject(OnceDifferentiable), order=2, **keys).verdict == "fail"


def three_outputs(x, slip=1):
    return x.sin(), x > 0, sloped(x, slip).logsumexp(-1)


@pytest.mark.parametrize(
    "keys",
    [
        {
            "graph": "y = sin(x)\npositive = x > 0\nlse = logsumexp(x, -1)\ny, positive, lse",
            "loss": "lse @ (y * positive)",
        },
        {"loss": "output[2] @ where(output[1], output[0], 0)"},
        {"loss": "sum(output ** 2)", "outputs": [2]},
        {"loss": "sum(output[0]), sum(output[2])"},
    ],
)
def test_the_loss_reads_several_outputs_by_name_or_position(keys):
    keys = {"inputs": "x: [[1, -2], [0.5, 3]]", "subject": torch_subject(three_outputs), **keys}
    assert audited(**keys).verdict == "pass"
    assert audited(**keys, args={"slip": 2}).verdict == "fail"


def test_a_reference_alone_is_audited_with_its_loss_and_generated_labels():
    inputs = "{x: {shape: [3, 1]}, w: {shape: [1, 2]}, labels: {shape: [3]}}"
    assert audited(None, inputs, reference=torch_subject(layer), loss=LOSS).verdict == "pass"
    assert audited(None, inputs, reference=torch_subject(torch_layer), loss=LOSS, args={"slip": 2}).verdict == "fail"


def test_a_modules_parameters_get_the_gradient_of_a_penalty_too():
    keys = {"subject": torch_subject(torch.nn.Linear(3, 3)), "loss": "cross_entropy(output, labels) + sum(weight ** 2)"}
    inputs = "{x: {shape: [2, 3]}, labels: {shape: [2]}}"
    assert audited("linear(x, weight, bias)", inputs, **keys).verdict == "pass"
    assert audited(None, inputs, **keys).verdict == "pass"


@pytest.mark.parametrize(
    ("function", "labels"),
    [
        (lambda x, w: None, {"labels"}),
        (lambda a, b, bias=None: None, {"labels"}),
        (lambda a, *, w: None, {"labels"}),
        (lambda x, w, labels=None: None, set()),
        (lambda a, b, c: None, set()),
        (torch.tanh, {"labels", "w"}),
    ],
)
def test_without_a_graph_the_signature_tells_which_inputs_are_labels(function, labels):
    case = case_of(None, INPUTS, subject=torch_subject(function), loss=LOSS)
    assert WithLoss(opened(case.subject), case).labels == labels


@pytest.mark.parametrize(
    ("kernel", "code"),
    [
        (lambda x: (np.sin(x)[:, None], lambda upstream: np.cos(x) * upstream[:, 0]), "forward-mismatch"),
        (lambda x: (np.sin(x), lambda upstream: (np.cos(x) * upstream)[None]), "wrong-shape"),
        (lambda x: (np.sin(x), lambda upstream: np.multiply(upstream, np.cos(x), out=upstream)), "mutates-input"),
        (lambda x: (np.sin(x), lambda upstream: [None]), "mismatch"),
    ],
)
def test_the_loss_hides_no_fault_of_the_kernel(kernel, code):
    result = audited("sin(x)", "x: [1, 2, 3]", subject=numpy_subject(kernel), loss="sum(output) + sum(x * x)")
    assert code in codes(result)


def test_a_kernel_is_not_blamed_for_a_pole_of_the_loss_at_an_output_that_underflows():
    def result(x, **keys):
        subject = torch_subject(lambda x: x.softmax(-1))
        return audited(None, {"x": x}, subject=subject, loss="log(output)[0]", dtype="float16", **keys)

    assert result([1, 2], edges=True).verdict == "pass"
    assert "the gradient of the loss is not finite in float16" in result([1, -30]).findings[0].message


@pytest.mark.parametrize("graph", ["2 * x", None])
def test_a_program_with_one_kernel_gets_the_gradient_of_the_loss(tmp_path, graph):
    adapter = sys.executable, "-S", str(Path(__file__).with_name("scripted_adapter.py"))
    subject = SubjectSpec("command", command=adapter, folder=tmp_path)
    keys = {"inputs": "{x: [1, 2], target: [0.5, 3]}", "subject": subject, "loss": "mse_loss(output, target)"}
    sees_no_loss = "assert [call['function'] for call in request.get('graph', [])] in ([], ['mul'])"
    ignores_upstream = "request['upstream'] = request['upstream'] and {'shape': [2], 'data': [1, 1]}"
    try:
        expect = {"output": 1.625, "grad": {"x": [3, 2], "target": [-1.5, -1]}}
        assert audited(graph, **keys, args={"before": sees_no_loss}, expect=expect).verdict == "pass"
        assert audited(graph, **keys, args={"before": ignores_upstream}).verdict == "fail"
    finally:
        command_process.end_all()
