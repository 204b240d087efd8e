import numpy as np
import pytest
import torch

from gaudit.engine import as_tensor
from gaudit.functions.convolution import convolve, convolve_transposed
from tests.functions.networks.support import agree, random_calls


@pytest.mark.parametrize("rank", [1, 2, 3])
@random_calls
def test_conv(draws, rank):
    groups, channels, filters = draws.shape(3, 1, 2)
    padding = draws.one_of(draws.sizes(rank, 0, 2), draws.sizes(rank, 0, 2), "same", "valid")
    stride = draws.one_of(1, draws.sizes(rank, 1, 3))
    agree(
        f"conv{rank}d(x, w, b, {stride}, {padding!r}, {draws.sizes(rank, 1, 2)}, groups={groups})",
        x=draws.normal(*draws.batch(), groups * channels, *draws.shape(rank, 2, 7)),
        w=draws.normal(groups * filters, channels, *draws.shape(rank, 1, 3)),
        b=draws.maybe(groups * filters),
    )


@pytest.mark.parametrize("rank", [1, 2])
@random_calls
def test_conv_transpose(draws, rank):
    groups, channels, filters = draws.shape(3, 1, 2)
    stride, padding, extra = draws.sizes(rank, 1, 4), draws.sizes(rank, 0, 2), draws.sizes(rank, 0, 2)
    agree(
        f"conv_transpose{rank}d(x, w, b, {stride}, {padding}, {extra}, {groups}, {draws.sizes(rank, 1, 3)})",
        x=draws.normal(*draws.one_of((1,), (2,), ()), groups * channels, *draws.shape(rank)),
        w=draws.normal(groups * channels, filters, *draws.shape(rank, 1, 3)),
        b=draws.maybe(groups * filters),
    )


def test_conv_transpose_of_an_empty_batch():
    agree("conv_transpose2d(x, w, b, 2)", x=np.ones((0, 2, 3, 3)), w=np.ones((2, 3, 2, 2)), b=np.ones(3))


@random_calls
def test_the_cores_pad_each_end_on_its_own(draws):
    (top, bottom), (left, right) = padding = [draws.shape(2, 0, 2), draws.shape(2, 0, 2)]
    x, w = draws.normal(1, 2, 4, 5), draws.normal(2, 2, 3, 2)
    ours = convolve(as_tensor(x), as_tensor(w), None, (2, 1), padding, 1, 1)
    padded = torch.nn.functional.pad(torch.tensor(x), (left, right, top, bottom))
    np.testing.assert_allclose(ours.value, torch.conv2d(padded, torch.tensor(w), stride=(2, 1)), atol=1e-12)

    ours = convolve_transposed(as_tensor(x), as_tensor(w), None, 2, padding, 1, 1, 1)
    full = torch.conv_transpose2d(torch.tensor(x), torch.tensor(w), stride=2, output_padding=1)
    np.testing.assert_allclose(ours.value, torch.nn.functional.pad(full, (-left, -right, -top, -bottom)), atol=1e-12)
