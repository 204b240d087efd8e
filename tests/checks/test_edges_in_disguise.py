"""Faults that an edge must find although the labels, the axis or the switch are not in their plainest form."""

import jax.numpy as jnp
import numpy as np
import onnx
import pytest
import torch

import gaudit
from tests.checks.support import audited, only
from tests.checks.test_edges_of_training import cross_entropy
from tests.checks.test_hiding_places import kernel, normal
from tests.checks.test_other_calls import function_of

LABELS = torch.tensor([1, 5, 0, 11, 7, 3])


def plain_cross_entropy(x, labels):
    wide = x.float() if x.dtype == torch.bfloat16 else x
    return torch.nn.functional.cross_entropy(wide, labels, reduction="sum").to(x.dtype)


@pytest.mark.parametrize(
    "called",
    [lambda loss: lambda x: loss(x, LABELS), lambda loss: lambda x: loss(x[:-1], LABELS[1:])],
    ids=["labels in a closure", "shifted labels"],
)
@pytest.mark.parametrize("rounds_early", [False, True])
def test_labels_are_read_from_the_gradient(called, rounds_early):
    loss, x = cross_entropy(rounds_early), normal(6, 12, dtype=torch.bfloat16)
    subject = called(getattr(loss, "apply", loss))
    report = gaudit.audit(subject, x, reference=called(plain_cross_entropy), edges=only("large"))
    assert report.cases[0].verdict == ("fail" if rounds_early else "pass")


@pytest.mark.parametrize(("axis", "verdict"), [(0, "fail"), (1, "fail"), (2, "pass")])
def test_an_offset_may_wrap_along_any_axis_but_the_last(axis, verdict):
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    def backward(ctx, g):
        (x,) = ctx.saved_tensors
        read = [x.select(axis, at) * (at * x.stride(axis) < 2**31) for at in range(x.shape[axis])]
        return 2 * g * torch.stack(read, axis)

    report = gaudit.audit(function_of(forward, backward), normal(2, 4, 8), graph="x * x", edges=only("layouts"))
    assert report.cases[0].verdict == verdict


def test_equal_axes_change_apart_beside_a_reference():
    def mean(x):
        return x.mean(0)

    def by_the_other_axis(gradients, _):
        gradients[0] *= gradients[0].shape[0] / gradients[0].shape[1]

    assert gaudit.audit(kernel(mean), normal(8, 8), reference=mean, edges=only("sizes")).ok
    assert not gaudit.audit(kernel(mean, by_the_other_axis), normal(8, 8), reference=mean, edges=only("sizes")).ok


def test_a_formula_gets_other_upstreams():
    subject = {"formula": {"x": "2 * x * clamp(upstream, min=-100, max=100)"}}
    assert audited("x * x", "{x: {shape: [4]}}", subject=subject).verdict == "pass"
    assert audited("x * x", "{x: {shape: [4]}}", subject=subject, edges=only("upstreams")).verdict == "fail"


def test_sizes_follow_what_compiled_jax_code_allocates():
    lengths = set()

    def cubic(x):
        lengths.add(len(x))
        assert len(x) < 1000
        return jnp.tanh(x[:, None, None] * x[:, None] * x).sum((1, 2))

    gaudit.audit(cubic, jnp.asarray(np.linspace(-1, 1, 8), jnp.float32), edges=only("sizes"))
    assert 65 <= max(lengths) < 1000


@pytest.mark.parametrize(
    ("inputs", "condition"),
    [
        ("bool m", "c = Not(m)"),
        ("bool m", "c = Identity(m)"),
        ("int64 m, int64 n", "k = Constant<value = int64 {7}>() p = Equal(m, k) q = Equal(n, k) c = And(p, q)"),
    ],
)
def test_a_switch_or_a_pair_of_inputs_opens_a_branch(tmp_path, inputs, condition):
    text = f"""<ir_version: 8, opset_import: ["" : 18]>
    g (float[2] x, {inputs}) => (float[2] y) {{
        {condition}
        y = If(c) <then_branch = a () => (float[2] z) {{ d = Sub(x, x) z = Sqrt(d) }},
                   else_branch = b () => (float[2] v) {{ v = Sin(x) }}>
    }}"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    (case,) = gaudit.check(tmp_path / "m.onnx", edges=True).cases
    assert case.verdict == "fail"
    assert not any("then_branch" in each.message and "not taken" in each.message for each in case.findings)
