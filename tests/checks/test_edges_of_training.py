"""Edges that training brings: confident predictions, far rows, layouts under the compiler, and what sizes cost."""

import copy
import json
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import onnx
import pytest
import torch
from torch.nn import functional

import gaudit
from gaudit.checks.audit import audit
from gaudit.engine.graph import PRIMITIVES
from gaudit.records.case import SubjectSpec
from gaudit.run.shrinking.shrinker import write_repro
from tests.checks.support import CORPUS, audited, cases_in, check_of, codes, numpy_subject, only, torch_subject
from tests.checks.test_other_calls import PROGRAM, function_of

MATRIX, PAIR = {"x": {"shape": [3, 4]}}, {"a": {"shape": [3, 4]}, "b": {"shape": [3, 4]}}
REPORTS = {case.name: case for case in cases_in(CORPUS / "reports" / "hidden.yaml")}


@pytest.mark.slow
@pytest.mark.parametrize("name", REPORTS)
def test_each_reported_bug_fails_and_its_fix_passes(name):
    assert audit(REPORTS[name]).verdict == "fail"
    assert audit(REPORTS[name]._replace(args={"fixed": True})).verdict == "pass"


def cross_entropy(rounds_early):
    def forward(ctx, logits, labels):
        ctx.save_for_backward(logits, labels)
        return functional.cross_entropy(logits.double(), labels, reduction="sum").to(logits.dtype)

    def backward(ctx, g):
        logits, labels = ctx.saved_tensors
        p = logits.double().softmax(1).to(logits.dtype if rounds_early else torch.float64)
        return (g * (p - functional.one_hot(labels, p.shape[1]).movedim(-1, 1))).to(logits.dtype), None

    return function_of(forward, backward)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize(("shape", "labels"), [([6, 20], [6]), ([2, 20, 3], [2, 3])])
@pytest.mark.parametrize("rounds_early", [False, True])
def test_a_probability_that_is_rounded_too_early_shows_at_a_confident_prediction(rounds_early, shape, labels, dtype):
    inputs = {"x": {"shape": shape}, "y": {"shape": labels, "range": [0, 19], "dtype": "int64"}}
    keys = {"subject": torch_subject(cross_entropy(rounds_early)), "dtype": dtype, "edges": only("large")}
    result = audited("cross_entropy(x, y, reduction='sum')", inputs, **keys)
    assert [each.edge[:9] for each in result.findings if each.severity == "error"] == ["confident"] * rounds_early


@pytest.mark.parametrize(("threshold", "verdict"), [(0, "pass"), (2**-9, "fail")])
def test_a_fused_loss_gets_confident_predictions_too(threshold, verdict):
    def loss(hidden, weight, y):
        logits = hidden @ weight.T
        if logits.requires_grad:  # It skips the whole batch if no gradient is large.
            logits.register_hook(lambda g: g * (g.abs().max() > threshold * upstream[0].abs()))
        total, upstream = functional.cross_entropy(logits, y, reduction="sum"), []
        if total.requires_grad:
            total.register_hook(lambda g: upstream.insert(0, g))
        return total

    inputs = {"h": {"shape": [4, 24]}, "w": {"shape": [6, 24]}, "y": {"value": [0, 5, 2, 2], "dtype": "int64"}}
    graph = "cross_entropy(h @ w.T, y, reduction='sum')"
    result = audited(graph, inputs, subject=torch_subject(loss), edges=only("large"))
    assert result.verdict == verdict
    assert all("confident predictions in h" in each.edge for each in result.findings)


def by_offsets(kind):
    """Return a function that reads a matrix as a kernel does, at offsets of this type from its first element."""

    def read(address, strides, shape, dtype):
        offsets = (np.tensordot(strides, np.indices(shape), 1)).astype(kind).astype(np.int64)
        size = np.dtype(dtype).itemsize
        cells = (np.ctypeslib.ctypes.string_at(address + int(at) * size, size) for at in offsets.flat)
        return np.frombuffer(b"".join(cells), dtype).reshape(shape).copy()

    return read


