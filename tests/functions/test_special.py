"""Special functions to second order, against mpmath where textbook formulas lose their digits."""

import mpmath as mp
import numpy as np
import pytest
import torch

from tests.functions.support import Recording, value

AWKWARD = {
    "lgamma": (lambda x: mp.log(abs(mp.gamma(x))), [1e-100, 1 + 1e-12, 2 - 1e-12, 1e100, -1e-12, -3 + 1e-12, -1000.25]),
    "digamma": (mp.digamma, [1e-50, 1e50, -1e-12, -1 + 1e-12, -1 - 1e-12, -40 + 1e-9, -1000.25, 0.25]),
    "erfinv": (mp.erfinv, [1e-100, 0.5, 1 - 1e-9, 1 - 2**-53, -1 + 1e-15]),
    "logit": (lambda x: mp.log(x / (1 - x)), [1e-100, 0.3, 1 - 2**-53]),
    "sinc": (mp.sincpi, [1e-100, 2**-52, 2**-23, -1e-4, 0.499, 0.501, 1 + 1e-12, -1e9 - 0.25]),
    "i0": (lambda x: mp.besseli(0, x), [1e-100, -1e-8, 7.9, -30, 712]),
}


def to_second_order(name, x):
    recording = Recording(f"{name}(x)", x=np.array(float(x)))
    found = list(recording.outputs)
    for _ in range(2):
        found.append(recording.pull_back(found[-1:], [np.ones(())])["x"])
    return [each.value for each in found]


@pytest.mark.parametrize(("name", "x"), [(name, x) for name, (_, points) in AWKWARD.items() for x in points])
def test_value_slope_and_curvature_keep_their_digits(name, x):
    with mp.workdps(330):
        point = mp.mpf(x)
        step = abs(point) * mp.mpf(10) ** -35
        below, at, above = (AWKWARD[name][0](point + side * step) for side in (-1, 0, 1))
        expected = [at, (above - below) / (2 * step), (above - 2 * at + below) / step**2]
    np.testing.assert_allclose(to_second_order(name, x), [float(each) for each in expected], rtol=2e-12, atol=0)


def test_the_limits_at_zero():
    np.testing.assert_allclose(to_second_order("sinc", 0), [1, 0, -(np.pi**2) / 3], rtol=1e-15)
    np.testing.assert_allclose(to_second_order("i0", 0), [1, 0, 0.5], rtol=1e-15)


@pytest.mark.parametrize("name", ["lgamma", "digamma", "erfinv", "logit"])
def test_poles_and_the_outside_of_a_domain_are_pytorchs(name):
    x = np.array([-np.inf, -2, -1, 0, 1, 2, np.inf, np.nan])
    np.testing.assert_allclose(value(f"{name}(x)", x=x), getattr(torch, name)(torch.tensor(x)), rtol=1e-14)
