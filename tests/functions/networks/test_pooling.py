import numpy as np
import pytest

from gaudit.engine import as_tensor
from gaudit.functions.pooling import max_pool
from tests.functions.networks.support import agree, on_engine, random_calls


def _window(draws, rank):
    stride = draws.one_of(draws.sizes(rank, 1, 3), draws.sizes(rank, 1, 3), [])
    kernel = draws.sizes(rank, 1, 4)
    widest = [size // 2 for size in np.resize(kernel, rank).tolist()]
    return f"{kernel}, {stride}, {draws.one_of(widest, widest, 0, draws.sizes(rank, 0, 1))}"


@pytest.mark.parametrize("rank", [1, 2, 3])
@random_calls
def test_max_pool(draws, rank):
    # With at least as many elements as the dilation, no window holds only padding: there PyTorch writes out of bounds.
    dilation = draws.sizes(rank, 1, 3)
    x = draws.coarse(*draws.batch(), 2, *draws.shape(rank, int(np.max(dilation)), 8))
    x[x < draws.one_of(-2, -2, 1)] = draws.one_of(-np.inf, np.nan)
    agree(f"max_pool{rank}d(x, {_window(draws, rank)}, {dilation}, {draws.flag()}, {draws.flag()})", x=x)


def test_a_window_of_only_padding_is_minus_infinity_and_sends_no_gradient():
    [output], [grad] = on_engine("max_pool1d(x, 2, 1, 1, 3)", {"x": np.array([[1.0, 2.0]])}, ["x"])
    assert output.tolist() == [[-np.inf]]
    assert grad.tolist() == [[0, 0]]


def test_max_pool_of_integers_never_picks_the_padding():
    values, positions = max_pool(as_tensor([-5, -7, -3]), 2, 1, [(1, 1)])
    assert values.value.tolist() == [-5, -5, -3, -3]
    assert positions.value.tolist() == [0, 0, 2, 2]


@pytest.mark.parametrize("rank", [1, 2, 3])
@random_calls
def test_avg_pool(draws, rank):
    divisor = f", {draws.one_of(None, None, None, 3, -2, 0)}" if rank > 1 else ""
    x = draws.normal(*draws.batch(), 2, *draws.shape(rank, 1 if rank < 3 else 4, 8))
    agree(f"avg_pool{rank}d(x, {_window(draws, rank)}, {draws.flag()}, {draws.flag()}{divisor})", x=x)


@random_calls
def test_adaptive_avg_pool(draws):
    height, width = draws.shape(2, 1, 9)
    size = draws.one_of((height, width), height, (None, width), [height, None])
    x = draws.normal(*draws.batch(), 2, *draws.shape(2, 1, 9))
    agree(f"adaptive_avg_pool2d(x, {size})", x=x)


def test_adaptive_avg_pool_to_nothing():
    [output], [grad] = on_engine("adaptive_avg_pool2d(x, (0, 2))", {"x": np.ones((2, 3, 3))}, ["x"])
    assert output.shape == (2, 0, 2)
    assert not grad.any()


def test_an_infinity_stays_in_its_own_adaptive_window():
    agree("adaptive_avg_pool2d(x, (1, 3))", x=np.array([[[1, 2, 3, 4, 5, 6, np.inf]]]))
