"""The edges and modes that change the call, and not only its values."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import gaudit
from gaudit.checks.audit import audit
from gaudit.records.case import SubjectSpec
from gaudit.records.errors import GauditError
from gaudit.run.shrinking.shrinker import write_repro
from tests.checks.support import CORPUS, audited, case_of, cases_in, check_of, codes, numpy_subject, only, torch_subject

MATRIX, PAIR = {"x": {"shape": [3, 4]}}, {"a": {"shape": [3, 4]}, "b": {"shape": [3, 4]}}
CALLS = {case.name: case for case in cases_in(CORPUS / "calls" / "hidden.yaml")}


def function_of(forward, backward):
    passes = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Kernel", (torch.autograd.Function,), passes).apply


@pytest.mark.parametrize("graph", ["2 * x", None])
@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_a_gradient_in_a_shared_buffer_is_stateful(graph, dtype):
    buffers = {}

    def backward(ctx, g):
        return buffers.setdefault((g.dtype, g.shape), torch.empty_like(g)).copy_(2 * g)

    subject = torch_subject(function_of(lambda ctx, x: 2 * x, backward))
    assert audited(graph, MATRIX, subject=subject, dtype=dtype).verdict == "pass"
    assert codes(audited(graph, MATRIX, subject=subject, dtype=dtype, edges=only("calls"))) == ["stateful"]


def test_a_second_backward_pass_that_pytorch_refuses_is_no_fault():
    def forward(ctx, x):
        ctx.save_for_backward(x.cos())
        return x.sin()

    subject = torch_subject(function_of(forward, lambda ctx, g: ctx.saved_tensors[0].mul_(g).clone()))
    result = audited("sin(x)", MATRIX, subject=subject, edges=only("calls"))
    assert (result.verdict, check_of(result, "edges").method) == (
        "pass",
        "3 awkward inputs: 2 passed (calls), 1 refused (calls)",
    )


def test_numpy_and_jax_code_can_be_stateful():
    kept = {}

    def sine(x):
        kept["x"] = x
        return np.sin(x), lambda g: (g * np.cos(kept["x"]),)

    rule = jax.custom_vjp(lambda x: jnp.sin(x))
    rule.defvjp(lambda x: (jnp.sin(kept.update(x=x) or x), None), lambda _, g: (g * jnp.cos(kept["x"]),))
    for subject in (numpy_subject(sine), SubjectSpec("jax", rule)):
        assert codes(audited("sin(x)", MATRIX, subject=subject, edges=only("calls"))) == ["stateful"]


PROGRAM = """
import json, math, sys
for line in sys.stdin:
    request = json.loads(line)
    x, g = request["inputs"]["x"], request["upstream"]
    kept = request["other"]["inputs"]["x"] if "other" in request and sys.argv[1] == "stateful" else x
    grad = g and {"x": x | {"data": [u * math.cos(v) for u, v in zip(g["data"], kept["data"])]}}
    output = x | {"data": list(map(math.sin, x["data"]))}
    print(json.dumps({"id": request["id"], "output": output, "grad": grad, "heeded": sys.argv[1] != "old"}), flush=True)
