"""Deep graphs in half precision, judged by a graph and by a plain PyTorch reference."""

import pytest
import torch
import torch.nn.functional as F

from tests.checks.support import audited, torch_subject

pytestmark = pytest.mark.slow

WIDTH, LENGTH, HEADS = 32, 8, 4
LAYER = """
h = layer_norm(x, [32], g{n})
q, k, v = split((h @ qkv{n}).reshape(8, 12, 8).transpose(1, 0, 2), 3, axis=0)
x = x + (softmax(q @ k.mT / 8**0.5, axis=-1) @ v).transpose(1, 0, 2).reshape(8, 32) @ out{n}
x = x + {activation}(layer_norm(x, [32]) @ up{n}) @ down{n}
"""


def inputs():
    shapes = {"qkv": [WIDTH, 3 * WIDTH], "out": [WIDTH, WIDTH], "up": [WIDTH, 2 * WIDTH], "down": [2 * WIDTH, WIDTH]}
    tensors = {"x": {"shape": [LENGTH, WIDTH]}}
    for layer in "12":
        tensors[f"g{layer}"] = {"shape": [WIDTH], "range": [0.5, 1.5]}
        tensors |= {
            name + layer: {"shape": shape, "fill": f"normal / {shape[0]}**0.5"} for name, shape in shapes.items()
        }
    return tensors


def with_backward(forward, backward):
    class Faulty(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return forward(x)

        @staticmethod
        def backward(context, g):
            return backward(*context.saved_tensors, g)

    return Faulty.apply


def softmax(x):
    return x.softmax(-1)


def norm(x):
    return F.layer_norm(x, [WIDTH])


def transformer(softmax=softmax, norm=norm, activation=F.gelu):
    def block(x, *weights):
        for gain, qkv, out, up, down in (weights[:5], weights[5:]):
            q, k, v = ((norm(x) * gain) @ qkv).reshape(LENGTH, 3 * HEADS, -1).transpose(0, 1).chunk(3)
            x = x + (softmax(q @ k.mT / 8**0.5) @ v).transpose(0, 1).reshape(LENGTH, WIDTH) @ out
            x = x + activation(norm(x) @ up) @ down
        return x

    return torch_subject(block)


def truth(witness, activation="gelu"):
    if witness == "reference":
        return {"reference": transformer(activation=getattr(F, activation))}
    return {"graph": "".join(LAYER.format(n=layer, activation=activation) for layer in "12")}


WITNESSES = ["graph", pytest.param("reference", marks=pytest.mark.slow)]
FAULTS = {
    "softmax without its sum": {"softmax": with_backward(softmax, lambda x, g: softmax(x) * g)},
    "softmax 1.25 times": {
        "softmax": with_backward(softmax, lambda x, g: 1.25 * softmax(x) * (g - (g * softmax(x)).sum(-1, True)))
    },
    "norm without its means": {"norm": with_backward(norm, lambda x, g: g / x.std(-1, correction=0, keepdim=True))},
    "gelu with relu's slope": {"activation": with_backward(F.gelu, lambda x, g: g * (x > 0))},
}


@pytest.mark.parametrize("witness", WITNESSES)
@pytest.mark.parametrize("activation", ["gelu", "relu"])
def test_a_transformer_passes_in_bfloat16(witness, activation):
    subject = transformer(activation=getattr(F, activation))
    result = audited(inputs=inputs(), subject=subject, dtype="bfloat16", **truth(witness, activation))
    assert result.verdict == "pass", (result.reason, result.findings)


@pytest.mark.parametrize(
    ("witness", "fault"),
    [*(("graph", fault) for fault in FAULTS), pytest.param("reference", "softmax 1.25 times", marks=pytest.mark.slow)],
)
def test_one_wrong_rule_inside_fails_in_bfloat16(witness, fault):
    result = audited(inputs=inputs(), subject=transformer(**FAULTS[fault]), dtype="bfloat16", **truth(witness))
    assert result.verdict == "fail", result.reason


@pytest.mark.parametrize(("count", "verdict"), [(WIDTH, "pass"), (WIDTH - 1, "fail")])
def test_a_fault_below_the_rounding_of_bfloat16_shows_in_float32(count, verdict):
    def backward(x, g):
        y, wide = norm(x.float()), g.float()
        centred = wide - (wide.sum(-1, True) + y * (wide * y).sum(-1, True)) / count
        return (centred / (x.float().var(-1, correction=0, keepdim=True) + 1e-5).sqrt()).to(x.dtype)

    subject = torch_subject(lambda x: with_backward(norm, backward)(x))
    assert (
        audited("layer_norm(x, [32])", {"x": {"shape": [8, WIDTH]}}, subject=subject, dtype="bfloat16").verdict
        == verdict
    )
