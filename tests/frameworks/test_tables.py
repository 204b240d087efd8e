"""Each framework's table gives every function the library's meaning."""

from contextlib import nullcontext

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from gaudit.records.errors import Unsupported
from gaudit.subjects import jax_functions, torch_functions
from tests.frameworks.support import normal, request, subject_for
from tests.functions.support import SAMPLES, Recording, assert_close, inputs_of

# What each framework lacks, as text in the sample. Nothing else may be skipped.
LACKS = {
    "torch": ("'maximum'", "'minimum'", "'mean'", "'median'", "'odd'", "'linear_ramp'"),
    "jax": (
        "max_pool1d(x, 3, 2, 1, 2",
        "dilation=(1, 2), ceil",
        "return_indices",
        "'bicubic', False",
        "'bicubic', 're",
    ),
}
MIXED_TYPES = [
    "x * (arange(3) / 3 + exp(arange(3)) + mean(x > 0) + 2 ** -n[0, 0].cast('float64'))",
    "(x > 0) @ x.T + n @ x.T + einsum('ij,kj', n, x)",
    "where(x > 0, 0.1, 2) * x + maximum(0.1, x) + clip(x, x[0] - 0.1, 0.5) + atan2(1, x) + (n * 0.1) * x",
    "concat([x, n, [[0.1, 1, 2]]]) * sub(1, x[0], alpha=0.1)",
    "n[0] = x[0] * 3\nn * x",
    "x * (1 - (x < 1) + abs(x > 0) + n // 2 + n % 2 + (1 - n) ** 2)",
    "softmax(x[None], (0, 2)) + prod(x[None], (0, 2), keepdims=True) + sum(x, ())",
    "x[::-1, [2, 0]] + x[:, 2:0:-1] + x[None][0, :, [0, 1]]",
]


def assert_same_as_engine(kind, graph, arrays, constants=()):
    recording = Recording(graph, **arrays)
    pairs = zip(recording.upstreams, recording.outputs, strict=True)
    upstreams = [upstream if output.is_float else None for upstream, output in pairs]
    wrt = [name for name in recording.wrt if name not in constants]
    response = subject_for(kind, calls=recording.calls).run(request(arrays, upstreams, wrt=wrt))
    for theirs, ours in zip(response.outputs, recording.outputs, strict=True):
        assert_close(theirs, ours.value, 1e-10)
        assert theirs.dtype == ours.value.dtype
    expected = recording.gradients()
    tolerance = 1e-7 if kind == "torch" and "hardsigmoid" in graph else 1e-10  # See specs/frameworks.
    for name, gradient in response.gradients.items():
        assert_close(np.zeros(arrays[name].shape) if gradient is None else gradient, expected[name], tolerance)


def off_the_kinks(sample, arrays):
    """JAX makes other valid choices at a kink than the engine does, so move the values that a sample types."""
    typed = [name for name, spec in sample.inputs.items() if "value" in spec and arrays[name].dtype.kind == "f"]
    return arrays | {
        name: arrays[name] + 1e-3 * normal(*arrays[name].shape, seed=at) ** 2 for at, name in enumerate(typed)
    }


@pytest.mark.parametrize("kind", ["torch", pytest.param("jax", marks=pytest.mark.slow)])
@pytest.mark.parametrize("sample", SAMPLES)
def test_every_sample(kind, sample):
    if kind == "jax" and sample == ("std(x)", {"x": ()}):
        pytest.skip("JAX gives NaN for the slope of std at 0, and a single value cannot be moved off that kink")
    arrays = inputs_of(sample) if kind == "torch" else off_the_kinks(sample, inputs_of(sample))
    constants = [name for name, spec in sample.inputs.items() if "grad" in spec]
    lacking = any(text in sample.graph for text in LACKS[kind])
    with pytest.raises(Unsupported) if lacking else nullcontext():
        assert_same_as_engine(kind, sample.graph, arrays, constants)


@pytest.mark.slow
def test_pytorch_compiles_a_graph_whole():
    from torch._dynamo.utils import counters

    counters.clear()
    arrays = {"x": normal(2, 3), "ids": np.array([1, 0, 1])}
    recording = Recording("softmax(x[ids] * 2 + [1, 2, 0.5], -1) * var(x)", **arrays)
    subject = subject_for("torch", calls=recording.calls)
    for _ in range(2):
        response = subject.run(request(arrays, recording.upstreams, mode="compiled"))
        assert_close(response.gradients["x"], recording.gradients()["x"])
    assert counters["stats"]["unique_graphs"] == 1


@pytest.mark.parametrize("kind", ["torch", "jax"])
@pytest.mark.parametrize("graph", MIXED_TYPES)
def test_integers_booleans_and_literals_keep_float64s_digits(kind, graph):
    assert_same_as_engine(kind, graph, {"x": normal(2, 3), "n": np.array([[1, -2, 3], [0, 5, 7]])})


def test_the_tables_serve_live_tensors():
    calls = Recording("cumprod(x) + ones(3)", x=np.ones(3)).calls
    (in_torch,) = torch_functions.run_calls(calls, {"x": torch.tensor([2.0, 3, 4]).half()}, torch.float16)
    with jax.enable_x64(True):
        (in_jax,) = jax_functions.run_calls(calls, {"x": jnp.array([2, 3, 4], jnp.float16)}, jnp.float16)
    assert in_torch.tolist() == in_jax.tolist() == [3, 7, 25]
    assert (in_torch.dtype, in_jax.dtype) == (torch.float16, jnp.float16)
