"""How often, and at which values, an audit calls the user's code."""

from collections import Counter

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import gaudit
from tests.checks.support import codes
from tests.checks.test_faint_faults import case, kernel, normal

LARGE = (300, 512)


def test_one_forward_pass_of_a_large_reference_serves_all_upstreams():
    calls = Counter()

    def reference(x):
        calls[x.dtype] += 1
        return x.sin()

    subject = kernel(torch.sin, lambda x, upstream: upstream.float() * x.float().cos(), torch.bfloat16)
    assert case(subject, normal(*LARGE).bfloat16(), reference=reference).verdict == "pass"
    assert calls[torch.float64] == 3  # At the point, and for one difference.


def test_a_large_gradient_in_a_buffer_that_is_used_again_is_read_in_time():
    buffer = torch.empty(LARGE)
    subject = kernel(torch.sin, lambda x, upstream: torch.mul(upstream, x.cos(), out=buffer), torch.float32)
    assert case(subject, normal(*LARGE), reference=torch.sin).verdict == "pass"


def test_a_forward_pass_that_writes_to_a_buffer_is_not_used_twice():
    class Observer(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("scale", torch.ones(4))

        def forward(self, x):
            return x * self.scale.mul_(3)

    assert case(Observer(), normal(5, 4), reference=Observer()).verdict == "pass"


@pytest.mark.parametrize("inside", [np.float64, np.float32])
@pytest.mark.parametrize("gains", [1.1, [1] * 37 + [0] * 3], ids=["everywhere", "three columns"])
def test_a_black_box_is_refuted_in_500_calls(gains, inside):
    calls = []

    def tanh(x):
        calls.append(y := np.tanh(x.astype(inside)))
        return y, lambda upstream: [upstream * (1 - y * y) * gains]

    assert case(tanh, normal(6, 40).numpy()).verdict == "fail"
    assert len(calls) <= 500


@pytest.mark.parametrize("size", [32, 200_000])
@pytest.mark.parametrize("has_reference", [False, True])
@pytest.mark.parametrize(("gain", "verdict"), [(1, "pass"), (1.01, "fail")])
def test_probabilities_and_labels_stay_in_their_range(size, has_reference, gain, verdict):
    """On CUDA, a value outside it trips an assertion that ends the caller's context."""
    extremes = []

    def plain(p, labels):
        extremes.extend(each.item() for tensor in (p, labels) for each in tensor.detach().aminmax())
        return functional.binary_cross_entropy(p, labels, reduction="none")

    def loss(p, labels):
        return plain(Scaled.apply(p), labels)

    class Scaled(torch.autograd.Function):
        forward = staticmethod(lambda ctx, p: torch.from_numpy(p.detach().numpy().copy()))
        backward = staticmethod(lambda ctx, upstream: gain * upstream)

    p, labels = normal(2, size).mul(2).sigmoid()
    found = case(loss, p, labels.round(), **{"reference": plain} if has_reference else {})
    assert (found.verdict, min(extremes), max(extremes)) == (verdict, 0, 1)


def test_positive_values_stay_positive():
    least = []

    def root(x):
        least.append(x.min())
        return np.sqrt(x), lambda upstream: [upstream / (2 * np.sqrt(x))]

    assert case(root, np.geomspace(1e-9, 30, 50)).verdict == "pass"
    assert min(least) > 0


@pytest.mark.parametrize(("slope", "verdict"), [(0, "pass"), (1, "pass"), (2, "fail")])
@pytest.mark.parametrize("truth", [{}, {"reference": lambda x: torch.where(x >= 0, x, 0)}], ids=["none", "reference"])
def test_a_kink_at_the_end_of_the_range_is_seen_from_both_sides(truth, slope, verdict):
    subject = kernel(torch.relu, lambda x, upstream: upstream * torch.where(x == 0, slope, x > 0))
    assert case(subject, torch.tensor([0, 0.3, 0.7]), **truth).verdict == verdict


def test_a_tie_in_a_large_reference_is_found_once_the_subject_disagrees():
    x = normal(*LARGE)
    x[7, :2] = 9

    def last_of_the_largest(x):
        return x.gather(1, x.shape[1] - 1 - x.flip(1).argmax(1, keepdim=True))

    assert case(last_of_the_largest, x, reference=lambda x: x.gather(1, x.argmax(1, keepdim=True))).verdict == "pass"


def test_a_factor_that_a_large_references_own_error_could_excuse_does_not_pass():
    def reference(x):
        return x.sin() * ((torch.tensor(33, dtype=x.dtype) + 0.9) - 33)  # In bfloat16 that factor is 11% too large.

    def subject(gain):
        return kernel(lambda x: 0.9 * x.sin(), lambda x, g: 0.9 * gain * g.float() * x.float().cos(), torch.bfloat16)

    x = normal(*LARGE).bfloat16()
    (stated,) = (
        each.detectable_error
        for each in case(subject(1), x, reference=reference).checks
        if each.input and each.kind == "subject"
    )
    assert stated < 0.015
    assert case(subject(1 + stated), x, reference=reference).verdict == "inconclusive"


def test_vectors_with_other_signs_in_float64_are_no_fault():
    def factors(x):
        values, vectors = torch.linalg.eigh(x + x.T)
        return values, vectors * (-1 if x.dtype is torch.float64 and len(x) > 4 else 1)

    assert codes(gaudit.audit(factors, normal(4, 4), edges=True).cases[0]) == []
