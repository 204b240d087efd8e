"""What a recording says beyond its values: origins, types, blocked and singular gradients, and limits."""

import numpy as np
import onnx
import pytest

from gaudit.engine import Origin, as_tensor
from gaudit.engine.graph import Role
from gaudit.engine.memory import memory_limit
from gaudit.engine.replay import FREE, Replay
from gaudit.onnx_import import cut_model, load_model, record_model, recorder
from gaudit.onnx_import.ops import control
from gaudit.records.errors import GauditError, LimitExceeded, Refusal
from tests.onnx_import.support import onnxruntime_outputs, run_file, save_text

X = {"x": np.array([1, -2, 3], np.float32)}
ONES = {"y": np.ones(3)}


def run_body(folder, body, inputs=X, functions="", **settings):
    return run_file(save_text(folder, f"(float[3] x) => (float[] y) {{ {body} }} {functions}"), inputs, **settings)


def stored_types(run):
    return {run.graph.nodes[index].origin.name: dtype for index, dtype in run.graph.stored.items()}


def loop(trips, step="next = Mul(state, x)"):
    """`trips` is a count, or None for a loop with no end."""
    return f"""count = Constant <value_int = {trips or 0}> ()
        [loop] y, all = Loop({'count, ""' if trips is not None else '"", ""'}, x) <
            body = g (int64 i, bool going, float[3] state) => (bool going, float[3] next, float[3] each) {{
                {step} each = Neg(state) }}>"""


def test_each_result_is_stored_in_its_own_type_or_the_override(tmp_path):
    body = "half = Cast <to = 10> (x) square = Mul(half, half) y = Cast <to = 11> (square)"
    assert stored_types(run_body(tmp_path, body)) == {"half": "float16", "square": "float16", "y": "float64"}
    overridden = stored_types(run_body(tmp_path, body, dtype="bfloat16"))
    assert overridden == {"half": "bfloat16", "square": "bfloat16", "y": "float64"}  # A Cast to a wide type holds.


def test_a_constant_that_the_type_cannot_hold_is_rounded_too(tmp_path):
    body = "tiny = Constant <value_float = 1e-12> () safe = Add(x, tiny) y = Div(x, safe)"
    zeros = {"x": np.zeros(3, np.float32)}
    assert run_body(tmp_path, body, zeros).rounded()["y"].tolist() == [0, 0, 0]
    assert np.isnan(run_body(tmp_path, body, zeros, dtype="float16").rounded()["y"]).all()


def test_shapes_are_floored_in_the_models_own_type(tmp_path):
    body = "scale = Constant <value_float = 0.7> () size = Mul(x, scale) y = Floor(size)"
    assert run_body(tmp_path, body, {"x": np.array([10, 20, 5], np.float32)}).values["y"].tolist() == [7, 14, 3]


def test_local_functions_pass_attributes_on_and_keep_the_callers_name(tmp_path):
    functions = """<domain: "local", opset_import: ["": 21]> Leaky <slope: float = 0.5> (p, unused) => (q) {
        [relu] q = LeakyRelu <alpha: float = @slope> (p) }"""
    run = run_body(tmp_path, "[a] h = local.Leaky(x) [b] y = local.Leaky <slope = 0.25> (h)", functions=functions)
    assert run.gradients(ONES)["x"].tolist() == [1, 0.125, 1]
    assert {Origin("LeakyRelu", "a > relu"), Origin("LeakyRelu", "b > relu")} < {n.origin for n in run.graph.nodes}


def test_a_standard_function_body_is_one_node(tmp_path):
    run = run_body(tmp_path, "[shrink] y = Shrink <bias = 1.0, lambd = 1.5> (x)")
    assert run.values["y"].tolist() == [0, -1, 2]
    assert {node.origin for node in run.graph.nodes[1:]} == {Origin("Shrink", "shrink")}


def test_a_loop_is_unrolled(tmp_path):
    run = run_body(tmp_path, loop(3))
    assert run.gradients(ONES)["x"].tolist() == [4, -32, 108]
    assert Origin("Mul", "loop[2] > next") in {node.origin for node in run.graph.nodes}
    assert run_body(tmp_path, loop(0) + " z = Identity(all)").values["y"].tolist() == [1, -2, 3]


@pytest.mark.parametrize("trips", [10**12, None])
def test_a_loop_past_the_limit_is_refused(tmp_path, monkeypatch, trips):
    monkeypatch.setattr(control, "MAX_TRIPS", 100)
    with pytest.raises(LimitExceeded, match=r"node 'loop' \(Loop\): .* 100 trips"):
        run_body(tmp_path, loop(trips, "next = Identity(state)"))


