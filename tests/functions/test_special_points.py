"""What each function does at its kinks, ties and zeros, and which calls it refuses."""

import string

import numpy as np
import pytest
from numpy import inf, nan

from gaudit.engine.graph import Role
from gaudit.engine.memory import memory_limit
from gaudit.engine.rows import WrongKind
from gaudit.records.errors import LimitExceeded, Refusal
from tests.functions.support import Recording, as_torch_code, assert_close, assert_same_as_torch, normal, slopes, value


@pytest.mark.parametrize(
    ("graph", "x", "expected"),
    [
        ("relu(x)", [0], [0]),
        ("abs(x)", [0], [0]),
        ("maximum(x, 0)", [0], [0.5]),
        ("minimum(x, 0)", [0], [0.5]),
        ("clip(x, 0, 1)", [0, 1], [1, 1]),
        ("hardtanh(x, 0, 1)", [0, 1], [0, 0]),
        ("leaky_relu(x, 0.25)", [0], [0.25]),
        ("elu(x, 0.5)", [0, 1000], [0.5, 1]),
        ("hardsigmoid(x)", [-3, 0, 3], [0, 1 / 6, 0]),
        ("hardswish(x)", [-3, 3], [0, 1]),
        ("max(x)", [3, 1, 3, 3], [1 / 3, 0, 1 / 3, 1 / 3]),
        ("min(x, initial=1)", [1, 2], [0.5, 0]),
        ("cummax(x, 0)", [2, 2, 1], [1, 2, 0]),
        ("sort(x)[0]", [1, 1], [1, 0]),
        ("sort(x, descending=True)[0]", [1, 1], [1, 0]),
        ("topk(x, 1)", [1, 1], [1, 0]),
        ("norm(x)", [0, 0], [0, 0]),
        ("norm(x, inf)", [-2, 2], [-0.5, 0.5]),
        ("std(x)", [0.1, 0.1, 0.1], [0, 0, 0]),
        ("atan2(x[0], x[1])", [0, 0], [0, 0]),
        ("hypot(x[0], x[1])", [0, 0], [nan, nan]),
        ("xlogy(x[0], x[1])", [0, 0], [0, nan]),
        ("prod(x)", [2, 0, 3], [0, 6, 0]),
        ("prod(x)", [0, 5, 0], [0, 0, 0]),
        ("cumprod(x)", [2, 0, 3, 4], [1, 32, 0, 0]),
        ("x[0] ** x[1]", [0, 0], [0, 0]),
        ("x[0] ** x[1]", [0, 1], [1, 0]),
        ("x[0] ** x[1]", [0, 0.5], [inf, 0]),
        ("where(x > 0, sqrt(x), 0)", [-1, 4], [nan, 0.25]),
        ("cast(x, 'float16')", [0.1, 1e9, inf], [1, 1, 1]),
        ("cast(x, 'int64') + floor(x)", [1.5], [0]),
        # At these PyTorch's gradient is not the derivative, and the reference's is.
        ("det(x)", [[1, 2], [2, 4]], [[4, -2], [-2, 1]]),
        ("scatter(zeros(2), 0, [1, 1], x)", [5, 7], [0, 1]),
        ("y = zeros(2)\ny[[1, 1]] = x", [5, 7], [0, 1]),
        ("clip(0, x[0], x[1])", [1, 1], [1, 0]),
    ],
)
def test_slope(graph, x, expected):
    assert_close(slopes(graph, x=x)["x"], expected)


@pytest.mark.parametrize(
    "graph",
    [
        *(f"{name}(x)" for name in ("relu", "abs", "elu", "softplus", "sigmoid", "hardtanh", "amax", "amin")),
        *("maximum(x, x[[1, 2, 3, 0]])", "minimum(x, x[[1, 2, 3, 0]])", "clamp(x, x[[1, 2, 3, 0]])"),
        *("argmax(x)", "argmin(x)", "logsumexp(x[2:], 0)", "softmax(x[[0, 3]], 0)", "atan2(x * 0, -x)"),
        "x[:1] % x",
    ],
)
def test_values_that_are_not_finite_spread_as_in_pytorch(graph):
    import torch

    x = np.array([1, nan, inf, -inf])
    assert_close(value(graph, x=x), as_torch_code(graph)({"x": torch.tensor(x)})[0])


