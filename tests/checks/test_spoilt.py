"""Whatever the function, scale, dtype, truth and keys: a spoilt gradient never passes, and its twin never fails."""

import os

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from gaudit.checks.preparation import build
from tests.checks.support import audited, case_of, codes, torch_subject

FUNCTIONS = {
    "x * w": lambda x, w: x * w,
    "tanh(x) * w": lambda x, w: x.tanh() * w,
    "sigmoid(x + w)": lambda x, w: (x + w).sigmoid(),
    "gelu(x) * w": lambda x, w: F.gelu(x) * w,
    "relu(x @ w)": lambda x, w: (x @ w).relu(),
    "softmax(x * w, axis=1)": lambda x, w: (x * w).softmax(1),
    "logsumexp(x + w, 1)": lambda x, w: (x + w).logsumexp(1),
    "layer_norm(x, x.shape[1:], w)": lambda x, w: F.layer_norm(x, x.shape[1:], w),
    "x * rsqrt(mean(x * x, axis=1, keepdims=True) + 1e-6) * w": (
        lambda x, w: x * (x.square().mean(1, True) + 1e-6).rsqrt() * w
    ),
    "max(x * w, axis=1)": lambda x, w: (x * w).amax(1),
    "cumsum(x, 0) * sin(w)": lambda x, w: x.cumsum(0) * w.sin(),
    "mean((x - w) ** 2)": lambda x, w: (x - w).square().mean(),
    "mean(x * x) + 1e-4 * sum(w * w)": lambda x, w: x.square().mean() + 1e-4 * w.square().sum(),
    "exp(x) / (1 + abs(w))": lambda x, w: x.exp() / (1 + w.abs()),
}
KEYS = [{}, {}, {}, {"allow": ["nondeterministic", "mutates-input"]}, {"compute": "tf32"}, {"upstream": 3}]
DRAWS = int(os.environ.get("GAUDIT_FUZZ_EXAMPLES", 60))


class Spoil(torch.autograd.Function):
    @staticmethod
    def forward(context, x, factor):
        context.factor = factor
        return x.clone()

    @staticmethod
    def backward(context, upstream):
        return context.factor * upstream, None


def drawn(seed):
    random = np.random.default_rng(seed)

    def pick(options):
        return options[random.integers(len(options))]

    graph, scale, rows, width = pick(list(FUNCTIONS)), pick([1e-6, 0.02, 1, 1, 5, 300]), pick([1, 6, 40]), pick([3, 32])
    inputs = {"x": {"shape": [rows, width], "fill": f"{scale} * normal"}, "w": {"shape": [width]}}
    truth = pick([{"graph": graph}, {"reference": torch_subject(FUNCTIONS[graph])}, {}])
    keys = {"inputs": inputs, "dtype": pick(["float64", "float32", "float16", "bfloat16"]), "seed": seed}
    return FUNCTIONS[graph], keys | truth | pick(KEYS), pick("xw"), pick([-1, 1.5, 0, np.nan])


def overflows(function, keys):
    """Whether plain PyTorch gives a gradient that is not finite, which is a true fault of the twin."""
    inputs = build(case_of(**keys | {"graph": None, "reference": None}, subject=torch_subject(function)), {})[0].inputs
    x, w = (torch.tensor(each.values).to(getattr(torch, keys["dtype"])).requires_grad_() for each in inputs.values())
    output = function(x, w)
    return not all(each.isfinite().all() for each in torch.autograd.grad(output, [x, w], torch.full_like(output, 3)))


@pytest.mark.fuzz
@pytest.mark.parametrize("seed", range(DRAWS))
def test_a_spoilt_gradient_never_passes_and_its_twin_never_fails(seed):
    function, keys, name, factor = drawn(seed)

    def spoilt(x, w):
        return function(Spoil.apply(x, factor), w) if name == "x" else function(x, Spoil.apply(w, factor))

    twin, result = (audited(subject=torch_subject(each), **keys) for each in (function, spoilt))
    is_zero = any("zero" in check.excused for check in twin.checks if check.input == name)
    assert result.verdict != "pass" or (is_zero and np.isfinite(factor)), (keys, name, factor)  # Twice zero is right.
    assert twin.verdict != "fail" or (codes(twin)[0] == "non-finite" and overflows(function, keys)), (
        keys,
        twin.findings,
    )
