"""Values and slopes where textbook formulas lose their digits, against mpmath at 600 digits."""

import mpmath as mp
import numpy as np
import pytest

from gaudit.checks.audit import audit
from gaudit.records.options import Options
from gaudit.spec import case_from_mapping
from tests.functions.support import slopes, value


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def softplus(x):
    return mp.log1p(mp.exp(x))


def tanh_gelu(x):
    return x * (1 + mp.tanh(mp.sqrt(2 / mp.pi) * (x + mp.mpf(0.044715) * x**3))) / 2


TAILS = {
    "tanh(x)": (mp.tanh, [20, -20, 300, 1e-12]),
    "sigmoid(x)": (sigmoid, [40, -40, 700, -700]),
    "logsigmoid(x)": (lambda x: -softplus(-x), [40, 700, -1e4]),
    "softplus(x)": (softplus, [1e4, -40, -700, 19]),
    "silu(x)": (lambda x: x * sigmoid(x), [-40, -700, 1e4]),
    "mish(x)": (lambda x: x * mp.tanh(softplus(x)), [-40, -700, 1e4]),
    "gelu(x)": (lambda x: x * mp.ncdf(x), [-10, -30, 1e4, 1e-12]),
    "gelu(x, 'tanh')": (tanh_gelu, [-10, 1e4, 1e-12]),
    "elu(x)": (lambda x: x if x > 0 else mp.expm1(x), [1000, -1e-12, -50]),
    "expm1(x)": (mp.expm1, [1e-12, -50]),
    "log1p(x)": (mp.log1p, [1e-12, 1e200]),
    "erf(x)": (mp.erf, [6, 1e-12]),
    "erfc(x)": (mp.erfc, [20, -6]),
    "logit(x)": (lambda x: mp.log(x / (1 - x)), [0.5 + 1e-12]),
    "asin(x)": (mp.asin, [1 - 1e-12]),
    "acos(x)": (mp.acos, [1 - 1e-12]),
    "atanh(x)": (mp.atanh, [1 - 1e-12, 1e-12]),
    "asinh(x)": (mp.asinh, [1e200, -1e-12]),
    "acosh(x)": (mp.acosh, [1 + 1e-12, 1e200]),
    "rsqrt(x)": (lambda x: 1 / mp.sqrt(x), [1e-200, 1e200]),
    "reciprocal(x)": (lambda x: 1 / x, [1e-150, 1e150]),
    "logaddexp(x, 3)": (lambda x: mp.log(mp.exp(x) + mp.exp(3)), [1e4, -300]),
    "logsumexp(stack([x, 1e4]))": (lambda x: mp.log(mp.exp(x) + mp.exp(10000)), [1e4, 1e4 - 50, 2e4]),
    "logcumsumexp([0, x, 1e4], 0)[1]": (softplus, [-50, -700, 1e3]),
    "ctc_loss([[x, 0], [0, -1e3]], [1], 2, 1)": (lambda x: -mp.log(1 + (1 + mp.exp(x)) / mp.exp(1000)), [900, 2e3]),
    "softmax(stack([x, 1e4]), 0)[0]": (lambda x: sigmoid(x - 10000), [1e4, 1e4 - 300]),
    "log_softmax(stack([x, 1e4]), 0)[0]": (lambda x: -softplus(10000 - x), [1e4, -1e4]),
    "log_softmax(stack([x, 0, -3]), 0)[0]": (lambda x: x - mp.log(mp.exp(x) + 1 + mp.exp(-3)), [5, 8, 30, 50, 700]),
    "cross_entropy([[x, 2], [1, 2]], [0, 1], reduction='none')[0]": (lambda x: softplus(2 - x), [2, 10, 40, 600]),
    "cross_entropy([x, 0], 1)": (softplus, [-10, -40, -600]),
    "logsumexp([[0, x], [1, 1]], 1)[0]": (softplus, [-1, -10, -36, -600]),
    "norm(stack([x, 2 * x]))": (lambda x: mp.sqrt(5) * abs(x), [1e200, -1e-200]),
    "norm(stack([x, 2 * x]), 3)": (lambda x: mp.cbrt(9) * abs(x), [1e200, -1e-200]),
    "hypot(x, x)": (lambda x: mp.sqrt(2) * abs(x), [1e200, -1e-200]),
    "atan2(x, 1e-200)": (lambda x: mp.atan2(x, 1e-200), [3e-200]),
    "var(stack([x, 1e9, 1e9]))": (lambda x: 2 * (x - 10**9) ** 2 / 9, [1e9 + 0.125]),
    "x % 0.3": (lambda x: x % mp.mpf(0.3), [1e12, -1e12]),
}


@pytest.mark.parametrize(("graph", "x"), [(graph, x) for graph, (_, points) in TAILS.items() for x in points])
def test_value_and_slope_keep_their_digits(graph, x):
    exact = TAILS[graph][0]
    with mp.workdps(600):
        point = mp.mpf(x)
        step = abs(point) * mp.mpf(10) ** -60
        expected = [exact(point), (exact(point + step) - exact(point - step)) / (2 * step)]
    found = [value(graph, x=float(x)), slopes(graph, x=x)["x"]]
    np.testing.assert_allclose(found, [float(each) for each in expected], rtol=1e-12, atol=0)


def test_logarithms_are_exact_at_powers_of_their_base():
    assert value("log10(x)", x=[1e3, 1e15]).tolist() == [3, 15]
    assert value("log2(x)", x=[8.0, 2.0**29]).tolist() == [3, 29]


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
@pytest.mark.parametrize("gap", [8, 14, 30, 60])
def test_the_bound_allows_for_kernels_that_round_a_dominant_probability(dtype, gap):
    graph, inputs = "cross_entropy(x, [0, 0], reduction='none')", {"x": [[0, -gap, -gap - 1], [gap, 0.3, -0.4]]}
    (case,) = case_from_mapping({"graph": graph, "inputs": inputs, "dtype": dtype, "subject": "torch"}, Options())
    assert audit(case).verdict in ("pass", "inconclusive")
