"""The complex form of each function, against PyTorch, NumPy and mpmath."""

import cmath
import itertools
import re

import mpmath
import numpy as np
import pytest
import torch

from gaudit.engine import Graph, as_tensor
from gaudit.engine.backward import gradients
from gaudit.expressions import evaluate
from gaudit.functions.complex_forms import FORMS, elementwise
from gaudit.functions.complex_tensor import marked
from gaudit.functions.registry import all_functions, find
from gaudit.records.case import Source
from gaudit.records.errors import Refusal
from gaudit.records.pairs import as_pairs, held_shape, natural
from gaudit.subjects.on_torch.functions import PYTORCH
from gaudit.subjects.tables.graph_runner import GraphRunner
from tests.functions.support import inputs_of, is_numpy_code, normal, run_numpy

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def complex_normal(shape, seed=0):
    return np.asarray(normal(shape, seed) + 1j * normal(shape, seed + 50))


@np.errstate(all="ignore")
def on_engine(text, arrays, upstream=complex_normal):
    """The outputs, their upstreams, the gradients, and those of half their squared norm; then the calls."""
    graph = Graph()
    inputs = {name: marked(graph.input(name, as_pairs(each)), held_shape(each)) for name, each in arrays.items()}
    outputs, calls = evaluate(Source(text), inputs, graph)
    values = [natural(each.value, each.shape) for each in outputs.values()]
    fed = [upstream(each.shape) if np.iscomplexobj(each) else upstream(each.shape).real for each in values]
    seeds = [(output, as_tensor(as_pairs(each))) for output, each in zip(outputs.values(), fed, strict=True)]
    wrt = [each for each in inputs.values() if each.is_float]
    first = gradients(graph, seeds, wrt)
    second = gradients(graph, [(each, as_tensor(each.value)) for each in first if each is not None], wrt)
    found = [
        [
            natural(np.zeros(x.shape) if each is None else each.value, x.shape)
            for each, x in zip(order, wrt, strict=True)
        ]
        for order in (first, second)
    ]
    return values, fed, *found, calls


def on_torch(calls, arrays, upstreams):
    inputs = {name: torch.tensor(each, requires_grad=each.dtype.kind in "fc") for name, each in arrays.items()}
    outputs, wrt = (
        GraphRunner(calls, PYTORCH).run(inputs, torch.float64),
        [*filter(lambda x: x.requires_grad, inputs.values())],
    )

    def pulled(tensors, weights):
        total = sum(
            (each * torch.as_tensor(weight).conj()).real.sum() for each, weight in zip(tensors, weights, strict=True)
        )
        if not total.requires_grad:
            return list(map(torch.zeros_like, wrt))
        return torch.autograd.grad(total, wrt, create_graph=True, materialize_grads=True)

    first = pulled(outputs, upstreams)
    return [
        [each.numpy(force=True) for each in group]
        for group in (outputs, first, pulled(first, [each.detach() for each in first]))
    ]


def assert_all_close(ours, theirs, tolerance=1e-9):
    for own, other in zip(ours, theirs, strict=True):
        assert (own.shape, own.dtype.kind) == (other.shape, other.dtype.kind)
        np.testing.assert_allclose(own, other, rtol=tolerance, atol=tolerance)


def assert_same_as_torch(text, **arrays):
    values, upstreams, first, second, calls = on_engine(text, arrays)
    their_values, their_first, their_second = on_torch(calls, arrays, upstreams)
    assert_all_close([*values, *first, *second], [*their_values, *their_first, *their_second])


def made_complex(sample):
    """Imaginary parts keep a matrix Hermitian."""
    arrays = inputs_of(sample)
    for seed, (name, array) in enumerate(arrays.items()):
        if array.dtype.kind == "f":
            imag = 0.3 * normal(array.shape, seed)
            arrays[name] = np.asarray(array + 1j * (imag - imag.mT if "structure" in sample.inputs[name] else imag))
    return arrays


@pytest.mark.parametrize("name", FORMS)
def test_the_samples_made_complex_agree_with_pytorch_and_numpy(name):
    compared = 0
    for sample in find(name).samples:
        arrays = made_complex(sample)
        try:
            values, *_ = on_engine(sample.graph, arrays)
        except Refusal as error:  # The sample also compares, rounds or sorts.
            if "complex" not in error.message:
                raise
            continue
        if is_numpy_code(sample.graph):
            assert_all_close(values, [np.asarray(each) for each in run_numpy(sample.graph, arrays)])
            compared += 1
        # PyTorch's gradient is NaN for a power of 0, and it lacks these modes of `pad`.
        if not any(mode in sample.graph for mode in ("0 ** b", "'mean'", "'odd'", "'linear_ramp'")):
            assert_same_as_torch(sample.graph, **arrays)
            compared += 1
    assert compared or any(f"{name}(" in text for text in FURTHER)


FURTHER = [
    "cast(x, 'complex128') * z + z.cdouble() + zeros(3, 'complex128') + ones(3, z.dtype) + eye(3, dtype=complex)",
    "x * [1j, 2, 3 - 1j] + 2j / x + (1 + 2j) ** x + x ** z + arange(3, dtype='complex128')",
    "where(x > 0, z, x) + where(x > 0, 1j, x) + masked_fill(z, x > 0, 2j) + concat([x[:1], z[1:]]) + full(3, 1j)",
    "linear(x, a.real, z) + linear(z, a.real, x) + linear(x, a, x) + a.real @ z + solve(a.real, z) + solve(a, x)",
    "cumsum(x, 0, 'complex128') + var(z, mean=x)",
    "z * equal(z, z) + z * not_equal(z, z.conj()) + a.H @ z + a.mH[0] + z.imag * z.real + sgn(z)",
    "view_as_real(fft(z, 5) + ifft(z, 5) + irfft(z, 5)), fft2(a) + ifft2(a) + irfft2(a, (3, 3))",
]