def test_the_nodes_of_all_loops_count_together(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_NODES_RUN", 100)
    with pytest.raises(LimitExceeded, match="runs over 100 nodes"):
        run_body(tmp_path, loop(60))


def test_sequences_and_optionals(tmp_path):
    body = """parts = SplitToSequence(x) fewer = SequenceErase(parts)
        zero = Constant <value_int = 0> () wrapped = Optional(x) whole = OptionalGetElement(wrapped)
        more = SequenceInsert(fewer, whole, zero)
        squares = SequenceMap(more) <body = g (float[] item) => (float[] square) { square = Mul(item, item) }>
        y = ConcatFromSequence <axis = 0> (squares)"""
    run = run_body(tmp_path, body)
    assert run.values["y"].tolist() == [1, 4, 9, 1, 4]
    assert run.gradients({"y": np.ones(5)})["x"].tolist() == [4, -8, 6]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("at = Constant <value_int = 3> () y = Gather(x, at)", "node 'y' (Gather): index 3 is out of range"),
        ("y = Gather(x, x)", "node 'y' (Gather): its input 1 must hold integers"),
        ("s = Shape(x) y = Add(x, s)", "must have one type, not float32 and int64"),
        ("y = DepthToSpace <blocksize = 2> (x)", "node 'y' (DepthToSpace): its attributes do not fit"),
        ('y = Gelu <approximate = "erf"> (x)', "approximate must be one of none, tanh, not 'erf'"),
        ("y = com.microsoft.Attention(x, x)", "node 'y' (Attention): its attribute 'num_heads' is missing"),
        ("y = com.microsoft.FusedMatMul(x)", "node 'y' (FusedMatMul): its input 'b' is missing"),
        ("y = com.microsoft.QuickGelu(x, x)", "it has 2 inputs, and at most 1 are supported"),
        (loop(2, "next = MatMul(state, i)"), "node 'loop[0] > next' (MatMul)"),
    ],
)
def test_a_failure_names_its_node(tmp_path, body, cause):
    with pytest.raises(Refusal) as caught:
        run_body(tmp_path, body)
    assert cause in caught.value.message
    assert caught.value.location.file.endswith(".onnx")


def test_a_huge_constant_is_refused_before_it_is_made(tmp_path):
    with pytest.raises(LimitExceeded, match="ConstantOfShape"):
        run_body(tmp_path, "s = Constant <value_ints = [1000000, 1000000, 1000]> () y = ConstantOfShape(s)")


@pytest.mark.parametrize("operator", ["ReduceL2", "Sqrt"])
def test_a_root_at_zero_has_no_finite_gradient(tmp_path, operator):
    run = run_body(tmp_path, f"y = {operator}(x)", {"x": np.zeros(3, np.float32)})
    assert not np.isfinite(run.gradients(run.random_upstreams())["x"]).any()


@pytest.mark.parametrize("operator", ["Elu", "Selu", "Celu", "Softplus", "Mish", "Gelu", "LogSoftmax", "Softsign"])
def test_activations_have_finite_gradients_in_the_tails(tmp_path, operator):
    run = run_body(tmp_path, f"y = {operator}(x)", {"x": np.array([-1000, 0, 1000], np.float32)})
    assert np.isfinite(run.gradients(ONES)["x"]).all()


def test_log_softmax_keeps_the_digits_of_a_probability_close_to_one(tmp_path):
    run = run_body(tmp_path, "y = LogSoftmax(x)", {"x": np.array([0, 50, 0], np.float32)})
    assert run.values["y"][1] == pytest.approx(-2 * np.exp(-50), rel=1e-12, abs=0)
    assert run.gradients({"y": np.eye(3)[1]})["x"] == pytest.approx(np.exp(-50) * np.array([-1, 2, -1]), 1e-12, abs=0)


@pytest.mark.parametrize(("fmod", "expected"), [(0, np.remainder), (1, np.fmod)])
@pytest.mark.parametrize("divisor", [3.0, -3.0])
def test_mod_is_exact_where_the_quotient_is_large(tmp_path, fmod, expected, divisor):
    x = np.array([1e20, -1e20, 7], np.float32)
    run = run_body(tmp_path, f"b = Constant <value_float = {divisor}> () y = Mod <fmod = {fmod}> (x, b)", {"x": x})
    assert run.values["y"].tolist() == expected(x, divisor).tolist()


@pytest.mark.parametrize(
    "quantizer",
    [
        "scale = Constant <value_float = 0.1> () zero = Constant <value = int8 {0}> ()"
        "q = QuantizeLinear(x, scale, zero)",
        "q, scale, zero = DynamicQuantizeLinear(x)",
    ],
)
def test_quantizing_blocks_the_gradient_at_a_node_that_can_be_named(tmp_path, quantizer):
    run = run_body(tmp_path, f"{quantizer} y = DequantizeLinear(q, scale, zero)")
    np.testing.assert_allclose(run.values["y"], X["x"], atol=0.02)
    assert run.gradients(ONES)["x"] is None
    assert {node.origin.name for node in run.graph.nodes if node.primitive and node.primitive.role is Role.CHOOSES} == {
        "q"
    }


