from typing import get_args

import numpy as np
import pytest

from gaudit.functions.quantiles import Method
from tests.functions.support import Recording, as_torch_code, assert_close, assert_same_as_torch, normal, value

SHARES = np.arange(17) / 16


@pytest.mark.parametrize("method", get_args(Method))
def test_each_method_is_numpys(method):
    for count in (1, 2, 4, 5, 8):
        x = normal((3, count))
        x[0, 0] = np.nan
        assert_close(
            value(f"quantile(x, q, 1, method='{method}')", x=x, q=SHARES), np.quantile(x, SHARES, 1, method=method)
        )


@pytest.mark.parametrize(("axis", "shape"), [(1, (4,)), (0, (3, 4)), (None, (3, 4)), ((1, 0), (4, 3))])
def test_weights_are_numpys(axis, shape):
    x, weights = normal((3, 4)), np.resize([0.0, 1, 2, 5, 1], shape)
    found = value(f"quantile(x, q, {axis}, method='inverted_cdf', weights=w)", x=x, q=SHARES, w=weights)
    assert_close(found, np.quantile(x, SHARES, axis, method="inverted_cdf", weights=weights))


def test_a_nan_is_the_median():
    x = np.array([[1, np.nan, 2], [3, 1, 2]])
    assert_close(value("median(x, 1)", x=x), [np.nan, 2])
    assert np.isnan(value("median(x)", x=x))


def test_with_torch_in_front_the_median_is_the_lower_one():
    text = "torch.median(x)"
    assert_same_as_torch(Recording(text, x=[4.0, 1, 2, 2, 7, 5]), as_torch_code(text))
