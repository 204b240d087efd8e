"""Each framework's twins give every function the library's meaning."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from gaudit.functions.registry import all_functions, find
from gaudit.records.errors import GauditError, Refusal, Unsupported
from gaudit.subjects.in_python.python_calls import names_in
from gaudit.subjects.on_jax.functions import JAX
from gaudit.subjects.on_torch.functions import PYTORCH
from gaudit.subjects.tables.graph_runner import GraphRunner
from tests.functions.support import (
    SAMPLES,
    Recording,
    assert_close,
    constants_of,
    inputs_of,
    is_numpy_code,
    record,
)
from tests.subjects.frameworks.support import normal, quick_jax_compiler, request, subject_for

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FRAMEWORKS = {"torch": PYTORCH, "jax": JAX}
# These run on both frameworks, and must go on doing so. A new function need not be added.
ON_BOTH = names_in("""
    abs acos acosh adaptive_avg_pool2d add add_scaled affine arange argmax argmin asin asinh atan atan2 atanh avg_pool1d
    avg_pool2d avg_pool3d batch_norm binary_cross_entropy_with_logits bitwise_and bitwise_not bitwise_or broadcast_to
    cast ceil cholesky clip concat conv1d conv2d conv3d conv_transpose1d conv_transpose2d cos cosh cross_entropy cummax
    cummin cumprod cumsum det diagonal div einsum elu embedding equal erf erfc exp expm1 eye flatten flip floor
    floor_divide full gather gather_rows gelu getitem greater greater_equal grid_sample group_norm hardsigmoid hardswish
    hardtanh huber_loss hypot index_add index_add_rows index_select interpolate inv kl_div l1_loss layer_norm leaky_relu
    less less_equal linear log log10 log1p log2 log_softmax logaddexp logsigmoid logsumexp masked_fill matmul max
    max_pool1d max_pool2d max_pool3d maximum mean min minimum mish mse_loss mul neg nll_loss norm normalize not_equal
    ones ones_like outer pad permute pow prod reciprocal relu remainder repeat reshape rms_norm roll round rsqrt scale
    scaled_dot_product_attention scatter scatter_add selu setitem sigmoid sign silu sin sinh softmax softplus solve sort
    split sqrt square squeeze stack std stop_gradient sub sum tan tanh tile topk trace transpose tril triu unsqueeze var
    where xlogy zeros zeros_like
    adaptive_avg_pool1d adaptive_avg_pool3d cdist conv_transpose3d cross ctc_loss digamma eigh eigvalsh erfinv i0
    index_copy lgamma logcumsumexp logit matrix_exp median nonzero pinv pixel_shuffle qr quantile scatter_reduce sinc
    slogdet solve_triangular svd svdvals unfold