"""


@pytest.mark.parametrize(("kind", "verdict"), [("right", "pass"), ("stateful", "fail"), ("old", "inconclusive")])
def test_a_command_says_whether_it_made_the_other_call(kind, verdict):
    subject = {"command": [sys.executable, "-c", PROGRAM, kind]}
    assert audited("sin(x)", MATRIX, subject=subject, edges=only("calls")).verdict == verdict


def test_a_module_is_called_twice_and_frozen_and_is_left_as_it_was():
    def backward(ctx, g):
        x, weight = ctx.saved_tensors
        return g * weight if ctx.needs_input_grad[1] else None, (g * x).sum(0)

    scale = function_of(lambda ctx, x, weight: ctx.save_for_backward(x, weight) or x * weight, backward)

    class Scale(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.randn(4))

        def forward(self, x):
            return scale(x, self.weight)

    right = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.Dropout(0.2))
    gaudit.assert_gradients(right, torch.randn(6, 4), edges=only("calls", "frozen"))
    (result,) = gaudit.audit(wrong := Scale(), torch.randn(3, 4), edges=only("calls", "frozen")).cases
    assert (codes(result), result.findings[0].edge) == (["missing"], "weight needs no gradient")
    assert (wrong.weight.requires_grad, wrong.weight.grad) == (True, None)


def test_a_jax_rule_gets_a_symbolic_zero_for_an_unused_output():
    rule = jax.custom_vjp(lambda x: (2 * x, 3 * x))
    rule.defvjp(lambda x: (rule(x.value), None), lambda _, g: (2 * g[0] + 3 * g[1],), symbolic_zeros=True)
    result = audited("2 * x, 3 * x", MATRIX, subject=SubjectSpec("jax", rule), edges=only("outputs"))
    assert codes(result) == ["backward-error"]


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
@pytest.mark.parametrize(
    "graph", ["sum(a * b, -1) / sqrt(sum(a * a, -1) * sum(b * b, -1))", "maximum(a, b)", "a - b", None]
)
def test_aliases_whose_gradients_cancel_or_tie_pass(graph, dtype):
    subject = "torch" if graph else torch_subject(torch.nn.functional.cosine_similarity)
    assert audited(graph, PAIR, subject=subject, dtype=dtype, edges=only("aliases", "frozen")).verdict == "pass"


def doubling(is_wrong):
    return numpy_subject(lambda x: (2 * x, lambda g: (2 * g * ~is_wrong(np.arange(x.shape[-1]), x.shape[-1]),)))


@pytest.mark.parametrize("graph", ["2 * x", None])
@pytest.mark.parametrize(
    ("is_wrong", "size"),
    [
        (lambda at, width: at >= 16, 17),
        (lambda at, width: (at >= 512) & (at >= width // 512 * 512), 513),
        (lambda at, width: (at >= 0) & (width % 128 == 0), 128),
    ],
)
def test_the_smallest_size_that_fails_is_reported(graph, is_wrong, size):
    result = audited(graph, MATRIX, subject=doubling(is_wrong), edges=only("sizes"))
    assert [each.edge for each in result.findings] == [f"the size {size} in place of 4: x [3, {size}]"]


def test_a_size_that_the_graph_spells_out_changes_too():
    def norm(x):
        y = x / np.sqrt((x * x).mean(-1, keepdims=True))
        return y, lambda g: ((g - y * (g * y).sum(-1, keepdims=True) / 4) * y / x,)

    result = audited("rms_norm(x, [4], eps=0)", MATRIX, subject=numpy_subject(norm), edges=only("sizes"))
    assert result.verdict == "fail"


def test_a_constant_that_stands_for_a_size_is_no_fault_but_a_wrong_output_at_one_size_is():
    def mean(width_of):
        return numpy_subject(lambda x: (x / width_of(x), lambda g: (g / width_of(x),)))

    result = audited("x / 4", MATRIX, subject=mean(lambda x: x.shape[-1]), edges=only("sizes"))
    assert (result.verdict, codes(result, "note")) == ("pass", ["unchecked"])
    result = audited("x / 4", MATRIX, subject=mean(lambda x: 4 + (x.shape[-1] > 64)), edges=only("sizes"))
    assert (result.verdict, codes(result)[0]) == ("fail", "forward-mismatch")


def test_axes_that_are_equal_by_chance_are_told_apart():
    def product(a, b):
        return a @ b, lambda g: (g @ b.T, a.T @ g * len(a) / len(b))

    square = {"a": {"shape": [4, 4]}, "b": {"shape": [4, 4]}}
    assert audited("a @ b", square, subject=numpy_subject(product)).verdict == "pass"
    assert audited("a @ b", square, subject=numpy_subject(product), edges=only("sizes")).verdict == "fail"


@pytest.mark.parametrize("has_graph", [True, False])
@pytest.mark.parametrize(("is_clean", "verdict"), [(True, "pass"), (False, "fail")])
def test_nan_at_a_masked_logit_fails(has_graph, is_clean, verdict):
    def softmax(x):
        y = np.exp(x - x.max(-1, keepdims=True))
        y /= y.sum(-1, keepdims=True)
        return y, lambda g: (y * (g - (g * y).sum(-1, keepdims=True)) * (1 if is_clean else 1 + 0 * x),)

    graph = "softmax(x, -1)" if has_graph else None
    assert audited(graph, MATRIX, subject=numpy_subject(softmax), edges=only("masks")).verdict == verdict


def test_minus_infinity_in_what_is_no_logit_blames_no_other_input():
    subject = torch_subject(lambda a, b: (a @ b.T).tanh())
    assert audited(None, PAIR, subject=subject, edges=only("masks")).verdict == "pass"


def test_a_row_that_is_all_hidden():
    inputs = {**MATRIX, "mask": {"value": np.tri(3, 4, dtype=bool)}}
    plain = audited("softmax(where(mask, x, -inf), -1)", inputs, edges=only("masks"))
    assert (plain.verdict, codes(plain, "warning")) == ("pass", ["non-finite"])
    cleaned_late = "p = softmax(x + where(mask, 0, -inf), -1)\nwhere(p == p, p, 0)"
    assert codes(audited(cleaned_late, inputs, edges=only("masks"))) == ["non-finite"]


def test_the_hint_names_the_inputs_to_keep():
    def rotary(x, cos, sin):
        factor = np.tile(cos[:2] + sin[:2], 2)
        return x * factor, lambda g: (g * factor, None, None)

    tables = {name: {"value": [0.3, 0.6, 0.3, 0.6], "grad": False} for name in ("cos", "sin")}
    keys = {"graph": "x * (cos + sin)", "inputs": MATRIX | tables, "subject": numpy_subject(rotary)}
    assert "'edges: {keep: [cos, sin]}'" in audited(**keys, edges=True).findings[0].hint
    assert audited(**keys, edges={"keep": ["cos", "s*"]}).verdict == "pass"
    assert "did you mean 'cos'" in audited(**keys, edges={"keep": ["coss"]}).findings[0].hint
    with pytest.raises(GauditError, match="kind of edge"):
        case_of(**keys, edges={"skip": ["size"]})


def test_each_distinct_fault_is_reported_once():
    subject = numpy_subject(lambda x: (2 * x, lambda g: (2 * g * x / x * (np.arange(x.shape[-1]) < 64),)))
    result = audited("2 * x", MATRIX, subject=subject, edges=True)
    assert sorted(codes(result)) == ["missing", "non-finite"]


@pytest.mark.parametrize(
    "name",
    ["gated_mlp_spends_saved", "fused_head_needs_input", "add_norm_unused_output", "recompute_counts_alias_twice"],
)
def test_a_reproduction_keeps_the_call(name, tmp_path):
    result = audit(CALLS[name])
    (shrunk,) = cases_in(tmp_path / write_repro(CALLS[name], result, tmp_path).repro)
    assert codes(audit(shrunk))[0] == codes(result)[0]
    assert not shrunk.edges or len(shrunk.edges.skip) == len(only()["skip"]) - 1


def test_a_dropout_mask_that_is_drawn_anew_is_named():
    (first, *_) = audit(CALLS["checkpoint_redraws_dropout"]._replace(edges=None)).findings
    assert (first.code, "draws anew" in first.message) == ("stateful", True)


def test_a_fault_that_only_vanishes_under_ones_does_not_ignore_the_upstream():
    def finding(rule):
        return codes(audited("x * x", MATRIX, subject={"formula": {"x": rule}}))

    assert finding("2 * x * upstream + (upstream - mean(upstream)) * sin(x)") == ["mismatch"]
    assert finding("2 * x * upstream[0]") == ["ignores-upstream"]


class Sine(torch.autograd.Function):
    """Its rule for `vmap` takes the batch to be the first axis, unless it `is_right`."""

    @staticmethod
    def forward(x, is_right):
        return x.sin()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(inputs[0])

    @staticmethod
    def backward(ctx, g):
        return g * ctx.saved_tensors[0].cos(), None

    @staticmethod
    def vmap(info, in_dims, x, is_right):
        return Sine.apply(x, is_right), in_dims[0] if is_right else 0


def test_vmap():
    def verdict(subject, **keys):
        return audited("sin(x)", {"x": {"shape": [2, 2]}}, subject=subject, modes=["vmap"], **keys).verdict

    assert verdict(torch_subject(Sine.apply), args={"is_right": True}) == verdict("jax") == "pass"
    assert verdict(torch_subject(Sine.apply), args={"is_right": False}) == "fail"
    old_style = function_of(
        lambda ctx, x: ctx.save_for_backward(x) or x.sin(), lambda ctx, g: g * ctx.saved_tensors[0].cos()
    )
    assert verdict(torch_subject(old_style)) == "inconclusive"
    gaudit.assert_gradients(torch.nn.Linear(4, 3), torch.randn(2, 4), modes=["vmap", "autocast"])


def test_a_rule_for_vmap_is_differentiated_too():
    class Detaching(Sine):
        @staticmethod
        def vmap(info, in_dims, x, is_right):
            return (x if is_right else x.detach() + 0 * x).sin(), in_dims[0]

    def result(is_right):
        keys = {"subject": torch_subject(Detaching.apply), "modes": ["vmap"], "args": {"is_right": is_right}}
        return audited("sin(x)", {"x": {"shape": [2, 3]}}, **keys)

    assert (result(True).verdict, codes(result(False))) == ("pass", ["missing"])
    assert "from outside" in result(False).findings[0].message
    inside, outside = (check for check in result(True).checks if check.kind == "subject:vmap")
    assert (inside.method, outside.method) == (None, "differentiated from outside")
    assert 0 < outside.detectable_error < 1e-9


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.1, "fail")])
def test_autocast_rounds_as_bfloat16_and_hides_no_more(factor, verdict):
    def backward(ctx, g):
        a, b = ctx.saved_tensors
        scale = factor if g.dtype is torch.bfloat16 else 1
        return scale * g.to(b) @ b, g.to(a).T @ a

    subject = torch_subject(function_of(lambda ctx, a, b: ctx.save_for_backward(a, b) or a @ b.T, backward))
    assert audited("a @ b.T", PAIR, subject=subject, dtype="float32", modes=["autocast"]).verdict == verdict


@pytest.mark.parametrize("is_right", [True, False])
def test_a_size_that_is_kept_outside_the_call_is_stateful(is_right):
    latest = {}

    def forward(ctx, x):
        ctx.shape, latest["count"] = x.shape, x.shape[-1]
        return x.mean(-1)

    def backward(ctx, g):
        return (g / (ctx.shape[-1] if is_right else latest["count"]))[..., None].expand(ctx.shape)

    result = audited("mean(x, -1)", MATRIX, subject=torch_subject(function_of(forward, backward)), edges=True)
    assert codes(result) == ([] if is_right else ["stateful"])


@pytest.mark.parametrize("is_right", [True, False])
def test_one_tensor_is_tried_in_three_places(is_right):
    def forward(ctx, q, k, v):
        ctx.is_one = q is k is v and not is_right
        ctx.save_for_backward(q, k, v)
        return q * k * v

    def backward(ctx, g):
        q, k, v = ctx.saved_tensors
        return (g * k * v, None, None) if ctx.is_one else (g * k * v, g * q * v, g * q * k)

    subject, inputs = torch_subject(function_of(forward, backward)), dict.fromkeys("qkv", MATRIX["x"])
    result = audited("q * k * v", inputs, subject=subject, edges=only("aliases"))
    assert [each.edge for each in result.findings] == ([] if is_right else ["one tensor as q, k and v"])


def test_sizes_that_are_equal_by_chance_change_apart():
    def forward(ctx, q, k):
        ctx.save_for_backward(q, k)
        return q @ k.T

    def backward(ctx, g):
        q, k = ctx.saved_tensors
        return g @ k, g.T @ q * (torch.arange(len(k)) < len(q))[:, None]

    inputs, subject = dict.fromkeys("qk", MATRIX["x"]), torch_subject(function_of(forward, backward))
    assert codes(audited("q @ k.T", inputs, subject=subject, edges=only("sizes"))) == ["missing"]


def test_a_sum_that_stops_after_1024_terms_fails_in_float32():
    def forward(ctx, x):
        ctx.save_for_backward(output := x.softmax(-1))
        return output

    def backward(ctx, g):
        (p,) = ctx.saved_tensors
        return p * (g - (g * p)[..., :1024].sum(-1, keepdim=True))

    subject = torch_subject(function_of(forward, backward))
    assert audited("softmax(x, -1)", MATRIX, subject=subject, dtype="float32", edges=only("sizes")).verdict == "fail"


@pytest.mark.parametrize(("is_right", "verdict"), [(True, "pass"), (False, "fail")])
@pytest.mark.slow
def test_an_edge_at_which_autograd_fails_on_the_forward_pass_is_differenced(is_right, verdict):
    def forward(ctx, x):
        ctx.save_for_backward(*(found := torch.linalg.eigh((x + x.T) / 2)))
        return (found.eigenvectors * found.eigenvalues.exp()) @ found.eigenvectors.T

    def backward(ctx, g):
        w, v = ctx.saved_tensors
        gaps = w[:, None] - w
        slopes = torch.where(gaps == 0, w.exp() if is_right else w.exp().diag(), w.exp() * gaps.expm1() / gaps)
        return v @ (slopes * (v.T @ (g + g.T) @ v / 2)) @ v.T

    subject = torch_subject(function_of(forward, backward))
    assert audited(None, {"x": {"shape": [3, 3]}}, subject=subject, edges=only("matrices")).verdict == verdict
