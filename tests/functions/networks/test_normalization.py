import numpy as np
import pytest
import torch

from tests.functions.networks.support import agree, on_engine, random_calls


@random_calls
def test_layer_norm(draws):
    shape = draws.shape(draws.integer(1, 3))
    x = draws.normal(*draws.shape(draws.integer(0, 2), 0, 3), *shape)
    agree(f"layer_norm(x, {shape}, w, b, {draws.one_of(1e-5, 0.5)})", x=x, w=draws.maybe(*shape), b=draws.maybe(*shape))


@random_calls
def test_rms_norm(draws):
    shape = draws.shape(draws.integer(1, 3), 2)
    x = draws.normal(*draws.shape(draws.integer(0, 2), 0, 3), *shape) * draws.one_of(1, 1e-8)
    agree(f"rms_norm(x, {list(shape)}, w, {draws.one_of(None, 1e-5, 0.5)})", x=x, w=draws.maybe(*shape))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_the_default_eps_of_rms_norm_follows_the_dtype(dtype):
    x = np.array([1, -2, 3]) * 2.0**-13
    [output], _ = on_engine("rms_norm(x, [3])", {"x": x}, [], dtype=dtype)
    theirs = torch.rms_norm(torch.tensor(x).to(getattr(torch, dtype)), [3])
    np.testing.assert_allclose(output, theirs.double(), rtol=2 * torch.finfo(theirs.dtype).eps)


@random_calls
def test_group_norm(draws):
    channels = draws.one_of(2, 4, 6)
    x = draws.normal(draws.integer(1, 3), channels, *draws.shape(draws.integer(0, 3)))
    weight = draws.maybe(channels)
    bias = None if weight is None else draws.maybe(channels)
    agree(f"group_norm(x, {draws.integer(1, 3)}, w, b, {draws.one_of(1e-3, 0.5)})", x=x, w=weight, b=bias)


@random_calls
def test_batch_norm(draws):
    channels, has_statistics = draws.integer(1, 3), draws.one_of(True, True, False)
    agree(
        f"batch_norm(x, mean, var, w, b, {draws.flag()}, 0.3, {draws.one_of(1e-3, 0.5, 0.0)})",
        constants=["mean", "var"],
        x=draws.normal(draws.integer(1, 4), channels, *draws.shape(draws.integer(0, 3), 1, 3)),
        mean=draws.normal(channels) if has_statistics else None,
        var=np.exp(draws.normal(channels)) if has_statistics else None,
        w=draws.maybe(channels),
        b=draws.maybe(channels),
    )


@pytest.mark.parametrize(
    "text", ["batch_norm(x, None, None, w, training=True)", "group_norm(x, 1, w)", "layer_norm(x, [2], w)"]
)
def test_an_empty_batch(text):
    agree(text, x=np.ones((0, 2, 2)), w=np.ones(2))


@random_calls
def test_normalize(draws):
    shape = draws.shape(draws.integer(0, 3))
    p, dim = (
        draws.one_of(2, 1, 2.0, 3, 1.5, "inf", "-inf", 0),
        draws.one_of(-1, 0, 1, None, *[(0, -1), [0]] * bool(shape)),
    )
    x = draws.one_of(draws.normal(*shape), draws.coarse(*shape))
    agree(f"normalize(x, {p}, {dim}, {draws.one_of(1e-12, 0.9, 1.3)})", x=x)
