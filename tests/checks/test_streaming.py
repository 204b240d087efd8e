"""The comparison reads large tensors in blocks, where they lie. It must give what NumPy gives for the whole."""

import jax.numpy as jnp
import numpy as np
import pytest
import torch

from gaudit.checks.errors import Nearby, Pair, difference, errors_of, norms_of, scatter_of, slice_norms

SHAPE = (3, 250, 200)
LIBRARIES = {"numpy": np.asarray, "torch": torch.from_numpy, "jax": jnp.asarray}


@pytest.fixture(scope="module")
def tensors():
    true, noise = np.random.default_rng(0).standard_normal((2, 2, np.prod(SHAPE)))
    actual = (true + 1e-3 * noise).astype(np.float32)
    actual[1, 140_000] += 1
    return actual, true


@pytest.mark.parametrize("library", LIBRARIES)
def test_norms_suspects_and_slices_are_those_of_the_whole(tensors, library):
    actual, true = tensors
    judged = np.arange(true.shape[1])[None] > 9
    pair = Pair([LIBRARIES[library](row) for row in actual], true, judged)
    error, true = (actual - true) * judged, true * judged
    norms = norms_of(pair, 0.01)
    np.testing.assert_allclose(norms.error.ravel(), np.linalg.norm(error, axis=1), rtol=1e-12)
    np.testing.assert_allclose(norms.along.ravel(), np.vecdot(error, true) / np.linalg.norm(true, axis=1), rtol=1e-9)
    assert errors_of(pair, norms, 0.01, np.full((2, 1), 0.1)).suspects.tolist() == [140_000]
    middle = np.sqrt(np.square(error).reshape(2, *SHAPE).sum((1, 3)))
    np.testing.assert_allclose(slice_norms(pair, SHAPE)[1][0], middle, rtol=1e-12)


@pytest.mark.parametrize("library", LIBRARIES)
def test_errors_nearby_are_parted_into_the_bias_and_the_noise_that_were_planted(tensors, library):
    (_, true), random = tensors, np.random.default_rng(1)
    bias = random.standard_normal(true.shape)
    rows = (
        [LIBRARIES[library](row.astype(np.float32)) for row in true + bias + 3 * random.standard_normal(true.shape)]
        for _ in range(4)
    )
    nearby = Nearby([difference(each, true, is_fine=False) for each in rows], *np.zeros((2, 4, 2, 1)))
    scatter = scatter_of(Pair(true + bias, true), nearby, np.arange(5))
    np.testing.assert_allclose([scatter.bias, scatter.noise / 3], true.shape[1] ** 0.5, rtol=0.03)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_no_square_overflows_or_vanishes(tensors, scale):
    actual, true = (scale * each.astype(float) for each in tensors)
    expected = np.linalg.norm(tensors[0] - tensors[1], axis=1)
    np.testing.assert_allclose(norms_of(Pair(actual, true)).error.ravel() / scale, expected, rtol=1e-9)
