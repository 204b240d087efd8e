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


@pytest.mark.parametrize("truth", TRUTHS)
def test_a_factor_on_all_components_is_named_from_the_sample(truth):
    (finding,) = audited(sine_with(1.5), torch.float32, **TRUTHS[truth]).findings
    assert (finding.code, "1.5 times" in finding.message) == ("scaled", True)


def test_the_place_of_a_fault_that_is_too_wide_for_the_sample_is_found_in_the_whole():
    gain = torch.ones(ROWS, COLUMNS)
    gain[:, 256:] = 0
    (finding,) = audited(sine_with(gain), torch.float32, reference=torch.sin).findings
    assert (finding.code, f"{ROWS * 768:,} of {ROWS * COLUMNS:,}" in finding.message) == ("missing", True)


def test_allowing_a_wide_fault_does_not_hide_one_other_component():
    gain = torch.ones(ROWS, COLUMNS)
    gain[:, 256:] = 0
    keys = {"reference": torch.sin, "allow": ["missing"]}
    assert audited(sine_with(gain), torch.float32, **keys).verdict == "pass"
    gain[100, 77] = 1.1
    assert audited(sine_with(gain), torch.float32, **keys).verdict == "fail"


@pytest.mark.parametrize(("share", "verdict"), [(0.5, "pass"), (1.0, "fail")])
def test_ties_between_neighbours_in_a_large_tensor_may_share_their_gradient(share, verdict):
    def larger(x):
        first, second = x.unbind(-1)
        moves = share * (x - x.detach()).sum(-1)
        return torch.where(first == second, first.detach() + moves, x.amax(-1))

    x = torch.randn(60_000, 2, generator=torch.Generator().manual_seed(0)).bfloat16()
    x[::100, 1] = x[::100, 0]
    assert gaudit.audit(larger, x, graph="max_pool1d(x[None], 2)[0, :, 0]").cases[0].verdict == verdict


@pytest.mark.parametrize("truth", [{}, {"graph": "max_pool2d(x, 2)"}], ids=["none", "graph"])
@pytest.mark.parametrize("shares", [True, False])
def test_a_few_ties_in_a_large_tensor_may_not_each_get_the_whole_gradient(truth, shares):
    def spread(y):
        return y.repeat_interleave(2, -1).repeat_interleave(2, -2)

    class Pool(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            assert x.dtype is torch.bfloat16 or not truth  # Beside a graph, no wider run helps.
            y = torch.max_pool2d(x, 2)
            ctx.wins = (x == spread(y)).to(x.dtype)
            return y

        @staticmethod
        def backward(ctx, upstream):
            counts = 4 * torch.nn.functional.avg_pool2d(ctx.wins, 2)
            return ctx.wins * spread(upstream / counts if shares else upstream)

    x = torch.randn(1, 4, 200, 200, generator=torch.Generator().manual_seed(0)).bfloat16()
    x = x if truth else x.float()
    assert gaudit.audit(Pool.apply, x, **truth).cases[0].verdict == ("pass" if shares else "fail")
