"""Models as people write them."""

import copy
import dataclasses
from collections import OrderedDict

import jax
import jax.numpy as jnp
import pytest
import torch
from torch import nn
from torch.autograd import Function
from torch.utils.checkpoint import checkpoint

import gaudit
from gaudit.checks.flow import flow
from tests.checks.support import ROOT, cases_in


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Doubled(Function):
    """The identity, with twice its gradient."""

    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, g: 2 * g)


doubled = jax.custom_vjp(lambda x: x)
doubled.defvjp(lambda x: (x, None), lambda _, g: (2 * g,))


class Module(nn.Module):
    def __init__(self, forward, **parts):
        super().__init__()
        self.run = forward
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.run(self, x)


def only_case(function, *tensors, **keys):
    (case,) = gaudit.audit(function, *tensors, **keys).cases
    return case


def test_a_pass_says_what_it_proved():
    (case,) = gaudit.assert_gradients(lambda x: x.tanh(), torch.randn(5), graph="tanh(x)").cases
    assert any(0 < (check.detectable_error or 0) < 1e-3 for check in case.checks)


def test_tensors_in_containers():
    def function(params, x):
        return x * params["layers"][0] * Doubled.apply(params["layers"][1])

    case = only_case(function, {"layers": [torch.randn(3), torch.randn(3)]}, torch.randn(3))
    assert case.verdict == "fail"
    assert "params.layers.1" in case.findings[0].message


def test_jax_parameters():
    assert only_case(lambda p, x: doubled(p["w"]) * x, {"w": jnp.arange(1.0, 4)}, jnp.arange(2.0, 5)).verdict == "fail"


def test_a_jax_module_that_is_a_pytree():
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Scale:
        w: jax.Array

        def __call__(self, x):
            return doubled(self.w) * x

    assert only_case(Scale(jnp.arange(1.0, 4)), jnp.arange(2.0, 5)).verdict == "fail"


def test_a_jax_reference():
    gaudit.assert_gradients(
        lambda x: jax.nn.softmax(x), jnp.arange(4.0), reference=lambda x: jnp.exp(x) / jnp.exp(x).sum()
    )


def test_weights_in_a_closure():
    w = nn.Parameter(torch.randn(4))
    assert only_case(lambda x: x * Doubled.apply(w), torch.randn(4)).verdict == "fail"


def test_a_module_on_token_ids_runs_in_its_own_dtype():
    model = Module(lambda self, ids: 1 / (1 + self.table(ids).exp()), table=nn.Embedding(4, 3)).half()
    model.table.weight.data.copy_(torch.tensor([0, 1, 12.0]))
    assert only_case(model, torch.tensor([0, 1, 2])).verdict == "fail"


def test_a_module_that_calls_float_passes_against_itself():
    def forward(self, ids):
        h = self.table(ids)
        return (h.float() * (h.float().square().mean(-1, keepdim=True) + 1e-6).rsqrt()).to(h.dtype)

    model = Module(forward, table=nn.Embedding(4, 8))
    gaudit.assert_gradients(model, torch.tensor([0, 1, 2]), reference=model)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(reentrant):
    def forward(self, ids):
        return checkpoint(self.block, self.table(ids), use_reentrant=reentrant)

    model = Module(forward, table=nn.Embedding(4, 4), block=nn.Sequential(nn.Linear(4, 4), nn.Tanh()))
    gaudit.assert_gradients(model, torch.tensor([0, 1, 2]))


def test_a_backward_pass_that_runs_a_submodule_again():
    class Adjoint(Function):
        @staticmethod
        def forward(ctx, module, x, *parameters):
            ctx.module, ctx.parameters = module, parameters
            ctx.save_for_backward(x)
            return module(x)

        @staticmethod
        def backward(ctx, g):
            x = ctx.saved_tensors[0].detach().requires_grad_()
            with torch.enable_grad():
                y = ctx.module(x)
            return None, *torch.autograd.grad(y, (x, *ctx.parameters), g, materialize_grads=True)

    model = Module(lambda self, x: Adjoint.apply(self.f, x, *self.f.parameters()), f=nn.Linear(3, 3))
    gaudit.assert_gradients(model, torch.randn(2, 3))


def test_outputs_that_are_not_tensors():
    model = Module(lambda self, x: {"logits": self.fc(x), "cache": object()}, fc=nn.Linear(4, 4))
    gaudit.assert_gradients(model, torch.randn(2, 4), wrt="fc.*")


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no TorchScript")
def test_torchscript():
    x = torch.randn(2, 4)
    gaudit.assert_gradients(torch.jit.trace(nn.Linear(4, 4), x), x)


def test_a_custom_op_names_its_arguments():
    @torch.library.custom_op("corpus::sine", mutates_args=())
    def sine(x: torch.Tensor, rate: float) -> torch.Tensor:
        return (rate * x).sin()

    def remember(ctx, inputs, output):
        ctx.save_for_backward(inputs[0])
        ctx.rate = inputs[1]

    sine.register_autograd(
        lambda ctx, g: (g * ctx.rate * (ctx.rate * ctx.saved_tensors[0]).cos(), None), setup_context=remember
    )
    gaudit.assert_gradients(sine, torch.randn(4, 5), 2.0, graph="sin(rate * x)")