@pytest.mark.parametrize("upper", [False, True])
def test_cholesky_reads_one_triangle_and_its_gradient_is_symmetric(upper):
    lopsided = np.array([[4, 1e30, 7], [1, 3, -9], [0.5, 0.2, 2]])
    x = lopsided.T if upper else lopsided
    recording = Recording(f"cholesky(x, upper={upper})", x=x)
    assert_close(recording.outputs[0].value, np.linalg.cholesky(x, upper=upper))
    assert_same_as_torch(recording, as_torch_code(f"linalg.cholesky(x, upper={upper})"))


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "uint8", "int64", "bool"])
def test_cast_gives_exactly_numpys_values(dtype):
    x = np.array([0, 0.1, 1e-7, 2.5, 100.7])
    assert value(f"cast(x, '{dtype}')", x=x).tolist() == x.astype(dtype).tolist()


@pytest.mark.parametrize(
    "graph", ["softmax(x, 0)", "log_softmax(x, 0)", "logsumexp(x)", "var(x)", "gelu(x)", "mish(x)", "logsigmoid(x)"]
)
@pytest.mark.parametrize("largest", [1.0, 50.0])
def test_smooth_functions_make_no_choice_that_depends_on_the_input(graph, largest):
    nodes = Recording(graph, x=[0.0, 0.0, largest]).graph.nodes
    assert not [node for node in nodes if node.primitive and node.primitive.role is Role.CHOOSES]


@pytest.mark.parametrize(
    ("spelling", "canonical"),
    [
        ("transpose(x, 0, 1)", "transpose(x, (1, 0))"),
        ("x.transpose(dim0=-1, dim1=0)", "transpose(x, (1, 0))"),
        ("x.sum(1, True)", "sum(x, axis=1, keepdims=True)"),
        ("F.relu(x, inplace=False)", "relu(x)"),
        ("x.view(3, 2)", "reshape(x, (3, 2))"),
        ("torch.cat([x, x], dim=1)", "concat([x, x], 1)"),
        ("np.clip(x, a_min=0, a_max=1)", "clip(x, 0, 1)"),
        ("pad(x, 1, mode='replicate')", "pad(x, 1, 'edge')"),
        ("einsum('ij,ij', [x, x])", "einsum('ij,ij', x, x)"),
        ("x + zeros(2, 3)", "x + zeros((2, 3))"),
    ],
)
def test_other_spellings_are_listed_as_the_canonical_call(spelling, canonical):
    def listed(graph):
        return [call[:3] for call in Recording(graph, x=normal((2, 3))).calls.calls]

    assert listed(spelling) == listed(canonical)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ("x[2]", "index 2 is out of range"),
        ("x[:, [0, -4]]", "index -4 is out of range"),
        ("x[0, 0, 0]", "too many"),
        ("x[[True, False, True]]", "does not match"),
        ("x[1.5]", "an index must be"),
        ("x[0] = [1, 2]", "cannot broadcast"),
        ("gather(x, 1, [[-1]])", "out of range"),
        ("gather(x, 1, [[0], [0], [0]])", "out of range"),
        ("gather_rows(x, [2])", "out of range"),
        ("index_add(x, 0, [0], x)", r"src must have shape \[1, 3\]"),
        ("add_scaled(x, x[0], 1)", "same shape"),
        ("sum(x, 2)", "axis 2 is out of range"),
        ("sum(x, (1, -1))", "twice"),
        ("sum(x, out=x)", "'out' must be None"),
        ("max(x[:0], 0)", "no largest element"),
        ("max(x, where=x > 0)", "needs 'initial'"),
        ("topk(x, 4)", "out of range"),
        ("squeeze(x, 0)", "size is not 1"),
        ("split(x, 2, 1)", "2 equal parts"),
        ("pad(x, (1, 1, 2, 2))", "one pair for each of the 2 axes"),
        ("pad(x, 1, 'edge', constant_values=1)", "'constant_values' is not supported"),
        ("relu(x, inplace=True)", "'inplace' is not supported"),
        ("relu(x, True)", "'inplace' is not supported"),
        ("exp(x, where=x > 0)", "'where' is not supported"),
        ("x[:, 0] @ x[0]", r"shapes \[2\] and \[3\]"),
        ("x @ x[:, 0]", r"shapes \[2, 3\] and \[2\]"),
        ("inv(x)", "square"),
        ("inv(ones((2, 2)))", "singular"),
        ("cholesky(-eye(2))", "not positive definite"),
        ("einsum('ij,jk', x, x)", "'j' has sizes 3 and 2"),
        ("einsum('ij->ik', x)", "each label of the output"),
        ("arange(0, 1, 0)", "no end"),
    ],
)
def test_refusal(graph, message):
    with pytest.raises(Refusal, match=message):
        Recording(graph, x=normal((2, 3)))


