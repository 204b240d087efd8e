"""What is chosen for the inputs and axes that the user leaves open."""

import numpy as np
import pytest

from gaudit.checks.preparation import build, working_on
from tests.checks.models.support import assert_quiet_pass, checked
from tests.checks.support import case_of
from tests.onnx_import.support import save_text

TABLE = "float[5] table = {1, 2, 3, 4, 5}"


@pytest.fixture
def generated(tmp_path):
    def generate(graph, **keys):
        case = case_of(onnx=str(save_text(tmp_path, graph)), **keys)
        with working_on(case):
            problem, _ = build(case, {})
        return {name: each.values for name, each in problem.inputs.items()}

    return generate


def test_indices_cover_their_table(generated):
    ids = generated(f"(int64[n] ids) => (y) <{TABLE}> {{ y = Gather(table, ids) }}", dims={"n": 200})["ids"]
    assert set(ids) == set(range(5))


def test_shifted_indices_stay_in_range(generated):
    graph = f"(int64[200] ids) => (y) <{TABLE}, int64 two = {{2}}> {{ at = Add(ids, two) y = Gather(table, at) }}"
    assert set(generated(graph)["ids"]) == {0, 1}


def test_indices_into_a_single_row(generated):
    assert not generated("(int64[4] ids) => (y) <float[1] table = {1}> { y = Gather(table, ids) }")["ids"].any()


def test_axes_that_are_named_by_a_formula(generated):
    graph = """(float[batch, "past + new"] whole, float[batch, past] a, float[batch, new] b) => (y)
        { joined = Concat <axis = 1> (a, b)  y = Mul(joined, whole) }"""
    assert generated(graph, dims={"past": 3})["whole"].shape == (2, 11)


def test_sizes_grow_until_a_window_fits(generated):
    graph = "(float[n, 1, time] x) => (y) { y = AveragePool <kernel_shape = [400]> (x) }"
    assert generated(graph)["x"].shape == (1, 1, 512)


def test_given_inputs_size_the_others(generated):
    graph = "(float[n, m] a, float[m, n] b) => (y) { y = MatMul(a, b) }"
    assert generated(graph, inputs={"a": [[1, 2, 3]]})["b"].shape == (3, 1)


@pytest.mark.parametrize("name", ["src_mask", "key_padding_mask"])
def test_a_mask_that_marks_what_is_left_out(generated, name):
    graph = f"""(float[2, 4] x, bool[2, 4] {name}) => (y) <float lowest = {{-inf}}>
        {{ scores = Where({name}, lowest, x)  y = Softmax(scores) }}"""
    assert generated(graph)[name].tolist() == [[False] * 4, [False, False, False, True]]


def test_lengths_are_those_of_the_sequences(generated):
    graph = "(float[2, 7] x, int64[2] x_lengths) => (y) { y = Identity(x) }"
    assert generated(graph)["x_lengths"].tolist() == [7, 7]


def test_positive_values_are_a_fallback_that_is_reported(tmp_path):
    result = checked(save_text(tmp_path, "(float[20] x) => (y) { y = Log(x) }"))
    assert_quiet_pass(result)
    assert result.chosen == {"x": "float32 [20], uniform from 0.1 to 0.9, as the output is not finite otherwise"}


@pytest.mark.parametrize("labels", [{"shape": [2]}, [3, 0]])
def test_the_labels_of_a_loss_need_no_dtype(generated, labels):
    graph = "(float[2, 4] x) => (y) { y = Tanh(x) }"
    made = generated(graph, inputs={"labels": labels}, loss="cross_entropy(y, labels)")["labels"]
    assert (made.dtype, set(made) <= set(range(4))) == (np.int64, True)


def test_a_bound_that_is_not_reached_is_only_a_note(tmp_path):
    result = checked(save_text(tmp_path, "(float[4] x) => (y) <float top = {50}> { y = Clip(x, , top) }"))
    assert [(each.code, each.severity, each.input) for each in result.findings] == [("blocked", "note", "top")]


def test_integers_that_are_no_indices_vary(generated):
    counts = generated("(int32[200] n) => (y) { y = Cast<to = 1>(n) }")["n"]
    assert set(counts) == set(range(1, 10))
    one_hot = (
        "(int32[200, 1] n) => (y) <int32[3] codes = {20, 21, 22}> { hot = Equal(n, codes)  y = Cast<to = 1>(hot) }"
    )
    assert set(generated(one_hot)["n"].ravel()) == {20, 21, 22}


def test_integers_that_decide_a_shape_stay(generated):
    assert generated("(float[1] x, int64[2] shape) => (y) { y = Expand(x, shape) }")["shape"].tolist() == [1, 1]


def test_axes_named_with_a_question_mark_need_not_agree(generated):
    graph = '(float["?", "?"] x) => (y) { y = Tanh(x) }'
    assert generated(graph, inputs={"x": [[1, 2, 3]]})["x"].shape == (1, 3)


@pytest.mark.parametrize("node", ["local.Unknown(y)", "MatMul(y, y)"])
def test_a_node_that_the_outputs_do_not_need_is_no_obstacle(tmp_path, node):
    path = save_text(tmp_path, f"(float[2, 3] x) => (other, y) {{ y = Tanh(x)  other = {node} }}")
    assert [checked(path, outputs=outputs).verdict for outputs in (None, ["y"], [1])] == ["error", "pass", "pass"]


def test_the_unnamed_axis_of_a_recurrent_state_is_the_batch(generated):
    made = generated("(float[?, ?] x, float[4, ?, 3] state) => (y, z) { y = Tanh(x)  z = Tanh(state) }")
    assert (made["x"].shape, made["state"].shape) == ((2, 8), (4, 2, 3))
