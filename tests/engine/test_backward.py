"""The recorded graph, the backward sweep and replay."""

import math

import numpy as np
import pytest

from gaudit.engine import Graph, Origin, as_tensor
from gaudit.engine.backward import gradients
from gaudit.engine.choices import floor, stop_gradient
from gaudit.engine.elementwise import exp, sin, where
from gaudit.engine.graph import PRIMITIVES
from gaudit.engine.matrices import cholesky, solve
from gaudit.engine.memory import memory_limit
from gaudit.engine.replay import FREE, SMOOTH, Replay
from gaudit.records.errors import LimitExceeded, Refusal
from tests.functions.support import SAMPLES, Recording, assert_derivatives_match_differences, record, slopes


def gradient(y, x):
    return gradients(x.graph, [(y, as_tensor(np.ones(y.shape)))], [x])[0]


def test_a_chain_of_3000_lines_needs_no_recursion():
    state, slope = 0.7, 1.0
    for _ in range(3000):
        state, slope = math.sin(state), slope * math.cos(state)
    assert slopes("x = sin(x)\n" * 3000, x=0.7)["x"] == pytest.approx(slope, rel=1e-12)


def test_a_value_used_twice_gets_both_gradients_in_linear_time():
    y = x = Graph().input("x", np.array(1.0))
    for _ in range(100):
        y = y + y
    assert gradient(y, x).value == 2.0**100
    assert len(x.graph.nodes) < 300


def test_broadcasting_is_undone():
    found = slopes("a * b", a=[[1], [2]], b=[1, 2, 3])
    assert (found["a"].tolist(), found["b"].tolist()) == ([[6], [6]], [3, 3, 3])


def test_several_outputs_add_their_gradients():
    assert slopes("h = 3 * x\nh, h, h * x", x=2)["x"] == 18


def test_no_path_gives_none_and_a_cancelled_one_zero():
    x = Graph().input("x", np.array(1.5))
    assert gradient(floor(x), x) is None
    assert gradient(stop_gradient(x), x) is None
    assert gradient(x - x, x).value == 0


def test_a_gradient_can_be_differentiated_again_and_again():
    x = Graph().input("x", np.array(0.3))
    y = exp(2 * x)
    for order in range(1, 5):
        y = gradient(y, x)
        assert y.value == pytest.approx(2**order * math.exp(0.6), rel=1e-14)


def test_backward_nodes_name_the_operator_that_they_came_from():
    graph = Graph()
    x = graph.input("x", np.array(1.0))
    graph.origin = Origin("sin")
    assert graph.nodes[gradient(sin(x), x).index].origin == Origin("sin", backward=True)


@pytest.mark.parametrize(("hold", "expected"), [(SMOOTH, [-1, 3]), (FREE, [0, 3]), ((), [0, 9])])
def test_a_replay_holds_what_it_is_told_to(hold, expected):
    x = Graph().input("x", np.array(1.0))
    y = where(x > 0, x * stop_gradient(x), 0.0)
    (values,) = Replay(x.graph, [x.index], [y.index], hold)({x.index: np.array([-1.0, 3.0])})
    assert values.tolist() == expected


def test_a_replay_runs_only_what_changed_and_is_wanted():
    graph = Graph()
    a, b = graph.input("a", np.array(1.0)), graph.input("b", np.array(2.0))
    exp(a)
    y = sin(a) * exp(b)
    assert [primitive.name for _, primitive, _ in Replay(graph, [a.index], [y.index]).steps] == ["sin", "mul"]


def test_one_bad_matrix_spoils_only_its_own_result():
    stack = as_tensor(np.array([[[4.0]], [[0.0]]]))
    np.testing.assert_equal(solve(stack, as_tensor(np.ones((2, 1, 1)))).value.ravel(), [0.25, np.nan])
    np.testing.assert_equal(cholesky(stack).value.ravel(), [2, np.nan])


def test_shapes_that_do_not_fit_are_named():
    with pytest.raises(Refusal, match=r"\[2\] and \[3\]"):
        as_tensor(np.ones(2)) + np.ones(3)


def test_the_memory_limit_counts_all_that_a_graph_holds():
    def record(steps):
        x = Graph().input("x", np.zeros(10_000))
        for _ in range(steps):
            x = sin(x)

    with memory_limit(1 << 22):
        record(3)
        with pytest.raises(LimitExceeded):
            record(100)


def test_the_samples_reach_the_rule_of_every_primitive():
    reached = set()
    for each in SAMPLES:
        (sample,) = each.values
        recording = record(sample)
        recording.gradients()  # The rules of these nodes run in the test to second order.
        reached.update(node.primitive for node in recording.graph.nodes)
    assert [each for each in PRIMITIVES.values() if each.rules and each not in reached] == []


@pytest.mark.parametrize(("name", "order"), [("tanh", 1), ("tanh_slope", 2)])
def test_the_comparison_with_differences_notices_a_rule_that_is_slightly_wrong(monkeypatch, name, order):
    primitive = PRIMITIVES[name]
    (rule,) = primitive.rules
    monkeypatch.setattr(primitive, "rules", [lambda *args: rule(*args) * (1 + 1e-6)])
    with pytest.raises(AssertionError, match=f"order {order}"):
        assert_derivatives_match_differences(Recording("tanh(x)", x=0.5))
