"""Places where a rule, a tie or the point itself could hide a fault. Each has a wrong gradient, and a right twin."""

import inspect

import pytest
import torch
from torch.nn import functional

import gaudit


def normal(*shape, seed=0, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def kernel(plain, spoil=None, gain=1.0):
    """`plain` out of autograd's sight, in float32 or wider. `spoil(gradients, upstream)` changes them in place."""

    def widened(tensors):
        return [each.float() if each.dtype in (torch.half, torch.bfloat16) else each for each in tensors]

    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *inputs):
            ctx.save_for_backward(*inputs)
            return torch.tensor(plain(*widened(inputs)).detach().numpy()).to(inputs[0].dtype)

        @staticmethod
        def backward(ctx, upstream):
            inputs, (upstream,) = widened(ctx.saved_tensors), widened([upstream])
            floats = [each for each in inputs if each.is_floating_point()]
            pull = torch.func.vjp(lambda *floats: plain(*floats, *inputs[len(floats) :]), *floats)[1]
            gradients = [gain * each for each in pull(upstream)]
            if spoil:
                spoil(gradients, upstream)
            return *gradients, *[None] * (len(inputs) - len(floats))

    def call(*inputs):
        return Kernel.apply(*inputs)

    call.__signature__ = inspect.signature(plain)
    return call


def verdicts(plain, spoil, *inputs, **keys):
    """Those of the right kernel and of the wrong one."""
    return tuple(gaudit.audit(kernel(plain, each), *inputs, **keys).cases[0].verdict for each in (None, spoil))


def setting(at, index, value):
    return lambda gradients, _: gradients[at].__setitem__(index, value)


def rms_norm(x):
    return x * (x * x).mean(-1, keepdim=True).rsqrt()


def naive_logsumexp(x):
    return x.exp().sum(-1).log()


@pytest.mark.parametrize("value", [0.0, torch.nan])
@pytest.mark.parametrize("truth", [{"reference": naive_logsumexp}, {"graph": "log(sum(exp(x), axis=-1))"}])
def test_a_truth_that_overflows_excuses_no_kernel_that_does_not(value, truth):
    x = normal(16, 32, dtype=torch.half)
    x[5, 7] = 12
    assert verdicts(naive_logsumexp, setting(0, 5, value), x, **truth) == ("pass", "fail")


@pytest.mark.parametrize("spoil", [setting(1, 0, 0.0), setting(1, 0, torch.nan), setting(0, (3, 0), torch.nan)])
def test_a_tie_costs_its_own_row_and_not_the_weights_that_it_shares(spoil):
    def experts(scores, weights):
        values, chosen = scores.topk(2, -1)
        return (values.softmax(-1)[..., None] * weights[chosen]).sum(1)

    scores = normal(64, 8)
    scores[3] = torch.tensor([1, 1, 2, 0, 0, 0, 0, 0])
    assert verdicts(experts, spoil, scores, normal(8, 4, seed=1), reference=experts) == ("pass", "fail")


def test_a_dropped_tail_of_a_black_box_is_no_narrow_constant():
    def loss(x, labels):
        return functional.cross_entropy(x, labels, reduction="none")

    x = 2 * normal(64, 2000)
    x[:, -5:] -= 3
    assert verdicts(loss, setting(0, (..., slice(-5, None)), 0.0), x.bfloat16(), torch.arange(64)) == ("pass", "fail")


@pytest.mark.slow
def test_the_upstream_of_a_large_tensor_has_a_range():
    def clipped(gradients, upstream):
        gradients[0] *= upstream.clamp(-2, 2) / upstream

    assert verdicts(rms_norm, clipped, normal(2100, 1024), reference=rms_norm) == ("pass", "fail")


@pytest.mark.parametrize(
    ("plain", "x"),
    [(lambda x, y: ((x - y) ** 2).mean(), normal(4, 8)), (lambda x, y: x.relu() * y, -(normal(4, 8) ** 2))],
)
def test_a_gradient_that_is_zero_at_the_point_is_audited_elsewhere(plain, x):
    assert verdicts(plain, lambda gradients, _: gradients[0].mul_(-7), x, x.clone(), reference=plain) == (
        "pass",
        "fail",
    )


def test_a_matrix_of_zeros_hides_no_term_of_another_gradient():
    def lora(x, a, b):
        return x + x @ a @ b

    inputs = normal(4, 8).requires_grad_(), normal(8, 2), torch.zeros(2, 8, requires_grad=True)
    assert verdicts(lora, lambda gradients, upstream: gradients[0].copy_(upstream), *inputs) == ("pass", "fail")


def test_one_row_of_a_batch_is_held_to_its_own_size_and_named():
    x = normal(4, 16, 32)
    x[3, 15] *= 300
    assert gaudit.audit(kernel(rms_norm), x.bfloat16(), reference=rms_norm).ok
    (finding,) = (
        gaudit.audit(kernel(rms_norm, setting(0, (3, 15), 0.0)), x.bfloat16(), reference=rms_norm).cases[0].findings
    )
    assert "in the row [3, 15]" in finding.message


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.half])
def test_the_stated_error_holds_for_a_kernel_that_rounds_as_its_reference_does(dtype):
    def cosine(x, y):
        return (x * y).sum(-1) / ((x * x).sum(-1) * (y * y).sum(-1)).sqrt()

    def audited(gain):
        def subject(x, y):
            if x.dtype != dtype:
                raise TypeError(x.dtype)
            return cosine(kernel(lambda x: x.clone(), gain=gain)(x), y)

        return gaudit.audit(subject, x, y, reference=cosine).cases[0]

    x, y = normal(8, 32, dtype=dtype), (normal(8, 32) + 0.3 * normal(8, 32, seed=1)).to(dtype)
    stated = next(each.detectable_error for each in audited(1).checks if (each.kind, each.input) == ("subject", "x"))
    assert audited(1 + 1.2 * stated).verdict != "pass"


def test_running_out_of_memory_in_a_dtype_that_gaudit_chose_is_not_the_kernels_fault():
    def silu(x):
        if x.dtype == torch.float64:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return x * x.sigmoid()

    x = normal(4, 4, dtype=torch.bfloat16)
    report = gaudit.audit(silu, x, reference=functional.silu)
    assert report.ok
    assert any("not checked again in float64" in each.message for each in report.cases[0].findings)
    wrong = gaudit.audit(lambda x: silu(kernel(lambda x: x.clone(), gain=1.05)(x)), x, reference=functional.silu)
    assert wrong.cases[0].verdict == "fail"


def test_zeros_that_are_no_input_leave_nothing_proven():
    zeros = torch.zeros(8, 2)
    report = gaudit.audit(kernel(lambda x: x @ zeros.to(x.dtype), gain=3), normal(4, 8))
    assert report.cases[0].verdict == "inconclusive"
