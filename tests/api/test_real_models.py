"""Tiny random models from `transformers`, Equinox and Flax, as their users call them."""

import copy

import jax
import jax.numpy as jnp
import pytest
import torch
from torch import nn

import gaudit
from tests.api.test_models import doubled

pytestmark = pytest.mark.slow

SIZES = {"vocab_size": 32, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}


class TenPercentOff(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, upstream):
        return 1.1 * upstream


def tiny(family):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    if family == "gpt2":
        config = transformers.GPT2Config(vocab_size=32, n_embd=16, n_layer=2, n_head=2, n_positions=16)
        return transformers.GPT2LMHeadModel(config)
    if family == "llama":
        return transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES))
    return transformers.BertForMaskedLM(transformers.BertConfig(**SIZES, max_position_embeddings=16))


def batch():
    ids = torch.randint(32, (2, 6))
    return {"input_ids": ids, "attention_mask": torch.tensor([[1] * 6, [1] * 4 + [0] * 2]), "labels": ids}


@pytest.mark.parametrize("family", ["llama", "gpt2", "bert"])
def test_a_model_passes_in_training_mode_and_is_left_as_it_was(family):
    model = tiny(family).train()
    before = copy.deepcopy(model.state_dict())
    gaudit.assert_gradients(model, inputs=batch())
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.training
    assert all(each.grad is None for each in model.parameters())


@pytest.mark.parametrize(
    ("family", "path"),
    [
        ("llama", "model.layers.1.self_attn"),
        ("gpt2", "transformer.h.0.mlp.act"),
        ("bert", "bert.encoder.layer.1.output.LayerNorm"),
    ],
)
def test_a_layer_that_is_ten_percent_off_is_named(family, path):
    model = tiny(family).train()
    layer = model.get_submodule(path)

    class Faulty(type(layer)):
        def forward(self, *arguments, **keywords):
            result = super().forward(*arguments, **keywords)
            return (
                (TenPercentOff.apply(result[0]), *result[1:])
                if isinstance(result, tuple)
                else TenPercentOff.apply(result)
            )

    layer.__class__ = Faulty
    (case,) = gaudit.audit(model, inputs=batch()).cases
    assert (case.verdict, case.findings[0].node, case.findings[0].location.file) == ("fail", path, __file__)


@pytest.mark.parametrize(("activation", "verdict"), [(jnp.tanh, "pass"), (lambda x: jnp.tanh(doubled(x)), "fail")])
def test_equinox(activation, verdict):
    model = pytest.importorskip("equinox").nn.MLP(3, 2, 4, 1, activation=activation, key=jax.random.key(0))
    (case,) = gaudit.audit(model, jnp.arange(1.0, 4)).cases
    assert case.verdict == verdict
    assert "layers_0_weight" in [check.input for check in case.checks]


def test_flax_with_a_key_for_dropout():
    linen = pytest.importorskip("flax.linen")
    model, x = (
        linen.Sequential([linen.Dense(4), linen.Dropout(0.3, deterministic=False), linen.Dense(2)]),
        jnp.ones((2, 3)),
    )
    params = model.init(jax.random.key(0), x)
    report = gaudit.assert_gradients(
        lambda params, x, key: model.apply(params, x, rngs={"dropout": key}), params, x, jax.random.key(1)
    )
    assert len([check for check in report.cases[0].checks if check.kind == "numeric"]) == 5


def test_flax_nnx():
    nnx = pytest.importorskip("flax.nnx")
    (case,) = gaudit.assert_gradients(nnx.Linear(3, 2, rngs=nnx.Rngs(0)), jnp.arange(1.0, 4)).cases
    assert len([check for check in case.checks if check.kind == "numeric"]) == 3


def test_an_exported_program_live_and_from_a_file(tmp_path):
    x = torch.randn(2, 4)
    program = torch.export.export(nn.Sequential(nn.Linear(4, 4), nn.Tanh()), (x,))
    gaudit.assert_gradients(program, x)
    torch.export.save(program, tmp_path / "model.pt2")
    (tmp_path / "spec.yaml").write_text("{inputs: {x: {shape: [2, 4]}}, dtype: float32, subject: {torch: model.pt2}}")
    (case,) = gaudit.check(tmp_path / "spec.yaml", allow_code=True).cases
    assert (case.verdict, {check.input for check in case.checks} - {None}) == ("pass", {"x", "0_weight", "0_bias"})
