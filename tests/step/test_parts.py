"""The verdict, the views of memory and the matching by value, each on its own."""

from types import SimpleNamespace

import pytest
import torch

from gaudit.checks.policy import RULES, Policy, Rule, share_of
from gaudit.checks.rounding.replayed import verdict_on
from gaudit.records.dtypes import PRECISIONS
from gaudit.step.inside.memory import view_of
from gaudit.step.matching import matches


def normal(*shape, seed=0):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def verdict_of(actual, true, noise, dtype="bfloat16"):
    errors = [noise * normal(*true.shape, seed=seed) for seed in (1, 2, 3)]
    return verdict_on(actual, true, errors, policy_of(dtype))


def policy_of(dtype):
    return Policy(PRECISIONS[dtype], share_of(PRECISIONS[dtype]), RULES, None, 0, at_edge=False)


@pytest.mark.parametrize("shape", [(), (3,), (64,), (2, 50), (300, 200), (8, 4, 3, 3)])
def test_noise_like_the_yardsticks_passes_and_a_larger_error_fails(shape):
    true = 1 + normal(*shape).abs()
    for seed in range(10, 30):
        assert verdict_of(true + 0.005 * normal(*shape, seed=seed), true, 0.005).verdict == "pass"
    assert verdict_of(1.2 * true, true, 0.005).verdict == "fail"


def test_one_wrong_row_or_component_fails_though_the_norm_hides_it():
    true = normal(400, 400)
    true[7] *= 0.05
    row, component = true.clone(), true.clone()
    row[7], component[3, 3] = 0, true[3, 3] + 1
    assert [verdict_of(each, true, 0.002).verdict for each in (true, row, component)] == ["pass", "fail", "fail"]


def test_noise_that_could_hide_a_quarter_is_inconclusive_unless_the_gradient_is_zero():
    true, noise = normal(50), 0.2 * normal(50, seed=5)
    assert verdict_of(true + noise, true, 0.2).verdict == "inconclusive"
    assert verdict_of(noise, 1e-14 * true, 0.2)[::3] == ("pass", {Rule.ZERO: 50})
    assert verdict_of(100 * noise, 1e-14 * true, 0.2).verdict == "fail"


def test_a_gradient_within_its_share_costs_no_replay():
    true = normal(20, 20)
    assert verdict_on(true.float(), true, map(pytest.fail, ["it was replayed"]), policy_of("float32")).verdict == "pass"


def test_a_truth_that_is_not_finite_convicts_only_a_gradient_that_is_not():
    finite, nan = torch.ones(3), torch.tensor([1, torch.nan, 1])
    pairs = (nan, finite), (nan, nan), (finite, nan)
    assert [verdict_of(*each, 0.0).verdict for each in pairs] == ["fail", "fail", "inconclusive"]


@pytest.mark.parametrize(
    "take",
    [
        lambda x: x.view(2, 3, 4).permute(2, 0, 1),
        lambda x: x.view(4, 6)[1:, ::2],
        lambda x: x[5],
        lambda x: x.view(1, 24, 1),
        lambda x: torch.view_as_complex(x.view(3, 4, 2)).T.conj(),
    ],
)
def test_a_view_reads_and_writes_what_pytorch_does(take):
    span = normal(24)
    view = view_of(take(span))
    assert view.read(span).equal(take(span))
    written = view.write(3 * take(span), 24, span)
    take(span).mul_(3)
    assert written.equal(span)


def piece(value, name="", corner=None):
    return SimpleNamespace(value=value, name=name, corner=corner)


def test_a_tensor_is_found_whole_as_a_shard_and_in_a_flat_copy():
    a, b = normal(4, 6).float(), normal(5, seed=1).float()
    others = [piece(a, "a"), piece(b, "b")]
    flat = torch.cat([a.flatten()[20:], b, torch.zeros(2)])
    for mine, count in (
        (piece(a.bfloat16()), 1),
        (piece(a[:, 3:]), 1),
        (piece(a[2:], "a", (2, 0)), 1),
        (piece(flat), 2),
    ):
        found = matches(mine, others)
        assert len(found) == count
        for each in found:
            assert each.mine.of(mine.value).equal(each.theirs.of(others[each.other].value).to(mine.value.dtype))
    assert matches(piece(a + 1, "a"), others) == []


def test_a_uniform_tensor_goes_by_its_name_and_is_else_a_guess():
    others = [piece(torch.zeros(4), name) for name in "ab"]
    found = [matches(piece(torch.zeros(4), name), others)[0] for name in "bc"]
    assert [(each.other, each.is_guess) for each in found] == [(1, False), (0, True)]