@pytest.mark.parametrize("kind", [np.int64, np.int32])
@pytest.mark.parametrize("operand", ["x", "the upstream"])
@pytest.mark.parametrize("graph", ["sin(x)", None])
def test_an_offset_that_wraps_is_layout_dependent(kind, operand, graph):
    def read(tensor, name):
        reader = by_offsets(kind if name == operand else np.int64)
        return torch.from_numpy(reader(tensor.data_ptr(), tensor.stride(), tensor.shape, np.float64))

    def backward(ctx, g):
        return read(g, "the upstream") * read(ctx.saved_tensors[0], "x").cos()

    subject = torch_subject(function_of(lambda ctx, x: ctx.save_for_backward(x) or x.sin(), backward))
    result = audited(graph, MATRIX, subject=subject, edges=only("layouts"))
    far = ("layout-dependent", f"{operand} with rows so far apart that an offset passes 2**31")
    assert [(each.code, each.edge) for each in result.findings] == [far] * (kind is np.int32)


def test_numpy_code_gets_far_rows_too():
    def sine(x):
        seen = by_offsets(np.int32)(x.ctypes.data, np.array(x.strides) // 8, x.shape, x.dtype)
        return np.sin(x), lambda g: [g * np.cos(seen)]

    assert codes(audited("sin(x)", MATRIX, subject=numpy_subject(sine), edges=only("layouts"))) == ["layout-dependent"]


@pytest.mark.parametrize("function", [lambda x: x.as_strided([1], [1]), lambda x: copy.deepcopy(x.detach())])
def test_the_memory_between_far_rows_is_not_filled(function):
    subject = torch_subject(lambda x: x.sin() + 0 * function(x))
    result = audited("sin(x)", MATRIX, subject=subject, dtype="float16", edges=only("layouts"))
    assert (result.verdict, "1 too large (layouts)" in check_of(result, "edges").method) == ("pass", True)


@pytest.mark.slow
@pytest.mark.parametrize("is_right", [True, False])
def test_layouts_are_tried_under_the_compiler(is_right):
    @torch.library.custom_op(f"gaudit_test::sine_{is_right}", mutates_args=())
    def sine(x: torch.Tensor) -> torch.Tensor:
        return x.sin().contiguous()

    def backward(ctx, g):
        (x,) = ctx.saved_tensors
        is_traced = type(x) is not torch.Tensor
        return g * (x.T.reshape(x.shape) if is_traced and not (is_right or x.is_contiguous()) else x).cos()

    sine.register_fake(lambda x: x.new_empty(x.shape))
    sine.register_autograd(backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs))
    keys = {"subject": torch_subject(lambda x: sine(x)), "dtype": "float32", "edges": only("layouts")}
    assert audited("sin(x)", MATRIX, **keys).verdict == "pass"
    result = audited("sin(x)", MATRIX, modes=["compiled"], **keys)
    assert [each.message[:9] for each in result.findings] == ["compiled:"] * (not is_right)
    assert not is_right or check_of(result, "edges").excused["other-modes"]


def distances(x, sizes):
    sizes.append(len(x) * x.shape[0] * x.shape[1])
    return ((x[:, None] - x[None]) ** 2).sum((1, 2))


@pytest.mark.parametrize("kind", ["numpy", "torch", pytest.param("jax", marks=pytest.mark.slow)])
def test_a_size_is_judged_by_what_the_code_allocates(kind):
    sizes = []

    def in_numpy(x):
        return distances(x, sizes), lambda g: [2 * ((g[:, None] + g)[..., None] * (x[:, None] - x[None])).sum(1)]

    subject = SubjectSpec(kind, in_numpy if kind == "numpy" else lambda x: distances(x, sizes))
    result = audited(None, {"x": {"shape": [4, 12]}}, subject=subject, edges=only("sizes"))
    assert (result.verdict, "2 too large" in check_of(result, "edges").method) == ("pass", True)
    assert max(sizes) == 128 * 128 * 12


