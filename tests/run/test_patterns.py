import itertools
import random

import pytest

from gaudit.records.results import CaseResult, SweepPattern
from gaudit.run.patterns.rules import sweep_patterns

CUBE = {"m": range(1, 9), "k": range(1, 9), "n": range(1, 9)}


def sweep(variables, fails, name="s"):
    points = [dict(zip(variables, values, strict=True)) for values in itertools.product(*variables.values())]
    return [
        CaseResult(id="", file="a.yaml", name=name, params=point, verdict="fail" if fails(**point) else "pass")
        for point in points
    ]


@pytest.mark.parametrize(
    ("variables", "fails", "rule"),
    [
        (CUBE, lambda m, k, n: m % 2 == 0 and n % 2 == 0 and k != m, "m even, n even and k != m"),
        (CUBE, lambda m, k, n: k == 1, "k == 1"),
        (CUBE, lambda m, k, n: m > 4 and n % 2, "m >= 5 and n odd"),
        (CUBE, lambda m, k, n: n % k, "n not a multiple of k"),
        (CUBE, lambda m, k, n: k > n, "n < k"),
        (CUBE, lambda m, k, n: m == 1 or n == 1, "m == 1 or n == 1"),
        (CUBE, lambda m, k, n: m > 2 and k % 2 and n < 6 and m != n, "m >= 3, k odd, n <= 5 and n != m"),
        (CUBE, lambda m, k, n: (m > 5 and k == 2) or (k > 3 and n == 4), "(m >= 6 and k == 2) or (k >= 4 and n == 4)"),
        ({"n": range(1, 300)}, lambda n: n & (n - 1), "n not a power of two"),
        ({"n": range(1, 3000)}, lambda n: n > 1024 and n % 32, "n >= 1025 and n not a multiple of 32"),
        ({"t": ["f16", "f32", "f64"], "n": range(9)}, lambda t, n: t == "f16" and n > 3, "t == f16 and n >= 4"),
        ({"causal": [True, False], "p": [0.0, 0.1, 0.5]}, lambda causal, p: causal, "causal == True"),
        ({"s": [[2], [2, 3], [4, 5], [1, 1, 1], [7]]}, lambda s: len(s) > 1, "len(s) >= 2"),
        (CUBE, lambda m, k, n: (m, k, n) == (3, 4, 5), None),
        (CUBE, lambda m, k, n: (m, k, n) in ((3, 4, 5), (1, 7, 2)), None),
        ({"n": range(1, 50)}, lambda n: n in (17, 38), None),
        (CUBE, lambda m, k, n: True, None),
    ],
)
def test_the_rule(variables, fails, rule):
    assert sweep_patterns(sweep(variables, fails))[0].rule == rule


def test_one_exception_spoils_a_rule():
    results = sweep(CUBE, lambda m, k, n: m % 2 == 0 and (m, k, n) != (4, 3, 6))
    assert sweep_patterns(results)[0].rule is None


def test_random_failures_of_a_large_sweep_have_no_rule():
    draw = random.Random(0).random
    results = sweep({"a": range(50), "b": range(50), "c": range(40)}, lambda **point: draw() < 0.001)
    assert sweep_patterns(results)[0].rule is None


def test_each_sweep_with_failures_is_counted_alone():
    results = sweep({"n": range(8)}, lambda n: n % 2, "odd") + sweep({"n": range(8)}, lambda n: False, "clean")
    assert sweep_patterns(results) == (SweepPattern("a.yaml", "odd", 4, 8, "n odd"),)
