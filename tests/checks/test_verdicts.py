"""Wrong gradients that are easy to excuse, and right ones that are easy to blame."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.autograd import Function
from torch.nn import functional as F

from gaudit import assert_gradients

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


@pytest.mark.slow
def test_one_tie_in_a_large_graph_excuses_nothing():
    def kernel(x, w):
        z = x @ w
        return np.maximum(z, 0), lambda g: ((g * (z > 0)) @ w.T, -3 * x.T @ (g * (z > 0)))

    random = np.random.default_rng(0)
    x = random.standard_normal((270_000, 16))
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


# Right gradients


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