def test_random_operators_draw_from_the_seed_and_their_name(tmp_path):
    text = """(float[4000] x) => (float[] a, float[] b, float[] u, float[] coin, float[] kept, int32[] picks) {
        a = RandomNormalLike <mean = 3.0, scale = 2.0> (x) b = RandomNormal <shape = [4000]> ()
        u = RandomUniformLike <low = 1.0, high = 2.0> (x) coin = Bernoulli(x)
        rate = Constant <value_float = 0.75> () on = Constant <value = bool {1}> () kept = Dropout(x, rate, on)
        odds = Constant <value = float[1, 2] {1, 4}> () logits = Log(odds)
        picks = Multinomial <sample_size = 4000> (logits) }"""
    path, inputs = save_text(tmp_path, text), {"x": np.full(4000, 0.25, np.float32)}
    first, again, other = (run_file(path, inputs, seed=seed).values for seed in (0, 0, 1))
    for name, mean in {"a": 3, "b": 0, "u": 1.5, "coin": 0.25, "kept": 0.25, "picks": 0.8}.items():
        assert abs(first[name].mean() - mean) < 5 * first[name].std() / np.sqrt(4000)
        assert np.array_equal(first[name], again[name])
        assert not np.array_equal(first[name], other[name])
    assert abs(np.corrcoef(first["a"], first["b"])[0, 1]) < 0.1


def test_a_replay_makes_data_dependent_choices_anew(tmp_path):
    run = run_body(tmp_path, "zero = Constant <value_float = 0.0> () mask = Greater(x, zero) y = Compress(x, mask)")
    index = run.tensors["x"].index
    replay = Replay(run.graph, [index], [run.outputs["y"].index], hold=FREE)
    assert replay({index: np.array([[-1.0, 5, 6], [7, 8, -9]])})[0].tolist() == [[5, 6], [7, 8]]


CHAIN = """(float[n] x, float[n] other) => (float[n] y) <float[1] w = {2}, float[1] unused = {3}> {
    a = Neg(x) b = Mul(a, w) [third] c = Add(b, x) y = Add(c, other) }"""


def test_watch_sees_each_value_of_the_main_graph(tmp_path):
    model, seen = load_model(save_text(tmp_path, CHAIN)), {}
    tensors = {name: as_tensor([1.0]) for name in model.dtypes}
    record_model(model, tensors, None, seed=0, watch=lambda name, x, origin: seen.update({origin.name: x.value.item()}))
    assert seen == {"a": -1, "b": -1, "third": 0, "y": 1}


def test_a_cut_is_a_valid_model_of_the_nodes_between(tmp_path):
    cut = cut_model(save_text(tmp_path, CHAIN), ["c"], {"a": np.ones(3), "other": np.ones(3)})
    onnx.checker.check_model(cut, full_check=True)
    assert [node.op_type for node in cut.graph.node] == ["Mul", "Add"]
    assert [weight.name for weight in cut.graph.initializer] == ["w"]
    onnx.save(cut, path := tmp_path / "cut.onnx")
    inputs = {"a": np.ones(3, np.float32), **X}
    assert onnxruntime_outputs(path, inputs)["c"].tolist() == run_file(path, inputs).values["c"].tolist() == [3, 0, 5]
    with pytest.raises(GauditError, match="no value 'z'"):
        cut_model(path, ["z"], {})


def test_roi_align_breaks_ties_on_the_side_of_its_kinks(tmp_path):
    graph = """(double[1,1,10,10] x, double[1,4] rois) => (y) <int64[1] image = {0}> { y = RoiAlign
        <mode = "max", output_height = 5, output_width = 5, sampling_ratio = 2,
         coordinate_transformation_mode = "output_half_pixel"> (x, rois, image) }"""
    path, x = save_text(tmp_path, graph), np.random.default_rng(0).random((1, 1, 10, 10))
    rois, step = np.array([[0.0, 5, 4, 9]]), np.array([1 / np.pi, 1, 1 / np.pi, 1])
    here, beside = (run_file(path, {"x": x, "rois": at}) for at in (rois, rois + 1e-7 * step))
    slope = (beside.values["y"] - here.values["y"]).sum() / 1e-7
    assert here.gradients({"y": np.ones((1, 1, 5, 5))})["rois"][0] @ step == pytest.approx(slope, rel=1e-5)


@pytest.mark.parametrize(
    "body",
    [
        "s = SplitToSequence(wide) y = SequenceLength(s)",
        "s = SplitToSequence<keepdims = 0>(wide) y = SequenceLength(s)",
        "roi = Constant<value = float[1, 5] {0, 0, 0, 0, 0}>() y = MaxRoiPool<pooled_shape = [200, 200]>(x, roi)",
    ],
)
def test_the_parts_of_a_tensor_count_against_the_memory_limit(tmp_path, body):
    widen = "shape = Constant<value_ints = [100000, 1, 1, 1]>() wide = Expand(x, shape)"
    path = save_text(tmp_path, f"(float[1, 1, 1, 1] x) => (y) {{ {widen} {body} }}")
    with memory_limit(20 << 20), pytest.raises(LimitExceeded, match="parts"):
        run_file(path, {"x": np.ones((1, 1, 1, 1))})