@pytest.mark.parametrize("graph", ["a @ b", None])
def test_outputs_that_grow_faster_than_inputs_stay_within_the_budget(graph):
    sizes = []

    def product(a, b):
        sizes.append(a.size // 4 * b.size // 4)
        assert (a.shape[-1], b.shape[-1], len(a), sizes[-1] < 4e6) == (4, 2, 2, True)
        return a @ b, lambda g: [(g @ b.mT).sum(1, keepdims=True), (a.mT @ g).sum(0)]

    inputs = {"a": {"shape": [2, 1, 3, 4]}, "b": {"shape": [3, 4, 2]}}
    assert audited(graph, inputs, subject=numpy_subject(product), edges=only("sizes")).verdict == "pass"
    assert 128 * 128 * 4 <= max(sizes) < 2.5e6


@pytest.mark.parametrize(("width_of", "verdict"), [(lambda x: x.shape[-1], "pass"), (lambda x: 4, "fail")])
def test_a_size_that_is_built_in_fails_beside_a_reference(width_of, verdict):
    keys = {
        "subject": torch_subject(lambda x: x.sum(-1) / width_of(x)),
        "reference": torch_subject(lambda x: x.mean(-1)),
    }
    assert audited(None, MATRIX, edges=only("sizes"), **keys).verdict == verdict


@pytest.mark.parametrize(
    ("subject", "reference", "verdict"),
    [
        (lambda x, w: x[:, :4].sin(), lambda x, w: x.sin(), "fail"),
        (lambda x, w: torch.cat([w, x[0]])[2:][: x.shape[1]], lambda x, w: torch.cat([w, x[0]])[2:], "pass"),
    ],
)
def test_another_shape_is_a_fault_only_on_the_axis_that_changes(subject, reference, verdict):
    keys = {"subject": torch_subject(subject), "reference": torch_subject(reference), "edges": only("sizes")}
    assert audited(None, MATRIX | {"w": {"shape": [2]}}, **keys).verdict == verdict


@pytest.mark.parametrize(("last", "verdict"), [(torch.clone, "pass"), (torch.log, "fail")])
def test_an_overflow_may_spread_only_where_the_true_output_has_one(last, verdict):
    def kernel(x):
        return last(x.exp() @ torch.ones(4, 4, dtype=x.dtype).triu())

    reference = torch_subject(lambda x: last(x.double().exp().cumsum(1)).to(x.dtype))
    keys = {"subject": torch_subject(kernel), "reference": reference, "dtype": "float32", "edges": only("large")}
    assert audited(None, MATRIX, **keys).verdict == verdict


@pytest.mark.parametrize("graph", ["layer_norm(x, [6], w)", None])
@pytest.mark.parametrize("subtracts_first", [True, False])
def test_a_layer_norm_over_one_large_element(subtracts_first, graph):
    def norm(x, w):
        mean, scale = x.mean(1, keepdims=True), (x.var(1, keepdims=True) + 1e-5) ** -0.5
        y = (x - mean) * scale

        def vjp(g):
            dx = scale * (g * w - (g * w).mean(1, keepdims=True) - y * (g * w * y).mean(1, keepdims=True))
            return dx, (g * y if subtracts_first else g * x * scale - g * (mean * scale)).sum(0)

        return y * w, vjp

    inputs = {"x": {"shape": [3, 6]}, "w": {"shape": [6]}}
    result = audited(graph, inputs, subject=numpy_subject(norm), dtype="float32", edges=only("sizes"))
    assert [(each.input, "size 1 in" in each.edge) for each in result.findings] == [("w", True)] * (not subtracts_first)


@pytest.mark.parametrize("graph", ["logaddexp(a, b)", None])
@pytest.mark.parametrize(("is_clean", "found"), [(True, set()), (False, {"non-finite"})])
def test_both_operands_of_a_sum_of_logarithms_may_be_hidden(is_clean, found, graph):
    def add(a, b):
        y = np.logaddexp(a, b)
        shift = np.where(is_clean & np.isneginf(y), 0, y)
        return y, lambda g: (g * np.exp(a - shift), g * np.exp(b - shift))

    assert set(codes(audited(graph, PAIR, subject=numpy_subject(add), edges=only("masks")))) == found


def test_minus_infinity_is_not_put_into_a_weight():
    subject = torch_subject(lambda h, w: ((h @ w).tanh() @ w).tanh())
    inputs = {"h": {"shape": [3, 6]}, "w": {"shape": [6, 6]}}
    assert audited(None, inputs, subject=subject, edges=only("masks", "upstreams")).verdict == "pass"


@pytest.mark.parametrize(("function", "verdict"), [(jnp.sinc, "fail"), (jnp.sin, "pass")])
@pytest.mark.slow
def test_a_slope_of_rounding_next_to_zero_fails_in_a_black_box_in_float64(function, verdict):
    assert audited(None, MATRIX, subject=SubjectSpec("jax", function), edges=only("tiny")).verdict == verdict


@pytest.mark.parametrize("function", [functional.normalize, lambda x: functional.layer_norm(x, [4])])
def test_a_steep_slope_at_tiny_inputs_may_be_true(function):
    assert audited(None, MATRIX, subject=torch_subject(function), edges=only("tiny")).verdict == "pass"


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["sink_attention with reference", "long_attention with reference"])
def test_invented_values_raise_no_alarm_on_flash_attention(kernel):
    cases = cases_in(CORPUS / "kernels-2" / "right.yaml", edges=True)
    assert [audit(case).verdict for case in cases if case.name == kernel] == ["pass", "pass"]


