"""Wrong gradients that are easy to excuse, and right ones that are easy to blame."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import Function

import gaudit
from gaudit import assert_gradients
from gaudit.checks.kinks import pieces

D = torch.float64


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def verdict(function, *tensors, **keys):
    try:
        assert_gradients(function, *tensors, **keys)
    except AssertionError as error:
        return str(error).split()[0].lower()
    return "pass"


# Wrong gradients


def test_one_tie_in_a_large_graph_excuses_nothing(monkeypatch):
    monkeypatch.setattr(pieces, "ELEMENTS_FOR_PIECES", pieces.ELEMENTS_FOR_PIECES / 1000)  # So that this one is large.

    def kernel(x, w):
        z = x @ w
        return np.maximum(z, 0), lambda g: ((g * (z > 0)) @ w.T, -3 * x.T @ (g * (z > 0)))

    random = np.random.default_rng(0)
    x = random.standard_normal((270, 16))
    x[0] = 0
    assert verdict(kernel, x, random.standard_normal((16, 16)), graph="relu(x @ w)") == "fail"


def test_an_overflow_excuses_no_other_input():
    class Kernel(Function):
        @staticmethod
        def forward(ctx, x, w):
            ctx.save_for_backward(x, w)
            return x.exp(), w * w

        @staticmethod
        def backward(ctx, g, h):
            x, w = ctx.saved_tensors
            return g * x.exp(), w * torch.nan

    x, w = torch.tensor([0, 1, 2, 12.0]).half(), torch.tensor([1, 2, 3.0]).half()
    assert verdict(Kernel.apply, x, w, reference=lambda x, w: (x.exp(), w * w)) == "fail"


def test_allow_excuses_only_what_its_code_explains():
    calls = []

    def kernel(x):
        calls.append(None)
        return x * x, lambda g: (-6 * g * x * (1 + 1e-9 * len(calls)),)

    assert verdict(kernel, np.linspace(1, 2, 6), graph="x * x", allow=["nondeterministic"]) == "fail"


def test_a_model_that_turns_finite_inputs_into_nan_fails():
    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.qkv = nn.Linear(4, 12)

        def forward(self, x, mask):
            q, k, v = self.qkv(x).chunk(3, -1)
            return (q @ k.mT + torch.where(mask[:, None], 0, -torch.inf).to(x.dtype)).softmax(-1) @ v

    assert verdict(Attention(), torch.randn(2, 3, 4), torch.tensor([[True] * 3, [False] * 3])) == "fail"


@pytest.mark.parametrize(("three", "expected"), [(3, "pass"), (2, "fail")])
def test_a_wrong_constant_worth_one_percent_in_bfloat16(three, expected):
    class Geglu(Function):
        @staticmethod
        def forward(ctx, a, b):
            ctx.save_for_backward(a, b)
            return (F.gelu(a.float(), approximate="tanh") * b.float()).to(a.dtype)

        @staticmethod
        def backward(ctx, g):
            (a, b), c = (t.float() for t in ctx.saved_tensors), 0.7978845608028654
            t = (c * (a + 0.044715 * a**3)).tanh()
            slope = 0.5 * (1 + t) + 0.5 * a * (1 - t * t) * c * (1 + three * 0.044715 * a * a)
            return (g * b * slope).to(g.dtype), (g * 0.5 * a * (1 + t)).to(g.dtype)

    a, b = torch.randn(2, 4, 40).bfloat16()
    assert verdict(Geglu.apply, a, b, graph="gelu(a, approximate='tanh') * b") == expected


def test_a_sum_of_512_rows_kept_in_bfloat16():
    """Its error is noise, not bias."""

    class Bias(Function):
        forward = staticmethod(lambda ctx, x, b: x + b)
        backward = staticmethod(lambda ctx, g: (g, sum(g)))

    x, b = torch.randn(512, 40).bfloat16(), torch.randn(40).bfloat16()
    assert verdict(Bias.apply, x, b, reference=lambda x, b: x + b) == "fail"


def spoilt(function, change):
    """The function, with `change` applied to the gradient of its first input."""

    class Spoil(Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, g: change(g))

    return lambda x, *others: function(Spoil.apply(x), *others)


def only_in(dtype, function):
    def kernel(x, *others):
        assert x.dtype == dtype
        return function(x, *others)

    return kernel


def test_a_gradient_that_is_tiny_beside_another_is_not_taken_for_zero():
    def plain(x, w):
        return x**3, w * w

    x, w = 1e-6 * torch.randn(4, 8), 1e4 * torch.randn(8)
    assert verdict(spoilt(plain, torch.neg), x, w, reference=plain) == "fail"


def test_a_leak_beside_a_larger_gradient_is_not_taken_for_zero():
    def leaking(x, s):
        return (x - x.detach() + x.detach().sign()) * s

    x, s = torch.randn(32, 32).bfloat16(), torch.tensor(0.01).bfloat16()
    assert verdict(only_in(torch.bfloat16, leaking), x, s, reference=lambda x, s: x.sign() * s) == "fail"


def test_allowing_zeros_or_nan_excuses_nothing_else():
    x, keys = torch.randn(4, 8).bfloat16(), {"graph": "tanh(x)"}
    assert verdict(spoilt(torch.tanh, lambda g: 1e7 * g), x, allow=["spurious"], **keys) == "fail"
    assert verdict(spoilt(torch.tanh, lambda g: g * torch.nan), x, allow=["non-finite"], **keys) == "inconclusive"
    assert (
        verdict(spoilt(torch.tanh, lambda g: g / (torch.arange(8) > 0) * 1.03), x, allow=["non-finite"], **keys)
        == "fail"
    )


def test_an_input_whose_only_output_is_detached_has_no_verdict():
    assert verdict(lambda x, w: (x * x, (w * w).detach()), torch.randn(3), torch.randn(3)) == "inconclusive"


def test_a_mask_of_minus_infinity_excuses_no_other_nan():
    def kernel(x, mask):
        return (x + mask).softmax(-1) * x[:, :1].sqrt()

    x, mask = torch.tensor([[-1.0, 2], [1, 3]], requires_grad=True), torch.tensor([-torch.inf, 0])
    assert verdict(kernel, x, mask) == "fail"


def test_a_small_row_of_a_black_box():
    scale, sign = torch.tensor([[1], [1], [1e-3]]), torch.tensor([[1], [1], [-1]])
    assert verdict(spoilt(torch.square, lambda g: g * sign), (scale * torch.randn(3, 8)).bfloat16()) == "fail"


@pytest.mark.parametrize("has_reference", [True, False])
def test_undeclared_bfloat16_is_named(has_reference):
    def plain(x, w):
        return F.gelu(x @ w)

    def mixed(x, w):
        with torch.autocast("cpu", torch.bfloat16):
            return plain(x, w).to(x.dtype)

    keys = {"reference": plain} if has_reference else {}
    with pytest.raises(AssertionError, match=r"(?s)precision-loss.*compute:\s+bfloat16"):
        assert_gradients(mixed, torch.randn(4, 8), torch.randn(8, 8), **keys)


def test_a_factor_is_not_called_rounding_where_the_function_changes_fast():
    with pytest.raises(AssertionError, match="scaled"):
        assert_gradients(spoilt(torch.sin, lambda g: 1.0001 * g), 1e4 * torch.randn(32), reference=torch.sin)


def test_one_wrong_shape_leaves_the_other_gradients_checked():
    class Product(Function):
        forward = staticmethod(lambda ctx, x, w: x + w)
        backward = staticmethod(lambda ctx, g: (-g, g[0, :2]))

    with pytest.raises(AssertionError, match=r"(?s)wrong-shape.*sign-flipped"):
        assert_gradients(Product.apply, torch.randn(3, 4), torch.randn(4), graph="x + w")


def test_a_fault_of_the_reference_is_the_references():
    with pytest.raises(AssertionError, match="in the reference, the gradient of x is 2 times") as raised:
        assert_gradients(torch.sin, torch.randn(5), reference=spoilt(torch.sin, lambda g: 2 * g))
    assert "0.5 times" not in str(raised.value)


# Right gradients


def test_a_saturated_softmax_is_not_blamed():
    assert verdict(lambda x: x.softmax(-1), torch.tensor([20.0, 0, 1])) != "fail"


def test_stairs_are_not_taken_for_a_slope():
    def quantise(x, step):
        return (x / step).round() * step

    assert (
        verdict(quantise, 50 * torch.randn(64, 16, dtype=D), torch.tensor(0.01, dtype=D), reference=quantise) != "fail"
    )


def test_a_jump_at_an_edge_convicts_no_one():
    assert_gradients(lambda a: torch.linalg.qr(a), torch.randn(3, 3, dtype=D), edges=True)


def test_autocast_is_seen_in_the_dtype_of_the_output():
    def plain(x, w):
        return F.gelu(x @ w) @ w.T

    assert_gradients(
        torch.autocast("cpu", torch.bfloat16)(plain), torch.randn(4, 8), torch.randn(8, 8), reference=plain
    )


def test_autocast_behind_a_float32_output():
    def plain(x, w):
        return F.layer_norm(x + x @ w, [8])

    mixed = torch.autocast("cpu", torch.bfloat16)(plain)
    assert_gradients(mixed, torch.randn(4, 8), torch.randn(8, 8), reference=plain, compute="bfloat16")


def test_an_fft_against_itself():
    def convolve(u, k):
        return torch.fft.irfft(torch.fft.rfft(u, 32) * torch.fft.rfft(k, 32), 32)[..., :16]

    assert_gradients(convolve, torch.randn(2, 16), torch.randn(2, 16), reference=convolve)


def test_outputs_that_are_marked_as_having_no_gradient():
    assert_gradients(lambda x: torch.native_layer_norm(x, [3], None, None, 1e-5), torch.tensor([[1, 2, 4]], dtype=D))


def test_a_median_of_ties():
    assert_gradients(lambda x: x.median(0)[0], torch.zeros(3, dtype=D))


@pytest.mark.parametrize("function", [torch.relu, torch.floor])
def test_a_gradient_that_is_rightly_zero(function):
    assert_gradients(function, torch.tensor([-1.5, -2.999], dtype=D))


@pytest.mark.parametrize("seed", range(4))
def test_a_sum_that_cancels(seed):
    torch.manual_seed(seed)
    assert verdict(lambda x: F.layer_norm(x, [512]).sum(), torch.randn(10, 512)) != "fail"
    assert verdict(lambda x: (x - x.mean(-1, keepdim=True)).sum(), torch.randn(10, 512)) != "fail"


def test_an_output_that_is_too_coarse_to_move():
    assert verdict(lambda x: x.float() + 1e6, torch.tensor([0.5, 1, -0.7])) != "fail"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_kernel_that_reads_raw_memory_as_its_own_dtype(dtype):
    def raw(tensor):
        return tensor.contiguous().view(-1).view(dtype)[: tensor.numel()]

    class Tanh(Function):
        @staticmethod
        def forward(ctx, x):
            y = torch.zeros(x.shape, dtype=x.dtype)
            raw(y).copy_(raw(x).tanh())
            ctx.save_for_backward(y)
            return y

        @staticmethod
        def backward(ctx, g):
            (y,) = ctx.saved_tensors
            grad = torch.zeros_like(y)
            raw(grad).copy_(raw(g).float() * (1 - raw(y).float() ** 2))
            return grad

    assert verdict(Tanh.apply, torch.randn(4, 8).to(dtype)) != "fail"


def test_dropout_whose_mask_depends_on_the_dtype_as_on_cuda():
    def dropout(x):
        width = 16 // x.element_size()
        keep = torch.rand(x.numel(), 8, dtype=torch.float32)[: x.numel() // width, :width].reshape(x.shape) > 0.5
        return 2 * x * keep

    assert_gradients(dropout, torch.randn(8, 16), reference=dropout)


@pytest.mark.parametrize(("least", "verdict"), [(0, "pass"), (1e-4, "fail")])
def test_a_cross_entropy_that_drops_small_probabilities_fails_in_bfloat16(least, verdict):
    class Loss(torch.autograd.Function):
        @staticmethod
        def forward(ctx, logits, labels):
            ctx.save_for_backward(logits, labels)
            return F.cross_entropy(logits, labels, reduction="none")

        @staticmethod
        def backward(ctx, upstream):
            logits, labels = ctx.saved_tensors
            p = logits.float().softmax(-1)
            return (upstream[:, None] * (p * (p >= least) - F.one_hot(labels, p.shape[1]))).to(logits.dtype), None

    logits = 2 * torch.randn(4, 10_003, generator=torch.Generator().manual_seed(0)).bfloat16()
    assert gaudit.audit(Loss.apply, logits, torch.arange(4)).cases[0].verdict == verdict
