"""Given and generated values, against NumPy's own casts and linear algebra."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gaudit.engine.memory import memory_limit
from gaudit.problems.tensors import lay_out, make_tensor
from gaudit.records.errors import GauditError, LimitExceeded, Refusal
from gaudit.records.options import Options
from gaudit.spec import case_from_mapping

FLOATS = {"float64": np.float64, "float32": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}


def make(tensor, dtype="float64", name="x", seed=0, params=None, **more):
    (case,) = case_from_mapping({"inputs": {name: tensor}, "graph": name}, Options())
    return make_tensor(case.inputs[name], name, dtype=dtype, seed=seed, params=params or {}, **more)


@pytest.mark.parametrize("dtype", FLOATS)
def test_given_values_are_rounded(dtype):
    expected = np.array([0.1, 3, -1 / 3]).astype(FLOATS[dtype]).astype(np.float64)
    assert_array_equal(make([0.1, 3, -1 / 3], dtype), expected, strict=True)


def test_a_lone_number_fills_a_shape():
    assert_array_equal(make({"value": 2, "shape": [2, 3]}), np.full((2, 3), 2.0), strict=True)
    assert_array_equal(make(2, "int8", shape=(2,)), np.array([2, 2]), strict=True)
    assert make([1, 2, 3], shape=(5,)).shape == (3,)


def test_fills():
    i = np.arange(6).reshape(2, 3)
    assert_allclose(make({"shape": [2, 3], "fill": "ramp"}), np.sin(0.37 * i + 0.3) * 1.7 + 0.15, rtol=1e-15)
    assert_array_equal(make({"shape": [2, 3], "fill": "i * k % 4"}, "int32", params={"k": 7}), i * 7 % 4, strict=True)
    assert_array_equal(make({"shape": [2, 3], "fill": "i > 2"}, "bool"), i > 2, strict=True)
    assert_array_equal(make({"shape": [2, 3], "fill": 1.5}), np.full((2, 3), 1.5))
    assert_array_equal(make({"shape": [9], "fill": "2 * normal"}), 2 * make({"shape": [9]}))


def test_random_values_have_their_distribution():
    normal, uniform = make({"shape": [20_000]}), make({"shape": [20_000], "fill": "uniform"})
    assert_allclose([normal.mean(), normal.std(), uniform.mean(), uniform.var()], [0, 1, 0.5, 1 / 12], atol=0.03)
    assert abs(np.corrcoef(normal, uniform)[0, 1]) < 0.03


def test_random_values_depend_on_the_seed_and_the_name():
    draws = [make({"shape": [4]}, **how).tobytes() for how in ({}, {}, {"seed": 1}, {"name": "y"})]
    assert (draws[0] == draws[1], len(set(draws))) == (True, 3)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("fill", [None, "normal", "ramp"])
@pytest.mark.parametrize("ends", [(0.1, 0.103), (-1001, -995), (1e-7, 2e-6), (-1e308, 1e308), (0.3, np.inf)])
def test_rounded_values_stay_inside_their_range(dtype, fill, ends):
    values = make({"shape": [500], "range": ends, "fill": fill}, dtype)
    assert ends[0] <= values.min() <= values.max() <= ends[1]
    assert np.isfinite(values).all()
    assert_array_equal(values, values.astype(FLOATS[dtype]).astype(np.float64))


def test_generated_integers():
    assert set(make({"shape": [200], "range": [-1, 2.5]}, "int64")) == {-1, 0, 1, 2}
    assert set(make({"shape": [200]}, "uint8", default_range=(-5, 2))) == {0, 1, 2}
    assert set(make({"shape": [200]}, "bool")) == {False, True}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("structure", ["symmetric", "positive-definite", "lower", "upper"])
@pytest.mark.parametrize("ends", [None, (-1, 1), (0.5, 2), (-9, 1)])
@pytest.mark.parametrize("size", [1, 40])
def test_structure_survives_rounding(dtype, structure, ends, size):
    values = make({"shape": [2, size, size], "structure": structure, "range": ends}, dtype)
    assert_array_equal(values, {"lower": np.tril, "upper": np.triu}.get(structure, np.matrix_transpose)(values))
    assert np.count_nonzero(values) >= values.size / 2
    if ends:
        assert ((ends[0] <= values) & (values <= ends[1]) | (values == 0)).all()
    if structure != "symmetric":
        assert np.linalg.cond(values).max() < 100
    if structure == "positive-definite":
        assert np.linalg.eigvalsh(values).min() > 0


@pytest.mark.parametrize(
    ("tensor", "dtype", "message"),
    [
        ({"value": [[1, 2], [3, 4]], "structure": "symmetric"}, "float64", r"at \[0, 1\] is 2.0, not 3.0"),
        ({"value": [[1, 2], [3, 4]], "structure": "upper"}, "float64", r"at \[1, 0\] is 3.0, not 0.0"),
        ({"value": [[1, 2], [2, 1]], "structure": "positive-definite"}, "float64", "not positive-definite"),
        ({"value": [[1, 0.9999], [0.9999, 1]], "structure": "positive-definite"}, "bfloat16", "not positive-definite"),
        ({"shape": [2, 2], "fill": "1 / i", "structure": "positive-definite"}, "float64", "not positive-definite"),
        ({"shape": [2, 3], "structure": "symmetric"}, "float64", "needs a square"),
        ([1.5], "int32", "1.5 is not a whole number"),
        ([np.nan], "int32", "nan is not a whole number"),
        ([300], "uint8", "300 is outside uint8"),
        ([2.0**63], "int64", "outside int64"),
        ([2], "bool", "2 is outside bool"),
        ({"shape": [2], "range": [0.2, 0.8]}, "int64", "no value between"),
        ({"shape": [2], "range": [1e5, 2e5]}, "float16", "no value between"),
        ({"shape": [2], "fill": "i[5]"}, "float64", "out of range"),
        ({"shape": [2], "fill": "[1, 2, 3]"}, "float64", "does not broadcast"),
        ({"fill": "i"}, "float64", "no shape"),
    ],
)
def test_a_faulty_tensor_is_a_mistake_and_never_a_refusal(tensor, dtype, message):
    with pytest.raises(GauditError, match=f"^x: .*{message}") as caught:
        make(tensor, dtype)
    assert not isinstance(caught.value, Refusal)


@pytest.mark.parametrize("tensor", [{}, {"value": 1}, {"fill": "i"}])
def test_memory_is_asked_for_first(tensor):
    with memory_limit(1 << 20), pytest.raises(LimitExceeded):
        make({**tensor, "shape": [10**6, 10**6]})


@pytest.mark.parametrize(
    ("layout", "strides"),
    [
        ("contiguous", (60, 20, 5, 1)),
        ("transposed", (1, 2, 6, 24)),
        ("channels-last", (60, 1, 15, 3)),
        ("strided", (120, 40, 10, 2)),
        ("broadcast", (0, 5, 0, 1)),
    ],
)
@pytest.mark.parametrize("dtype", ["float64", "bfloat16", "int16"])
def test_layouts(layout, strides, dtype):
    values = np.zeros((2, 3, 4, 5)) + np.arange(15).reshape(3, 1, 5)
    copy = lay_out(values, dtype, layout)
    assert (copy.dtype.name, tuple(stride // copy.itemsize for stride in copy.strides)) == (dtype, strides)
    assert_array_equal(copy.astype(np.float64), values)
    assert copy.flags.writeable
    assert not np.shares_memory(copy, values)
    for shape in [(), (0, 2), (1,)]:
        assert_array_equal(lay_out(np.ones(shape), "float64", layout), np.ones(shape), strict=True)