def test_an_unused_parameter_is_a_warning():
    model = Module(lambda self, x: self.fc(x), fc=nn.Linear(4, 4), spare=nn.Linear(4, 4))
    with pytest.warns(gaudit.GradientWarning, match="spare"):
        gaudit.assert_gradients(model, torch.randn(2, 4))


def test_a_reference_with_other_weights_is_a_warning():
    with pytest.warns(gaudit.GradientWarning, match="weight"):
        gaudit.assert_gradients(nn.Linear(4, 4), torch.randn(2, 4), reference=nn.Linear(4, 4))


@pytest.mark.parametrize("has_reference", [True, False])
def test_the_faulty_layer_is_named(has_reference):
    def forward(self, x):
        for block in self.blocks:
            x = x + block(x)
        return x

    blocks = nn.ModuleList(nn.Sequential(OrderedDict(fc=nn.Linear(4, 4), act=nn.SiLU())) for _ in range(6))
    reference = Module(forward, blocks=blocks)
    model = copy.deepcopy(reference)
    model.blocks[4].act = Module(lambda self, x: nn.functional.silu(Doubled.apply(x)))
    case = only_case(model, torch.randn(3, 4), **({"reference": reference} if has_reference else {}))
    assert (case.verdict, case.findings[0].node) == ("fail", "blocks.4.act")


def test_a_module_against_its_export(tmp_path):
    model, x = nn.Sequential(nn.Linear(4, 4), nn.Tanh()), torch.randn(2, 4)
    torch.onnx.export(model, (x,), tmp_path / "m.onnx", dynamo=False, input_names=["input"], do_constant_folding=False)
    gaudit.assert_gradients(model, x, onnx=tmp_path / "m.onnx")


def test_a_model_in_a_closure_is_audited_and_left_as_it_was():
    model, x = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(0.2), nn.Linear(4, 2)), torch.randn(6, 4)
    model[0].weight.grad = gradient = torch.ones(4, 4)
    before = copy.deepcopy(model.state_dict())
    case = only_case(lambda x: model(x).square().mean(), x)
    assert (case.verdict, len([check for check in case.checks if check.kind == "numeric"])) == ("pass", 7)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert (model[0].weight.grad is gradient, gradient.sum(), model[0].bias.grad) == (True, 16, None)


def test_a_closure_that_the_graph_cannot_see_gets_a_note():
    w = nn.Parameter(torch.tensor(2.0))
    case = only_case(lambda x: x * w, torch.randn(3), graph="2 * x")
    assert (case.verdict, [finding.code for finding in case.findings], w.grad) == ("pass", ["unchecked"], None)


def test_an_array_in_a_jax_closure_gets_a_note():
    w = jnp.arange(1.0, 4)
    assert "cannot reach w" in only_case(lambda x: x * w, jnp.ones(3)).findings[0].message


def test_tied_weights_get_the_sum_of_their_gradients():
    model = Module(
        lambda self, ids: self.head(self.table(ids)), table=nn.Embedding(4, 3), head=nn.Linear(3, 4, bias=False)
    )
    model.head.weight = model.table.weight
    gaudit.assert_gradients(model, torch.tensor([0, 1, 1]), graph="table_weight[x] @ table_weight.T")


def test_a_module_keeps_its_mixed_dtypes():
    seen = set()

    def forward(self, x):
        seen.add((self.fc.weight.dtype, self.norm.weight.dtype))
        return self.norm(self.fc(x).to(self.norm.weight.dtype))

    model = Module(forward, fc=nn.Linear(4, 4).bfloat16(), norm=nn.LayerNorm(4))
    assert only_case(model, torch.randn(2, 4).bfloat16()).verdict == "pass"
    assert (torch.bfloat16, torch.bfloat16) not in seen


def test_the_first_layer_to_part_from_the_reference_is_named():
    reference = nn.Sequential(*(nn.Sequential(nn.Linear(4, 4), nn.GELU()) for _ in range(4)))
    model = copy.deepcopy(reference)
    model[2][1] = nn.SiLU()
    finding = only_case(model, torch.randn(3, 4), reference=reference).findings[0]
    assert (finding.code, finding.node) == ("forward-mismatch", "2.1")


def test_the_layer_at_which_a_nan_starts_is_named():
    model = nn.Sequential(nn.Linear(4, 4), Module(lambda self, x: x.sqrt()), nn.Linear(4, 4))
    finding = only_case(model, torch.randn(3, 4)).findings[0]
    assert (finding.code, finding.node) == ("non-finite", "1")


