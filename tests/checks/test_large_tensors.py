"""Samples and glances make a large audit quick. They must hide no fault."""

import pytest
import torch

import gaudit

ROWS, COLUMNS = 160, 1024  # Large enough to be sampled, and for differences to be costly.
pytestmark = pytest.mark.slow
TRUTHS = {"reference": {"reference": torch.sin}, "graph": {"graph": "sin(x)"}, "none": {}}


def sine_with(gain):
    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return torch.from_numpy(x.detach().double().sin().numpy()).to(x.dtype)  # Autograd cannot follow this.

        @staticmethod
        def backward(ctx, upstream):
            (x,) = ctx.saved_tensors
            return (upstream.double() * x.double().cos() * gain).to(x.dtype)

    return Sine.apply


def audited(function, dtype, **keys):
    x = torch.rand(ROWS, COLUMNS, generator=torch.Generator().manual_seed(0)).to(dtype) - 0.5
    return gaudit.audit(function, x, **keys).cases[0]


@pytest.mark.parametrize("truth", TRUTHS)
def test_one_wrong_component_of_a_large_tensor_is_found(truth):
    gain = torch.ones(ROWS, COLUMNS)
    gain[100, 777] = 1.1
    result = audited(sine_with(gain), torch.bfloat16, **TRUTHS[truth])
    assert result.verdict == "fail"
    assert result.findings[0].worst[0].position == (100, 777)


@pytest.mark.parametrize("truth", TRUTHS)
def test_the_error_that_a_large_pass_states_is_detected_when_it_is_spread_over_all_components(truth):
    result = audited(sine_with(1.0), torch.bfloat16, **TRUTHS[truth])
    stated = min(
        check.detectable_error for check in result.checks if check.detectable_error and check.kind == "subject"
    )
    assert (result.verdict, stated < 0.03) == ("pass", True)
    assert audited(sine_with(1 + stated), torch.bfloat16, **TRUTHS[truth]).verdict == "fail"


@pytest.mark.parametrize(("slope", "verdict"), [(0.5, "pass"), (3.0, "fail")])
def test_one_kink_in_a_large_function_is_seen(slope, verdict):
    class Rectifier(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.relu()

        @staticmethod
        def backward(ctx, upstream):
            (x,) = ctx.saved_tensors
            return upstream * torch.where(x == 0, slope, x > 0)

    x = torch.randn(ROWS, COLUMNS, generator=torch.Generator().manual_seed(0))
    x[7, 7] = 0
    assert gaudit.audit(Rectifier.apply, x, reference=torch.relu).cases[0].verdict == verdict


def test_one_lost_component_is_not_taken_for_rounding():
    gain = torch.ones(ROWS, COLUMNS)
    gain[100, 777] = 0
    assert audited(sine_with(gain), torch.bfloat16, reference=torch.sin).findings[0].code == "missing"


def test_a_row_that_is_slightly_off_is_no_measure_of_a_wider_runs_rounding():
    gain = torch.ones(ROWS, 1)
    gain[-1] = 1.02
    assert audited(sine_with(gain), torch.bfloat16, reference=torch.sin).verdict == "fail"
