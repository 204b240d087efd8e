"""Generated shapes, arguments and graphs. The same text runs here and, as Python, on NumPy or PyTorch."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from gaudit.records.errors import Refusal
from tests.functions.support import (
    Recording,
    as_torch_code,
    assert_derivatives_match_differences,
    assert_same_as_numpy,
    assert_same_as_torch,
    normal,
    run_numpy,
    seeded,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")

shapes = arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)
full_shapes = arrays.array_shapes(min_dims=1, max_dims=3, min_side=1, max_side=4)
small = st.integers(-3, 3)


def axis_of(shape):
    return st.integers(-len(shape), len(shape) - 1) if shape else st.none()


def axes_of(shape):
    return st.none() | axis_of(shape) | arrays.valid_tuple_axes(len(shape))


def with_ties(shape, seed=0):
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(float)


def agrees_with_numpy(text, **inputs):
    """Where NumPy refuses, so must gaudit."""
    try:
        expected = run_numpy(text, inputs)
    except (ValueError, IndexError, TypeError):
        with pytest.raises(Refusal):
            Recording(text, **inputs)
        return
    recording = Recording(text, **inputs)
    assert_same_as_numpy(recording, expected)
    if all(np.isfinite(array).all() for array in expected):
        assert_derivatives_match_differences(recording, order=1)


def agrees_with_torch(text, torch_text=None, **inputs):
    assert_same_as_torch(Recording(text, **inputs), as_torch_code(torch_text or text))


@seeded(150)
@given(st.data(), st.sampled_from(["sum", "mean", "prod", "max", "min", "var", "std"]), shapes)
def test_reductions(data, name, shape):
    options = [f"axis={data.draw(axes_of(shape))}", f"keepdims={data.draw(st.booleans())}", "where=mask"]
    options += {"mean": [], "var": ["ddof=1"], "std": ["correction=0.5"]}.get(name, ["initial=1"])
    chosen = [option for option in options if data.draw(st.booleans())]
    x = data.draw(st.sampled_from([normal(shape), with_ties(shape).astype(int), normal(shape) > 0]))
    agrees_with_numpy(f"{name}({', '.join(['x', *chosen])})", x=x, mask=normal(shape[1:], 1) > -0.5)


@seeded(80)
@given(st.data(), full_shapes, st.sampled_from([None, 0, 1, -1, 2, -2, 3, 0.5, "inf", "-inf", "'fro'", "'nuc'"]))
def test_norms(data, shape, order):
    axis = data.draw(axes_of(shape).filter(lambda axes: axes is None or np.size(axes) in (1, 2)))
    agrees_with_numpy(f"norm(x, {order}, {axis}, {data.draw(st.booleans())})", x=normal(shape))


@seeded(250)
@given(st.data(), shapes)
def test_shapes_and_scans(data, shape):
    axis, other, axes = (data.draw(each) for each in (axis_of(shape), axis_of(shape), axes_of(shape)))
    k, counts = data.draw(small), data.draw(st.lists(st.integers(0, 2), min_size=1, max_size=3))
    with_axes = [
        *(f"{name}(x, {axis})" for name in ("cumsum", "cumprod", "sort", "argmax", "argmin", "expand_dims")),
        *(f"{name}(x, {k}, {axis}, {other})" for name in ("diagonal", "trace")),
        *(f"{name}([x, 2 * x], {axis})" for name in ("concat", "stack")),
        *(f"{name}(x, {k})" for name in ("tril", "triu")),
        f"split(x, {[k, *counts]}, {axis})",
        f"split(x, {counts[0] + 1}, {axis})",
        f"swapaxes(x, {axis}, {other})",
        f"roll(x, {counts}, {axes or None})",
    ]
    anywhere = [
        *(f"{name}(x, {axes})" for name in ("flip", "squeeze")),
        *(f"{name}(x, {counts})" for name in ("tile", "broadcast_to")),
        *(f"{name}(x)" for name in ("cumsum", "cumprod", "argmax", "transpose")),
        f"repeat(x, {counts}, {axis})",
        f"repeat(x, {counts[0]})",
        f"roll(x, {k})",
        f"reshape(x, {[*counts, -1]}, order='F')",
        f"round(x * 100, {k})",
    ]
    agrees_with_numpy(data.draw(st.sampled_from(anywhere + with_axes if shape else anywhere)), x=normal(shape))


@seeded(120)
@given(st.data(), arrays.array_shapes(min_dims=1, max_dims=2, max_side=4), st.booleans())
def test_pad(data, shape, whole_numbers):
    def per_side(numbers):
        pair = st.tuples(numbers, numbers)
        return data.draw(numbers | pair | st.tuples(*[pair] * len(shape)))

    modes = [
        f"'constant', constant_values={per_side(small)}",
        f"'linear_ramp', end_values={per_side(small)}",
        *(f"'{mode}'" for mode in ("edge", "wrap", "reflect", "symmetric", "mean")),
        *(f"'{mode}', reflect_type='odd'" for mode in ("reflect", "symmetric")),
        *(f"'{mode}', stat_length={per_side(st.integers(1, 5))}" for mode in ("maximum", "minimum", "mean", "median")),
    ]
    x = (normal(shape) * 10).astype(int) if whole_numbers else normal(shape)
    agrees_with_numpy(f"pad(x, {per_side(st.integers(0, 9))}, {data.draw(st.sampled_from(modes))})", x=x)


INDICES = ["0", "-1", "2", ":", "1:", "::-1", "-2:5:2", "None", "...", "True", "False", "[]", "[1, 1]", "[[0], [-1]]"]
keys = st.lists(st.sampled_from([*INDICES, "ids", "one", "mask", "square", "(0, 1)"]), min_size=1, max_size=4)
INDEX_INPUTS = {
    "ids": [1, 0],
    "one": 1,
    "mask": [True, False, True],
    "square": [[True, False, False]] * 2 + [[False] * 3],
}


@seeded(250)
@given(keys, st.sampled_from([(3, 3, 3), (2, 3, 3, 2), (3, 2)]), st.booleans())
def test_indexing_and_assignment(key, shape, assigns):
    inputs = {"x": normal(shape), **INDEX_INPUTS}
    indexed = f"x[{', '.join(key)}]"
    try:
        (selected,) = run_numpy(indexed, inputs)
    except IndexError:
        assigns = False
    if assigns:
        agrees_with_numpy(f"{indexed} = v", v=normal(np.shape(selected)[len(key) % 2 :], 1), **inputs)
    else:
        agrees_with_numpy(indexed, **inputs)


@seeded(100)
@given(st.data(), st.lists(st.text("ijkA", max_size=3), min_size=1, max_size=5), st.booleans())
def test_einsum(data, terms, stacked):
    sizes = {"i": 2, "j": 3, "k": data.draw(st.integers(0, 2)), "A": 2}
    inputs = {}
    for position, term in enumerate(terms):
        stack = data.draw(st.sampled_from([(), (1,), (3,), (2, 1)])) if stacked else ()
        inputs[f"x{position}"] = normal((*stack, *(sizes[letter] for letter in term)), position)
    dots, letters = "..." * stacked, sorted(set("".join(terms)))
    output = "".join(data.draw(st.permutations(letters))[: data.draw(st.integers(0, 3))])
    equation = ",".join(dots + term for term in terms) + data.draw(st.sampled_from(["", f"->{output}{dots}"]))
    agrees_with_numpy(f"einsum('{equation}', {', '.join(inputs)})", **inputs)


@seeded(40)
@given(arrays.mutually_broadcastable_shapes(signature=np.matmul.signature, max_dims=2, min_side=0, max_side=3))
def test_matmul(shapes):
    a, b = shapes.input_shapes
    agrees_with_numpy("a @ b", a=normal(a), b=normal(b, 1))


@seeded(120)
@given(st.data(), full_shapes, st.integers(0, 9))
def test_gradients_at_ties_and_zeros_are_pytorchs(data, shape, seed):
    axis = data.draw(axis_of(shape))
    order = data.draw(st.sampled_from([0.5, 1, 1.5, 2, 3, -1, "inf", "-inf"]))
    pairs = [
        *((f"{name}(x, {axis})", f"{name}(x, {axis}).values") for name in ("cummax", "cummin")),
        *((f"{name}(x, {axis})", f"a{name}(x, {axis})") for name in ("max", "min")),
        *((f"{name}(x, {axis})",) * 2 for name in ("prod", "cumprod", "logsumexp", "softmax", "log_softmax")),
        *((f"{name}(x, y)",) * 2 for name in ("maximum", "minimum", "atan2", "hypot", "logaddexp", "xlogy")),
        # PyTorch's own `clamp` makes another choice in each version.
        ("clamp(x, y)", "where(x < y, y, x)"),
        ("clamp(x, max=y)", "where(x > y, y, x)"),
        ("clamp(x, y, y + 1)", "where(x > y + 1, y + 1, where(x < y, y, x))"),
        ("clamp(x, y + 1, y)", "y + 0 * x"),
        *(
            (f"sort(x, {axis}, descending={down})", f"sort(x, dim={axis}, descending={down}, stable=True).values")
            for down in (False, True)
        ),
        (f"std(x, {axis})", f"std(x, {axis}, correction=0)"),
        (f"norm(x, {order}, {axis})", f"linalg.vector_norm(x, {order}, {axis})"),
        ("abs(x) ** y", None),
    ]
    agrees_with_torch(*data.draw(st.sampled_from(pairs)), x=with_ties(shape, seed), y=with_ties(shape, seed + 1))


@seeded(60)
@given(st.data(), full_shapes)
def test_gather_and_scatter(data, shape):
    axis = data.draw(axis_of(shape))
    sizes = [data.draw(st.integers(1, size)) for size in shape]
    sizes[axis] = data.draw(st.integers(1, 5))
    index = np.random.default_rng(0).integers(0, shape[axis], sizes)
    ids = index.ravel()[:4]
    slices = normal(np.take(normal(shape), ids, axis).shape, 2)
    calls = ["gather(x, {}, index)", "scatter_add(x, {}, index, src)", "scatter(x, {}, index, 2.5)"]
    calls += ["index_select(x, {}, ids)", "index_add(x, {}, ids, slices, alpha=3)"]
    text = data.draw(st.sampled_from(calls)).format(axis)
    agrees_with_torch(text, x=normal(shape), index=index, src=normal(sizes, 1), ids=ids, slices=slices)


STEPS = [
    *(f"{name}({{}})" for name in ("tanh", "sin", "relu", "abs", "gelu", "silu", "elu", "sigmoid", "softplus", "erf")),
    *(f"{name}({{}}, 1)" for name in ("cumsum", "softmax", "log_softmax")),
    *("{} + {}", "{} * {}", "{} - {}[0]", "{} @ {}.T", "{} / (1 + {} ** 2)", "maximum({}, {})"),
    *("where({} > 0, {}, {})", "{} - mean({}, dim=0, keepdim=True)", "{}[[2, 0, 0]]", "cumprod(tanh({}), 0)"),
]


@seeded(50)
@given(st.data(), st.lists(st.sampled_from(STEPS), min_size=2, max_size=7))
def test_random_graphs(data, steps):
    names, lines = ["a", "b"], []
    for step in steps:
        operands = [names[-1], *(data.draw(st.sampled_from(names)) for _ in range(2))]
        names.append(f"v{len(lines)}")
        lines.append(f"{names[-1]} = {step.format(*operands)}")
    text = "\n".join([*lines, f"{names[-1]}, {data.draw(st.sampled_from(names))}"])
    recording = Recording(text, a=normal((3, 3)), b=normal((3, 3), 1))
    assume(np.abs(recording.outputs[0].value).max() < 100)
    assert_same_as_torch(recording, as_torch_code(text))
    assert_derivatives_match_differences(recording)
