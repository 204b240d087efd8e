"""Faults that hide: in small slices, at one value, behind zeros, or under the name of rounding."""

import subprocess
import sys

import jax.numpy as jnp
import pytest
import torch
from torch import nn
from torch.nn import functional

import gaudit
from tests.checks.support import codes


def kernel(forward, backward, only=None):
    """A black box, which autograd cannot look into. It may take `only` one dtype."""

    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            if only and x.dtype is not only:
                raise TypeError(f"only {only}")
            ctx.save_for_backward(x)
            return torch.from_numpy(forward(x.detach().double()).numpy()).to(x.dtype)

        @staticmethod
        def backward(ctx, upstream):
            return backward(*ctx.saved_tensors, upstream)

    return Kernel.apply


def case(*arguments, **keys):
    return gaudit.audit(*arguments, **keys).cases[0]


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(1))


@pytest.mark.parametrize("rows", [16, 16384], ids=["whole", "sampled"])
@pytest.mark.parametrize(("gain", "verdict"), [(1, "pass"), (0.8, "fail")])
def test_small_columns_are_held_to_their_own_size(rows, gain, verdict):
    weights = torch.tensor([1.0] * 29 + [1e-3] * 3)
    gains = torch.tensor([1.0] * 29 + [gain] * 3)

    def forward(x):
        return x.sin() * weights.to(x.dtype)

    subject = kernel(forward, lambda x, upstream: upstream * (x.float().cos() * weights * gains), torch.bfloat16)
    found = case(subject, normal(rows, 32).bfloat16(), reference=forward)
    assert found.verdict == verdict
    assert verdict == "pass" or "the last 3 columns" in found.findings[0].message


def test_garbage_in_a_slice_that_should_be_empty_fails():
    used = torch.tensor([1.0, 1, 0, 1]).reshape(4, 1, 1)
    subject = kernel(lambda x: x * used, lambda x, upstream: upstream * used + 1e-3 * (1 - used), torch.bfloat16)
    (finding,) = case(subject, normal(4, 8, 8).bfloat16(), reference=lambda x: x * used.to(x.dtype)).findings
    assert (finding.code, "position 2 along axis 0" in finding.message) == ("spurious", True)


def test_a_wrong_branch_at_one_value_fails():
    def huber(x):
        return functional.huber_loss(x, torch.zeros_like(x), reduction="none", delta=3.5)

    def slope(x, upstream):
        return upstream * (x * (x.abs() < 3.5) + 3.5 * x.sign() * (x.abs() > 3.5))

    x = normal(65536).bfloat16()
    assert (x.abs() == 3.5).any()
    found = case(kernel(huber, slope, torch.bfloat16), x, reference=huber)
    assert (found.verdict, "precision-loss" in codes(found)) == ("fail", False)


def test_a_missing_term_is_no_loss_of_precision():
    def slope(x, upstream):
        y = x.softmax(-1)
        return y * upstream if x.dtype is torch.bfloat16 else y * (upstream - (upstream * y).sum(-1, keepdim=True))

    subject = kernel(lambda x: x.softmax(-1), slope)
    assert case(subject, normal(4, 8).bfloat16(), graph="softmax(x, -1)", allow=["precision-loss"]).verdict == "fail"


@pytest.mark.parametrize(("factor", "verdict"), [(2, "pass"), (3, "fail")])
def test_a_fault_behind_a_zero_weight_is_found(factor, verdict):
    down, up = nn.Linear(4, 2), nn.Linear(2, 4, bias=False)
    nn.init.zeros_(up.weight)
    square = kernel(torch.square, lambda x, upstream: factor * x * upstream)
    found = case(lambda x: x + up(square(down(x))), normal(5, 4))
    assert (found.verdict, codes(found, "note")) == (verdict, ["hidden-by-zeros"])
    assert not up.weight.any()


def test_an_empty_input_proves_nothing():
    assert case(kernel(torch.square, lambda x, upstream: upstream), torch.ones(0, 4)).verdict == "inconclusive"


def test_a_loss_does_not_turn_an_untried_check_into_a_pass():
    assert case(jnp.sin, jnp.linspace(0.1, 1, 6), threads=[1, 7], loss="sum(output)").verdict == "inconclusive"


class Language(nn.Module):
    def __init__(self, *, is_tied=False):
        super().__init__()
        self.embed, self.head = nn.Embedding(5, 3), nn.Linear(3, 5, bias=False)
        self.head.weight = self.embed.weight if is_tied else nn.Parameter(self.embed.weight.detach().clone())

    def forward(self, tokens):
        return self.head(self.embed(tokens))


@pytest.mark.parametrize("is_tied", [False, True])
def test_weights_must_be_tied_as_in_the_reference(is_tied):
    found = case(Language(is_tied=is_tied), torch.tensor([[0, 1]]), reference=Language(is_tied=not is_tied))
    assert (found.verdict, codes(found)) == ("fail", ["not-accumulated"])


def test_a_right_layer_is_not_blamed():
    model, tokens = Language(), torch.tensor([[0, 1], [2, 3]])
    found = case(lambda x: sum(model(part).mean() for part in x.chunk(2)), tokens, reference=lambda x: model(x).mean())
    assert (found.verdict, found.findings[0].node) == ("fail", None)


def test_a_live_audit_steps_no_optimizer_in_a_hook():
    layer, steps = nn.Linear(4, 2), []
    layer.bias.register_post_accumulate_grad_hook(steps.append)
    assert case(lambda x: layer(x), normal(5, 4)).verdict == "pass"
    layer(normal(5, 4)).sum().backward()
    assert len(steps) == 1


def test_a_full_device_is_no_wrong_gradient():
    def slope(x, upstream):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    assert codes(case(kernel(torch.square, slope), normal(8), graph="x * x")) == ["limit-exceeded"]
    with pytest.raises(gaudit.GauditError, match="memory"):
        gaudit.assert_gradients(kernel(torch.square, slope), normal(8), graph="x * x")


@pytest.mark.parametrize(("factor", "verdict"), [(2, "pass"), (2.1, "fail")])
def test_a_kernel_is_not_blamed_for_a_crash_in_a_dtype_that_gaudit_chose(tmp_path, factor, verdict):
    crash = "os.abort() if x.dtype == 'float64' else None"
    source = f"import os\ndef square(x):\n    {crash}\n    return x * x, lambda upstream: [{factor} * x * upstream]"
    (tmp_path / "k.py").write_text(source)
    (tmp_path / "s.yaml").write_text("inputs: {x: {shape: [8]}}\ndtype: float32\nsubject: {numpy: 'k.py:square'}")
    (found,) = gaudit.check(tmp_path / "s.yaml", allow_code=True).cases
    assert (found.verdict, codes(found, "note")) == (verdict, ["crashed"])


def test_optimised_python_gives_the_same_verdict():
    script = """
import gaudit, ml_dtypes, numpy as np
p = np.random.default_rng(0).uniform(0.3, 1, 64).astype(ml_dtypes.bfloat16)
def kernel(x):
    if x.dtype != p.dtype or abs(x.astype(float).sum() - p.astype(float).sum()) > 1e-6:
        raise ValueError("not normalised")
    y = np.exp(3 * x.astype(float))
    return y.astype(x.dtype), lambda upstream: [(0.95 * 3 * y * upstream.astype(float)).astype(x.dtype)]
print(gaudit.audit(kernel, p, graph="exp(3 * x)").cases[0].verdict)
"""
    assert subprocess.run([sys.executable, "-O", "-c", script], capture_output=True, text=True).stdout == "fail\n"