@pytest.mark.parametrize("text", FURTHER)
def test_real_and_complex_mix_as_in_pytorch(text):
    assert_same_as_torch(text, x=normal(3), z=complex_normal(3, 1), a=complex_normal((3, 3), 2))


@pytest.mark.parametrize("name", sorted(all_functions().keys() - FORMS.keys()))
def test_any_other_function_refuses_complex_numbers_by_name(name):
    (sample, *_) = find(name).samples
    with pytest.raises(Refusal) as refusal:
        on_engine(sample.graph, made_complex(sample))
    assert re.match(r"\w+: complex numbers are not supported", refusal.value.message)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cast(z, 'float64')", "cast: float64 cannot hold complex numbers"),
        ("x[0] = z[0]", "setitem: complex values cannot be written into a real tensor"),
        ("pad(z, 1, 'median')", "pad: complex numbers are not supported with mode 'median'"),
        ("div(z, x, rounding_mode='floor')", "div: a complex tensor cannot stand where a real one is expected"),
        ("rfft(z)", "rfft: complex numbers are not supported"),
        ("view_as_real(x)", "view_as_real: the tensor must be complex"),
        ("irfft(z[:1])", "irfft: the length of the transform must be at least 1, not 0"),
        ("fft2(z)", "fft2: axis -2 is out of range"),
        ("inv(z)", r"inv: the last two axes must make a square matrix, but the shape is \[3\]"),
        ("x[z]", "getitem"),
        ("roll(x, 1j)", "'shift' must be an integer"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(Refusal) as refusal:
        on_engine(text, {"x": normal(3), "z": complex_normal(3)})
    assert re.search(message, refusal.value.message)


def test_zeros_in_a_product_and_a_singular_matrix():
    z = complex_normal((2, 5))
    z[0, 2] = z[1, 0] = z[1, 3] = 0
    assert_same_as_torch("cumprod(z, 1), prod(z, 1), z ** 2, z ** 0", z=z)
    for rank in range(4):
        a = complex_normal((4, rank)) @ complex_normal((rank, 4), 1)
        _, (upstream,), (gradient,), *_ = on_engine("det(a)", {"a": a})
        minors = [np.linalg.det(np.delete(np.delete(a, i, 0), j, 1)) * (-1) ** (i + j) for i, j in np.ndindex(4, 4)]
        assert_all_close([gradient], [upstream * np.reshape(minors, (4, 4)).conj()])


EXACT = {
    **{name: getattr(mpmath, name, None) for name in elementwise.UNARY if name not in ("abs", "sign")},
    "rsqrt": lambda z: 1 / mpmath.sqrt(z),
    "log2": lambda z: mpmath.log(z, 2),
    "sigmoid": lambda z: 1 / (1 + mpmath.exp(-z)),
}


@pytest.mark.parametrize("name", EXACT)
def test_values_and_slopes_keep_their_digits(name):
    sizes = (1e-9, 0.7, 1.001, 25) + (1e9,) * (name.startswith(("a", "log")) or "sqrt" in name)
    z = np.array([cmath.rect(size, turn) for size in sizes for turn in (0.01, 1.5, 3.1, -1.6, -2.4)])
    (values,), _, (slopes,), *_ = on_engine(f"{name}(z)", {"z": z}, lambda shape: np.ones(shape, complex))
    with mpmath.workdps(60):
        exact = [(complex(EXACT[name](each)), complex(mpmath.diff(EXACT[name], each))) for each in map(mpmath.mpc, z)]
    np.testing.assert_allclose(values, [value for value, _ in exact], rtol=1e-13)
    # The slope of `expm1` on the left is no finer than that of the real one.
    np.testing.assert_allclose(slopes.conj(), [slope for _, slope in exact], rtol=1e-12, atol=1e-15 * (name == "expm1"))


@pytest.mark.parametrize("name", ["sqrt", "log", "log1p", "asin", "acos", "atan", "asinh", "acosh", "atanh", "angle"])
def test_the_sign_of_a_zero_picks_the_side_of_a_branch_cut(name):
    on_axes = [*itertools.product((-2, -0.5, 0.5, 2), (0.0, -0.0))]
    z = np.array([complex(*parts) for pair in on_axes for parts in (pair, pair[::-1])])
    (values,), *_ = on_engine(f"{name}(z)", {"z": z})
    assert_all_close([values], [getattr(np, name)(z)], 1e-14)


def test_the_gradient_at_zero_is_pytorchs():
    _, upstreams, first, _, calls = on_engine(
        "abs(z), sign(z), angle(z), norm(z)", arrays := {"z": np.zeros(2, complex)}
    )
    assert_all_close(first, on_torch(calls, arrays, upstreams)[1])


def test_a_long_transform_needs_no_matrix():
    x = normal(2**17)
    (values,), *_ = on_engine("rfft(x)", {"x": x})
    assert_all_close([values], [torch.fft.rfft(torch.tensor(x)).numpy()])
