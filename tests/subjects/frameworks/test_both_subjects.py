"""What the PyTorch and JAX subjects do alike. Expected values are derivatives worked out by hand."""

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from gaudit.records.case import DtypeArgument
from gaudit.records.dtypes import PRECISIONS
from gaudit.records.errors import GauditError, SubjectError
from gaudit.subjects.wrappers.forward_mode import MOST_COMPONENTS, spread_sample
from tests.subjects.frameworks.support import given, normal, request, subject_for

X, W, UPSTREAM = normal(2, 3), normal(3), normal(2, 3, seed=1)
each_framework = pytest.mark.parametrize("kind", ["torch", "jax"])


@each_framework
@pytest.mark.parametrize("dtype", PRECISIONS)
def test_runs_in_the_requested_dtype(kind, dtype):
    seen = []
    subject = subject_for(kind, lambda x, w: seen.append(str(x.dtype)) or x * w, dtype=dtype)
    asked = request({"x": X, "w": W}, [UPSTREAM], dtype)
    response = subject.run(asked)
    expected = asked.upstream[0].values * asked.inputs["w"].values
    assert_allclose(response.gradients["x"], expected, rtol=PRECISIONS[dtype].roundoff)
    assert response.outputs[0].dtype == np.float64
    assert seen[0].removeprefix("torch.") == dtype
    assert not response.mutated


@each_framework
def test_nested_integer_and_unaudited_outputs(kind):
    subject = subject_for(kind, lambda x, absent: {"z": (2 * x, absent), "a": [x.argmax(), 5 * x, 3 * x]})
    response = subject.run(request({"x": X, "absent": None}, [UPSTREAM, None, None, UPSTREAM]))
    assert [output.dtype.kind for output in response.outputs] == ["f", "i", "f", "f"]
    assert response.outputs[1] == X.argmax()
    assert_allclose(response.gradients["x"], 5 * UPSTREAM)


@each_framework
def test_dtype_arguments_follow_a_run_in_float64(kind):
    seen = []

    def kernel(x, *, dtypes):
        seen.append([str(getattr(dtype, "__name__", dtype)).removeprefix("torch.") for dtype in dtypes])
        return x

    args = {"dtypes": [DtypeArgument("float32"), DtypeArgument("int32")]}
    narrow = subject_for(kind, kernel, dtype="bfloat16", args=args)
    narrow.run(request({"x": X}, dtype="bfloat16"))
    narrow.run(request({"x": X}))
    subject_for(kind, kernel, args=args).run(request({"x": X}))
    assert seen == [["float32", "int32"], ["float64", "int32"], ["float32", "int32"]]


@each_framework
def test_second_order(kind):
    weight = normal(2, 3, seed=2)
    asked = request({"x": X}, [None, UPSTREAM], second_upstream={"x": given(weight)})
    response = subject_for(kind, lambda x: (x, x**3)).run(asked)
    assert_allclose(response.second_gradients["x"], 6 * X * UPSTREAM * weight)
    assert response.second_upstream_gradients[0] is None
    assert_allclose(response.second_upstream_gradients[1], 3 * X**2 * weight)


@each_framework
def test_forward_mode_keeps_its_columns_until_the_inputs_change(kind):
    calls = []
    subject = subject_for(kind, lambda x, w: calls.append(1) or (x * x * w, x.argmax()))
    for x, upstream, products in [(X, UPSTREAM, 9), (X, -2 * UPSTREAM, 0), (X + 1, UPSTREAM, 9)]:
        calls.clear()
        response = subject.run(request({"x": x, "w": W}, [upstream, None], mode="forward"))
        assert_allclose(response.gradients["x"], 2 * x * W * upstream)
        assert_allclose(response.gradients["w"], (x * x * upstream).sum(0))
        assert len(calls) == 1 + products


def test_forward_mode_samples_a_large_input():
    x = normal(40, 50)
    response = subject_for("torch", lambda x: (x * x).sum()).run(request({"x": x}, [1.0], mode="forward"))
    computed = response.computed["x"]
    assert computed.sum() == MOST_COMPONENTS
    assert computed[0, 0] & computed[-1, -1] & computed.any(0).all() & computed.any(1).all()
    assert_allclose(response.gradients["x"][computed], 2 * x[computed])
    assert len(set(spread_sample(MOST_COMPONENTS + 1))) == MOST_COMPONENTS


def test_forward_mode_does_not_blame_the_neighbours_of_a_pole():
    response = subject_for("torch", torch.sqrt).run(request({"x": [0.0, 4.0]}, [[1.0, 1.0]], mode="forward"))
    assert_array_equal(response.computed["x"], [True, False])


@pytest.mark.parametrize(("kind", "library"), [pytest.param("torch", torch, marks=pytest.mark.slow), ("jax", jnp)])
def test_compiled_mode_traces_once(kind, library):
    traces = []

    def kernel(x):
        if kind == "torch":
            return library.sin(x) * (2 if torch.compiler.is_compiling() else 0)
        traces.append(1)
        return library.sin(x) * 2

    subject = subject_for(kind, kernel)
    for x in (X, X + 1):
        response = subject.run(request({"x": x}, [UPSTREAM], mode="compiled"))
        assert_allclose(response.gradients["x"], 2 * np.cos(x) * UPSTREAM)
    assert len(traces) <= 1


@each_framework
def test_an_exception_shows_the_users_frames(kind):
    def kernel(x):
        raise NotImplementedError("only for matrices")

    with pytest.raises(SubjectError, match="only for matrices") as caught:
        subject_for(kind, kernel).run(request({"x": W}, [W]))
    assert "in kernel" in caught.value.hint
    assert "site-packages" not in caught.value.hint


@each_framework
def test_mistakes_are_named(kind):
    with pytest.raises(GauditError, match="returned no tensor"):
        subject_for(kind, lambda x: None).run(request({"x": X}))
    with pytest.raises(GauditError, match="of type str"):
        subject_for(kind, lambda x: "done").run(request({"x": X}))
    with pytest.raises(GauditError, match="cannot use the device 'cuda:99'"):
        subject_for(kind, abs, device="cuda:99")
    with pytest.raises(GauditError, match="runs a graph, and this case has none"):
        subject_for(kind)


@each_framework
def test_an_output_of_the_wrong_shape_is_returned_for_the_checks_to_name(kind):
    assert subject_for(kind, lambda x: x.T).run(request({"x": X}, [UPSTREAM])).outputs[0].shape == (3, 2)