""")
# The calls that a twin cannot make, as text in a sample of its function. Nothing else may be skipped.
LACKS = {
    ("torch", "pad"): ("'maximum'", "'minimum'", "'mean'", "'median'", "'odd'", "'linear_ramp'"),
    ("torch", "quantile"): ("'hazen'",),
    ("jax", "quantile"): ("'hazen'",),
    ("jax", "pinv"): ("atol=",),
    ("jax", "max_pool1d"): ("3, 2, 1, 2",),
    ("jax", "max_pool2d"): ("dilation=", "return_indices"),
    ("jax", "interpolate"): ("'bicubic', False",),
    ("jax", "grid_sample"): ("'bicubic'",),
}
MIXED_TYPES = [
    "x * (arange(3) / 3 + exp(arange(3)) + mean(x > 0) + 2 ** -n[0, 0].cast('float64'))",
    "(x > 0) @ x.T + n @ x.T + einsum('ij,kj', n, x)",
    "where(x > 0, 0.1, 2) * x + maximum(0.1, x) + clip(x, x[0] - 0.1, 0.5) + atan2(1, x) + (n * 0.1) * x",
    "concat([x, n, [[0.1, 1, 2]]]) * sub(1, x[0], alpha=0.1)",
    "n[0] = x[0] * 3\nn * x",
    "x * (1 - (x < 1) + abs(x > 0) + n // 2 + n % 2 + (1 - n) ** 2 + (True - (n > 0)))",
    "softmax(x[None], (0, 2)) + prod(x[None], (0, 2), keepdims=True) + sum(x, ())",
    "x[::-1, [2, 0]] + x[:, 2:0:-1] + x[None][0, :, [0, 1]]",
    "x[None][:, [0, 1], ..., [1, 2]]",
    "x * einsum('ij->j', n >= 0) * einsum('ij,ij', n > 0, n > 1) * ((n > 0) @ (n.T > 0))[:, :1]",
    "x * (cummax(n < 0, 1) + index_add(n > 0, 0, [1, 1], n > 0) + pad(n[:, 1:], ((0, 0), (1, 0)), value=1.5))",
    "x * (cast(n, 'int8') * 50 + ~cast(abs(n), 'uint8'))",
]


def can_run(kind, graph, recording):
    names = [call.function for call in recording.calls.calls]
    has_twins = all(FRAMEWORKS[kind].twin_of(find(name)) for name in names)
    return has_twins and not any(text in graph for name in names for text in LACKS.get((kind, name), ()))


def on_subject(kind, recording):
    pairs = zip(recording.upstreams, recording.outputs, strict=True)
    upstreams = [upstream if output.is_float else None for upstream, output in pairs]
    asked = request(recording.arrays, upstreams, wrt=list(recording.wrt))
    response = subject_for(kind, calls=recording.calls).run(asked)
    return response.outputs, response.gradients


def on_jax(recording):
    """Run as one compiled program, which takes a fraction of the time that compiling each operation does."""
    runner = GraphRunner(recording.calls, JAX)

    def program():
        inputs = {name: jnp.asarray(array) for name, array in recording.arrays.items()}

        def total(varied):
            outputs = runner.run(inputs | varied, jnp.float64)
            return sum(map(jnp.vdot, outputs, recording.upstreams)), outputs

        gradients, outputs = jax.grad(total, has_aux=True)({name: inputs[name] for name in recording.wrt})
        return outputs, gradients

    with quick_jax_compiler(), jax.enable_x64(True):
        try:
            return jax.device_get(jax.jit(program)())
        except GauditError:  # Such as `x[x > 0]`, whose shape depends on the values.
            return on_subject("jax", recording)


RUN = {"torch": partial(on_subject, "torch"), "jax": on_jax}


def assert_same_as_engine(recording, outputs, gradients, slope_tolerance=1e-10):
    for theirs, ours in zip(outputs, recording.outputs, strict=True):
        assert_close(theirs, ours.value, 1e-10)
        assert theirs.dtype == ours.value.dtype
    for name, ours in recording.gradients().items():
        theirs = gradients[name]
        assert_close(np.zeros(ours.shape) if theirs is None else theirs, ours, slope_tolerance)


def off_the_kinks(sample):
    """JAX makes other valid choices at a kink than the engine does, so move the values that a sample types."""
    arrays = inputs_of(sample)
    typed = [name for name, spec in sample.inputs.items() if "value" in spec and arrays[name].dtype.kind == "f"]
    for seed, name in enumerate(typed):
        arrays[name] = arrays[name] + 1e-3 * normal(*arrays[name].shape, seed=seed) ** 2
    return Recording(sample.graph, constants_of(sample), **arrays)


@pytest.mark.parametrize("kind", FRAMEWORKS)
def test_no_function_has_lost_its_twin(kind):
    assert [name for name in ON_BOTH if not FRAMEWORKS[kind].twin_of(find(name))] == []


@pytest.mark.parametrize("name", all_functions())
def test_every_sample_has_an_independent_reference(name):
    assert find(name).twins.keys() <= FRAMEWORKS.keys()
    for sample in find(name).samples:
        has_twin = any(can_run(kind, sample.graph, record(sample)) for kind in FRAMEWORKS)
        assert has_twin or is_numpy_code(sample.graph), "give the function `twins`: see docs/adding-a-function.md"


@pytest.mark.parametrize("kind", ["torch", pytest.param("jax", marks=pytest.mark.slow)])
@pytest.mark.parametrize("sample", SAMPLES)
def test_every_sample(kind, sample):
    if kind == "jax" and sample == ("std(x)", {"x": ()}):
        pytest.skip("JAX gives NaN for the slope of std at 0, and a single value cannot be moved off that kink")
    # PyTorch's slope at a bound of `clamp` depends on its version.
    recording = record(sample) if kind == "torch" and "clip(" not in sample.graph else off_the_kinks(sample)
    if not can_run(kind, sample.graph, recording):
        with pytest.raises(Unsupported):
            on_subject(kind, recording)
        return
    # Even in float64, PyTorch gives hardsigmoid the float32 nearest to 1/6 as its slope, and digamma's has nine digits.
    slope_tolerance = (
        1e-7 if kind == "torch" and any(each in sample.graph for each in ("hardsigmoid", "digamma")) else 1e-10
    )
    assert_same_as_engine(recording, *RUN[kind](recording), slope_tolerance)


@pytest.mark.parametrize("convert", [lambda x: np.rint(2 * x).astype(int), lambda x: x > 0], ids=["int64", "bool"])
def test_the_samples_mean_the_same_over_integers_and_booleans(convert):
    compared = 0
    for sample in (sample for name in sorted(ON_BOTH) for sample in find(name).samples):
        arrays = {name: convert(x) if x.dtype.kind == "f" else x for name, x in inputs_of(sample).items()}
        try:
            recording = Recording(sample.graph, **arrays)
        except Refusal:
            continue
        divides_by_zero = sample.graph in ("a // b", "a % b") and not arrays["b"].all()  # PyTorch refuses that.
        if can_run("torch", sample.graph, recording) and not divides_by_zero:
            assert_same_as_engine(recording, *on_subject("torch", recording))
            compared += 1
    assert compared > 400


@pytest.mark.parametrize("kind", FRAMEWORKS)
@pytest.mark.parametrize("graph", MIXED_TYPES)
def test_integers_booleans_and_literals_keep_float64s_digits(kind, graph):
    recording = Recording(graph, x=normal(2, 3), n=np.array([[1, -2, 3], [0, 5, 7]]))
    assert_same_as_engine(recording, *RUN[kind](recording))


@pytest.mark.parametrize("loss", ["cross_entropy", "nll_loss"])
def test_classes_may_be_of_any_integer_type(loss):
    recording = Recording(f"{loss}(x, t)", x=normal(2, 3), t=[2, 0])
    asked = request(recording.arrays | {"t": np.array([2, 0], np.int32)})
    assert_close(subject_for("torch", calls=recording.calls).run(asked).outputs[0], recording.outputs[0].value)


def test_pytorch_puts_the_axes_of_advanced_indices_where_numpy_does():
    x = normal(2, 3, 4)
    for items in itertools.permutations([":", "[1, 0]", "...", "[[0], [1]]", "1", "None"], 4):
        key = ", ".join(items)
        if sum(item not in ("...", "None") for item in items) <= x.ndim:
            selected = eval(f"x[{key}]")
            recording = Recording(f"y = x[{key}]\nx[{key}] = -y\ny, x", x=x)
            (read, written), _ = on_subject("torch", recording)
            assert_close(read, selected)
            assert_close(written, np.where(np.isin(x, selected), -x, x))


@pytest.mark.parametrize("kind", FRAMEWORKS)
def test_an_entrys_own_twin_comes_first_and_none_is_a_skip(kind, monkeypatch):
    recording = Recording("elu(x, 0.5)", x=normal(3))
    entry = find("elu")
    monkeypatch.setattr(entry, "twins", {kind: lambda module, x, alpha: x * alpha * len(module.__name__)})
    (output,), _ = on_subject(kind, recording)
    assert_close(output, normal(3) * 0.5 * len(kind))
    monkeypatch.setattr(entry, "twins", {kind: None})
    with pytest.raises(Unsupported, match="has no function that matches elu"):
        on_subject(kind, recording)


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


def test_constants_take_the_dtype_of_the_run():
    calls = Recording("cumprod(x) + ones(3)", x=np.ones(3)).calls
    (in_torch,) = GraphRunner(calls, PYTORCH).run({"x": torch.tensor([2.0, 3, 4]).half()}, torch.float16)
    with jax.enable_x64(True):
        (in_jax,) = GraphRunner(calls, JAX).run({"x": jnp.array([2, 3, 4], jnp.float16)}, jnp.float16)
    assert in_torch.tolist() == in_jax.tolist() == [3, 7, 25]
    assert (in_torch.dtype, in_jax.dtype) == (torch.float16, jnp.float16)
