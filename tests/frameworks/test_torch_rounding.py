"""The noise of a disturbed reference must cover what PyTorch's narrow kernels really lose, and little more."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose, assert_array_equal

from gaudit.records.dtypes import PRECISIONS
from gaudit.subjects.protocol import Disturbance
from gaudit.subjects.torch_rounding import DISTURBANCE
from tests.frameworks.support import normal, request, subject_for

ROWS, IMAGE, HEADS = (6, 32), (2, 4, 6, 6), (1, 2, 8, 16)
LABELS = torch.tensor([3, 0, 3, 31, 7, 3])


def in_place(x, y):
    z = x * y
    z[1:] -= x[:-1]
    return z.mul_(y).tanh_()


PROGRAMS = {
    "softmax": (lambda x: (4 * x).softmax(-1), [ROWS]),
    "saturated": (lambda x: (8 * x).tanh() + (8 * x).sigmoid() + F.gelu(2 * x), [ROWS]),
    "activations": (lambda x: (F.silu(x), F.mish(x), F.elu(x), F.softplus(x), F.logsigmoid(x), F.glu(x)), [ROWS]),
    "layer_norm": (lambda x, w, b: F.layer_norm(x, (32,), w, b), [ROWS, (32,), (32,)]),
    "rms_norm": (lambda x, w: F.rms_norm(x, (32,), w, 1e-6), [ROWS, (32,)]),
    "group_norm": (lambda x, w, b: F.group_norm(x, 2, w, b), [IMAGE, (4,), (4,)]),
    "batch_norm": (lambda x, w, b: F.batch_norm(x, None, None, w, b, True), [IMAGE, (4,), (4,)]),
    "moments": (lambda x: (x.var(1), x.std(0), x.mean(), x.norm(dim=1), x.logsumexp(1), x.cumsum(1)), [ROWS]),
    "attention": (lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True), [HEADS] * 3),
    "linear": (F.linear, [(4, 300), (5, 300), (5,)]),
    "convolution": (
        lambda x, w, b: F.avg_pool2d(F.conv2d(F.max_pool2d(x, 2, 1), w, b), 2),
        [IMAGE, (3, 4, 2, 2), (3,)],
    ),
    "losses": (lambda x, y: (F.cross_entropy(x, LABELS), F.mse_loss(x, y)), [ROWS, ROWS]),
    "indexing": (lambda x: (F.embedding(LABELS % 6, x), x[:, LABELS]), [ROWS]),
    "in_place": (in_place, [ROWS, ROWS]),
    "dropout": (lambda x: F.dropout(x) * (torch.rand_like(x) + 1), [ROWS]),
}


def flat(response):
    return np.concatenate([array.ravel() for array in (*response.outputs, *response.gradients.values())])


def exact_and_noise(function, asked, dtype):
    reference = subject_for("torch", function, role="reference", dtype=dtype)
    precision = PRECISIONS[dtype]
    exact = flat(reference.run(asked))
    runs = [flat(reference.run(asked._replace(disturbance=Disturbance(precision, seed)))) for seed in range(16)]
    return exact, np.sqrt(np.mean(np.square(runs - exact), axis=0)) * precision.roundoff / DISTURBANCE


def measure(function, inputs, dtype):
    """Return the exact values, the noise, and the error of a real run."""
    subject = subject_for("torch", function, dtype=dtype)
    outputs = subject.run(request(inputs, dtype=dtype)).outputs
    narrow = request(inputs, [normal(*output.shape, seed=9) for output in outputs], dtype)
    wide = request({name: each.values for name, each in narrow.inputs.items()}, [u.values for u in narrow.upstream])
    exact, noise = exact_and_noise(function, wide, dtype)
    return exact, noise, np.abs(flat(subject.run(narrow)) - exact)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_noise_covers_real_rounding_and_stays_sharp(name, dtype):
    function, shapes = PROGRAMS[name]
    inputs = {f"x{at}": normal(*shape, seed=at) for at, shape in enumerate(shapes)}
    exact, noise, error = measure(function, inputs, dtype)
    roundoff = PRECISIONS[dtype].roundoff
    assert (error <= 8 * (noise + roundoff * np.abs(exact))).all()
    assert np.linalg.norm(noise) <= 25 * roundoff * np.linalg.norm(exact)


def test_conditioning_counts():
    hilbert = 1 / (np.arange(4)[:, None] + np.arange(4) + 1.0)
    exact, noise, error = measure(torch.linalg.inv, {"a": hilbert}, "float32")
    assert (error <= 8 * noise).all()
    assert (error > 8 * PRECISIONS["float32"].roundoff * np.abs(exact)).any()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (2 * x).amax(),
        lambda x: (2 * x).max(0).values,
        lambda x: (2 * x - 6).relu().sum(),
        lambda x: (2 * x - 6).abs().sum(),
        lambda x: ((2 * x).floor() * x + (2 * x) % 3).sum(),
        lambda x: (2 * x).clamp(max=6).sum(),
        lambda x: F.hardtanh(x / 3).sum(),
        lambda x: (2 * x).sort().values[-1],
    ],
)
def test_noise_breaks_no_tie(function):
    _, noise = exact_and_noise(function, request({"x": [3.0, 0.0, 3.0, 1.0]}, [1.0]), "float32")
    assert 0 < noise.max() < 1e-5


def test_moving_values_adds_no_noise():
    asked = request({"x": normal(3, 4)}, [normal(4, 3)])
    _, noise = exact_and_noise(lambda x: -x.flip(0).relu().T.contiguous(), asked, "bfloat16")
    assert not noise.any()


def test_a_seed_repeats_its_noise():
    reference = subject_for("torch", torch.exp, role="reference")
    asked = request({"x": normal(5)})
    runs = [flat(reference.run(asked._replace(disturbance=Disturbance(PRECISIONS["float16"], s)))) for s in (1, 1, 2)]
    assert_array_equal(runs[0], runs[1])
    assert (runs[0] != runs[2]).all()


def test_a_reference_runs_in_float64_whatever_it_casts_to():
    halve = torch.eye(5) / 2

    def reference(x, power):
        return (x.float() ** power @ halve * torch.tensor(0.1)).to(torch.bfloat16)

    x = normal(5)
    subject = subject_for("torch", reference, role="reference", args={"power": 3, "block_size": 128})
    assert_allclose(subject.run(request({"x": x}, [np.ones(5)])).gradients["x"], 0.15 * x * x, rtol=1e-14)
    assert torch.get_default_dtype() == torch.float32