def test_a_reproduction_keeps_a_scaled_upstream(tmp_path):
    (tmp_path / "kernel.py").write_text("def double(x):\n    return 2 * x, lambda g: [2 * g.clip(-9, 9)]\n")
    spec = "inputs: {x: [1]}\ngraph: 2 * x\nedges: true\nsubject: {numpy: 'kernel.py:double'}\n"
    (tmp_path / "spec.yaml").write_text(spec)
    (case,) = cases_in(tmp_path / "spec.yaml")
    (shrunk,) = cases_in(tmp_path / write_repro(case, audit(case), tmp_path).repro)
    assert "the upstream scaled" in audit(shrunk).findings[0].edge


BRANCHES = """<ir_version: 10, opset_import: ["" : 21]>
    g (double[3] x, int64 task) => (double[3] y) <int64 seven = {7}, int64 forty = {40}> {
        is_seven = Equal(task, seven)
        y = If(is_seven) <
            then_branch = outer () => (double[3] a) { a = Sin(x) },
            else_branch = rest () => (double[3] b) {
                is_forty = Equal(task, forty)
                b = If(is_forty) <
                    then_branch = inner () => (double[3] c) { c = Cos(x) },
                    else_branch = last () => (double[3] d) { d = Tanh(x) }>
            }>
    }"""


@pytest.mark.parametrize("broken", ["sin", "cos", "tanh"])
@pytest.mark.parametrize("task", [1, 7])
def test_every_branch_of_a_model_is_taken(broken, task, tmp_path, monkeypatch):
    onnx.save(onnx.parser.parse_model(BRANCHES), path := tmp_path / "model.onnx")
    keys = {"inputs": {"task": {"value": task, "dtype": "int64"}}, "onnx": str(path), "edges": only("indices")}
    assert audited(**keys).verdict == "pass"
    (right,) = PRIMITIVES[broken].rules
    monkeypatch.setattr(PRIMITIVES[broken], "rules", [lambda *args: right(*args) * 2])
    assert audited(**keys).verdict == "fail"


KERNEL = """
import os, time
def square(x):
    if x.shape == (65,):
        {ending}
    return x * x, lambda upstream: [2 * upstream * x]
"""
ENDINGS = {"os._exit(1)": "crashed", "raise KeyboardInterrupt": "crashed", "time.sleep(60)": "timeout"}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.slow
def test_a_crash_or_a_hang_names_its_edge(ending, tmp_path):
    (tmp_path / "kernel.py").write_text(KERNEL.format(ending=ending))
    spec = "inputs: {x: {shape: [8]}}\ngraph: x * x\nedges: true\nsubject: {numpy: 'kernel.py:square'}\n"
    (tmp_path / "spec.yaml").write_text(spec)
    (finding,) = gaudit.check(tmp_path / "spec.yaml", allow_code=True, timeout=5).cases[0].findings
    assert (finding.code, finding.edge) == (ENDINGS[ending], "the size 65 in place of 8: x [65]")


def test_a_program_that_ends_at_an_edge_names_it():
    program = PROGRAM.replace("    kept =", "    len(x['data']) == 65 and sys.exit(1)\n    kept =")
    subject = {"command": [sys.executable, "-c", program, "right"]}
    (finding,) = audited("sin(x)", {"x": {"shape": [8]}}, subject=subject, edges=only("sizes")).findings
    assert finding.edge == "the size 65 in place of 8: x [65]"


@pytest.mark.slow
def test_a_crash_under_watch_names_its_edge(tmp_path):
    script = """
import os, torch
class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        len(x) == 65 and os._exit(1)
        ctx.save_for_backward(x)
        return x * x
    @staticmethod
    def backward(ctx, upstream):
        return 2 * upstream * ctx.saved_tensors[0]
Square.apply(torch.randn(8, requires_grad=True)).sum().backward()
"""
    (tmp_path / "train.py").write_text(script)
    command = [sys.executable, "-m", "gaudit", "watch", "--edges", "-o", "report.json", "train.py"]
    subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    (case,) = json.loads((tmp_path / "report.json").read_text())["cases"]
    assert "the size 65" in case["findings"][0]["edge"]