def test_an_export_with_transposed_weights_and_other_names(tmp_path):
    model, x = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 2)), torch.randn(2, 3, 4)
    torch.onnx.export(model, (x,), tmp_path / "m.onnx", dynamo=False)
    case = only_case(model, x, onnx=tmp_path / "m.onnx")
    assert (case.verdict, len([check for check in case.checks if check.kind == "subject"])) == ("pass", 5)
    model[1] = Module(lambda self, x: Doubled.apply(x).tanh())
    assert only_case(model, x, onnx=tmp_path / "m.onnx").verdict == "fail"


def test_a_forward_in_pytorchs_operators_is_its_own_reference():
    class RoundThrough(Function):
        forward = staticmethod(lambda ctx, x: x.round())
        backward = staticmethod(lambda ctx, g: g)

    class InNumpy(Function):
        forward = staticmethod(lambda ctx, x: torch.from_numpy(2 * x.detach().numpy()) + x)
        backward = staticmethod(lambda ctx, g: 3 * g)

    assert only_case(RoundThrough.apply, 9 * torch.randn(30).bfloat16()).verdict == "fail"
    assert only_case(InNumpy.apply, torch.randn(30)).verdict == "pass"


def test_a_report_prints_as_text_and_strict_forbids_warnings():
    model = Module(lambda self, x: self.fc(x), fc=nn.Linear(4, 4), spare=nn.Linear(4, 4))
    assert "error[blocked]: no gradient reaches" in str(gaudit.audit(model, torch.randn(2, 4), strict=True))


@pytest.mark.parametrize(("is_declared", "verdict"), [(True, "pass"), (False, "fail")])
def test_a_function_may_write_to_an_input_that_it_marks_as_dirty(is_declared, verdict):
    class Twice(Function):
        @staticmethod
        def forward(ctx, x):
            if is_declared:
                ctx.mark_dirty(x)
            return x.mul_(2) if is_declared else x.mul_(2).clone()

        backward = staticmethod(lambda ctx, g: 2 * g)

    assert only_case(Twice.apply, torch.randn(3)).verdict == verdict


def test_flow_has_a_row_for_each_submodule():
    (case,) = cases_in(ROOT / "examples" / "faulty_layer" / "transformer.yaml")
    rows = {node.node: node for node in flow(case).nodes}
    assert [name for name in rows if name.startswith("blocks.1")] == [
        f"blocks.1{part}" for part in (".norm", ".attention", ".up", ".act", ".down", "")
    ]
    assert (rows["head"].shape, rows["head"].gradient.rms) == ((2, 5, 16), pytest.approx(1, abs=0.1))


@pytest.mark.slow
def test_the_example_on_the_page_finds_its_layer():
    page = (ROOT / "docs" / "live-models.md").read_text(encoding="utf-8")
    scope = {}
    exec(page.split("```python\n")[1].split("```")[0], scope)
    assert scope["report"].cases[0].findings[0].location.source.strip().startswith("def backward")


def test_what_pytorch_freezes_is_no_fault():
    model = nn.Sequential(nn.Embedding(5, 4, padding_idx=0), nn.Linear(4, 4).requires_grad_(False), nn.Linear(4, 2))
    case = only_case(model, torch.tensor([0, 1, 2]))
    assert (case.verdict, {finding.code for finding in case.findings}) == ("pass", {"unchecked"})
    assert {"not-computed": 4} in [check.excused for check in case.checks]
    model[0].register_forward_hook(lambda module, inputs, output: Doubled.apply(output))
    assert only_case(model, torch.tensor([0, 1, 2])).verdict == "fail"


def test_a_hook_on_a_parameter_counts():
    model = nn.Linear(4, 4)
    model.weight.register_hook(lambda gradient: 2 * gradient)
    assert only_case(model, torch.randn(3, 4)).verdict == "fail"


def test_leaves_in_a_closure_that_autograd_does_not_reach_directly():
    w, x = torch.randn(4, requires_grad=True), torch.randn(3, 4)
    assert only_case(lambda x: x * w.detach(), x).verdict == "fail"
    assert only_case(lambda x: checkpoint(lambda y: y * w, x, use_reentrant=True), x).verdict == "pass"
    square = w * w
    case = only_case(lambda x: x * square, x)
    assert (case.verdict, [finding.code for finding in case.findings], w.grad) == ("pass", ["unchecked"], None)
    square.sum().backward()
    assert torch.equal(w.grad, 2 * w)


def test_tensors_in_other_objects_get_a_note():
    def function(x, prior):
        return x * prior.loc, torch.distributions.Normal(x, 1.0)

    (note,) = only_case(function, torch.randn(3), torch.distributions.Normal(torch.randn(3), 1.0)).findings
    assert "prior.loc" in note.message
    assert "output.1.loc" in note.message


def test_attributes_of_a_module_in_a_closure_are_put_back():
    def forward(self, x):
        self.calls += 1
        self.seen.append(x)
        return self.fc(x)

    model = Module(forward, fc=nn.Linear(2, 2), calls=torch.zeros(()), seen=[])
    gaudit.assert_gradients(lambda x: model(x), torch.randn(2))
    assert (model.calls, model.seen) == (0, [])
