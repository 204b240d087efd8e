import numpy as np
import pytest
from hypothesis import assume

from tests.functions.networks.support import agree, on_engine, on_torch, random_calls, random_upstream

RANKS = {"linear": 1, "bilinear": 2, "trilinear": 3, "bicubic": 2, "lanczos": 2}


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "area", *RANKS])
@random_calls
def test_interpolate(draws, mode):
    rank = RANKS.get(mode) or draws.integer(1, 3)
    sizes = draws.shape(rank, 1, 30 // rank)
    if draws.flag():
        new = draws.shape(rank, 1, 30 // rank)
        target = f"size={draws.one_of(new, new[0])}"
    else:
        factors = tuple(draws.one_of(2, 0.5, 1, 3, 0.3, 0.75, 1.1, 1.5, 1.7, 2.1, 2.6) for _ in range(rank))
        recompute = draws.one_of(None, False, True)
        target = f"scale_factor={factors}, recompute_scale_factor={recompute}"
    corners = draws.one_of(None, False, True) if mode in RANKS else None
    antialias = mode == "lanczos" or (RANKS.get(mode) == 2 and draws.flag())
    x = draws.normal(draws.one_of(1, 2, 1, 0), draws.one_of(1, 2, 4), *sizes)
    text = f"interpolate(x, {target}, mode={mode!r}, align_corners={corners}, antialias={antialias})"
    assume(not _torch_contradicts_itself(text, x))
    agree(text, x=x)


def _torch_contradicts_itself(text, x):
    """Resizing is linear, so `upstream . output` equals `gradient . x`. In a few corners PyTorch's two do not."""
    try:
        [output], [grad] = on_torch(text, {"x": x}, ["x"], random_upstream)
    except (RuntimeError, ValueError):
        return False
    return abs(np.vdot(random_upstream(output.shape), output) - np.vdot(grad, x)) > 1e-9


@pytest.mark.parametrize(
    ("shape", "arguments"),
    [
        ((1, 1, 3), "scale_factor=1.3"),
        ((1, 1, 4), "size=82"),
        ((1, 1, 27), "scale_factor=2.3, mode='nearest-exact'"),
        ((1, 1, 3, 3, 2), "scale_factor=2.2"),
        ((1, 1, 4, 2), "scale_factor=(1.1, 1.3), mode='bicubic'"),
        ((1, 1, 2, 2), "scale_factor=(1.7, 1.1), mode='bilinear', antialias=True"),
    ],
)
def test_where_pytorch_has_a_wrong_gradient_we_give_the_true_one_of_its_output(shape, arguments):
    text, x = f"interpolate(x, {arguments})", np.random.default_rng(1).standard_normal(shape)
    units = np.eye(x.size).reshape(-1, *shape[1:])
    [jacobian], _ = on_torch(text, {"x": units}, ["x"], random_upstream)
    [output], [grad] = on_engine(text, {"x": x}, ["x"], random_upstream)
    jacobian = jacobian.reshape(x.size, -1)
    np.testing.assert_allclose(output.ravel(), x.ravel() @ jacobian, atol=1e-12)
    np.testing.assert_allclose(grad.ravel(), jacobian @ random_upstream(output.shape).ravel(), atol=1e-12)


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
@random_calls
def test_grid_sample(draws, mode):
    rank, batch = draws.one_of(2, 2, 3), draws.one_of(1, 2, 2, 0)
    shape = (batch, *draws.shape(rank, 1, 3), rank)
    # Multiples of a quarter land exactly on pixels, edges and mirrors.
    grid = draws.one_of(1.5 * draws.normal(*shape), draws.rng.integers(-14, 15, shape) / 4)
    padding = draws.one_of("zeros", "border", "reflection")
    x = draws.normal(batch, draws.integer(1, 2), *draws.shape(rank, 1, 5))
    agree(f"grid_sample(x, grid, {mode!r}, {padding!r}, {draws.one_of(None, False, True)})", x=x, grid=grid)


def test_a_point_outside_reads_zeros_even_beside_an_infinity():
    agree("grid_sample(x, grid)", x=np.full((1, 1, 2, 2), np.inf), grid=np.array([[[[3.0, 0.1], [-1e30, 0.1]]]]))