@pytest.mark.parametrize(
    ("graph", "dtype"),
    [
        *((graph, "int64") for graph in ("x[:, n]", "gather(x, 0, n[None])", "embedding(n, x)", "x[n] = 0")),
        *((graph, "int64") for graph in ("index_select(x, 0, n)", "scatter(x, 1, n[None], 1)", "x[[n[0], 0]]")),
        *((graph, "bool") for graph in ("where(n, x, 0)", "masked_fill(x, n, 0)", "sum(x, where=n)")),
        *((graph, "bool") for graph in ("where(~n, x, 0)", "x * (n & (x > 0))", "x * (n | (x > 0))")),
    ],
)
def test_an_input_used_as_an_index_or_a_condition_is_named(graph, dtype):
    with pytest.raises(WrongKind) as caught:
        Recording(graph, x=normal((2, 2)), n=[0.0, 1.0])
    assert (caught.value.inputs, caught.value.dtype) == (["n"], dtype)


@pytest.mark.parametrize(
    "graph",
    [
        *(f"{name}(10**12)" for name in ("zeros", "eye", "arange")),
        *(f"{name}(x, 10**12)" for name in ("tile", "repeat", "pad")),
        "pad(x, 10**12, 'reflect')",
        "tril(zeros(10**5))",
        "outer(zeros(10**5), zeros(10**5))",
    ],
)
def test_a_huge_result_is_refused_before_it_is_allocated(graph):
    with memory_limit(1 << 30), pytest.raises(LimitExceeded):
        Recording(graph, x=normal(3))


@pytest.mark.parametrize("axis", ["0", "-1", "(0,)", "[-1]"])
@pytest.mark.parametrize("call", ["logsumexp(x, {})", "sum(x, {})", "mean(x, {})", "amax(x, {})", "squeeze(x, {})"])
def test_a_0d_tensor_has_an_axis_0_as_in_pytorch(call, axis):
    import torch

    graph = call.format(axis)
    expected = eval(graph, vars(torch), {"x": (x := torch.tensor(1.5, requires_grad=True))})
    assert_close(value(graph, x=1.5), expected.detach().numpy())
    assert_close(slopes(graph, x=1.5)["x"], torch.autograd.grad(expected, x)[0].numpy())


@pytest.mark.parametrize("axis", ["1", "(1,)", "(0, -1)"])
def test_a_0d_tensor_has_no_second_axis(axis):
    with pytest.raises(Refusal, match="axis"):
        value(f"logsumexp(x, {axis})", x=1.5)


@pytest.mark.parametrize(
    ("equation", "size"),
    [("pi,qj,rk,sl,ijkl->pqrs", 12), ("i,j,k,i,j,k->", 300), ("ij,kl,jk,l->i", 60), ("...i,...j,...ij->...", 5)],
)
def test_einsum_takes_an_order_that_fits_in_memory(equation, size):
    terms = equation.partition("->")[0].replace("...", "z").split(",")
    arrays = {f"x{position}": normal((size,) * len(term), position) for position, term in enumerate(terms)}
    with memory_limit(20 << 20):
        found = value(f"einsum('{equation}', {', '.join(arrays)})", **arrays)
    assert_close(found, np.einsum(equation, *arrays.values(), optimize=True))


def test_einsum_with_more_labels_than_letters():
    a, b = normal((2,) + (1,) * 26), normal((3,) + (1,) * 26, 1)
    graph = f"einsum('...{string.ascii_lowercase},{string.ascii_uppercase},...->...', a, b[..., 0], c)"
    assert_close(value(graph, a=a, b=b, c=[2.0, 3.0]), a.ravel() * b.sum() * [2, 3])


@pytest.mark.parametrize(
    "graph",
    [
        "split(zeros([10**5, 0]) * x[0], 10**5)",
        "split(zeros([10**5]), 10**5)",
        "split(x, [0] * 10**5)",
        "torch.split(zeros([10**5, 0]), 1)",
        "concat(zeros([10**5, 0]))",
        "stack([x[:0]] * 10**5)",
        "sum(x[:0].reshape(10**12, 0), 1)",
        "cumsum(x[:0].reshape(0, 10**12), 1)",
        "y = tile(x, 2000)\n" + "y = sin(y)\n" * 300,
    ],
    ids=lambda graph: graph[:40],
)
def test_many_small_or_empty_tensors_count_against_the_memory_limit(graph):
    with memory_limit(10 << 20), pytest.raises(LimitExceeded):
        value(graph, x=[1.0, 2.0])
