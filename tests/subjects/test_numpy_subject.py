import ml_dtypes
import numpy as np
import pytest
from threadpoolctl import threadpool_info

from gaudit.records.case import DtypeArgument
from gaudit.records.errors import GauditError, Refusal, SubjectError, Unsupported
from tests.subjects.support import given, numpy_subject, request

X = given([[1, 2, 3], [1, 2, 3]])


def square(x):
    return x * x, lambda g: 2 * x * g


def test_outputs_and_gradients_come_back_widened():
    def scale_rows(x, ids, absent):
        assert (x.dtype, ids.dtype, absent) == (ml_dtypes.bfloat16, np.int32, None)
        return x[ids] * 2, lambda g: (2 * g, None, None)

    asked = request(given([1, 0.5], "bfloat16"), x=given([3, 4], "bfloat16"), ids=given([0, 1], "int32"), absent=None)
    response = numpy_subject(scale_rows).run(asked)
    np.testing.assert_array_equal(response.outputs[0], np.array([6.0, 8.0]), strict=True)
    np.testing.assert_array_equal(response.gradients["x"], np.array([2.0, 1.0]), strict=True)
    assert list(response.gradients) == ["x"]
    assert not response.mutated


def test_a_lone_array_stands_for_the_only_gradient():
    assert numpy_subject(square).run(request(X, x=X)).gradients["x"].tolist() == [[2, 8, 18]] * 2


def test_results_are_copied_before_the_subject_can_reuse_them():
    buffer = np.zeros(2)

    def reuses_buffer(x):
        return np.multiply(x, 2, out=buffer), lambda g: (np.multiply(g, 2, out=buffer),)

    subject = numpy_subject(reuses_buffer)
    response = subject.run(request(given([1, 1]), x=given([3, 4])))
    subject.run(request(given([7, 7]), x=given([0, 0])))
    assert (response.outputs[0].tolist(), response.gradients["x"].tolist()) == ([6, 8], [2, 2])


@pytest.mark.parametrize("layout", ["contiguous", "transposed", "strided", "broadcast"])
def test_writes_are_reported_and_never_reach_the_originals(layout):
    def writes(x, w):
        def vjp(g):
            g[...] = 0
            return g, g

        x[0, 0] = 9
        return x * w, vjp

    tensor = X._replace(layout=layout)
    assert numpy_subject(writes).run(request(tensor, x=tensor, w=tensor)).mutated == ["x", "upstream"]
    assert X.values.tolist() == [[1, 2, 3]] * 2


def test_mutation_is_judged_by_bits():
    def flips_zero(x, y):
        x[0] = -0.0
        return x + y, lambda g: (g, g)

    assert numpy_subject(flips_zero).run(request(x=given([0]), y=given([np.nan]))).mutated == ["x"]


def test_arguments_layout_threads_and_seed_reach_the_function():
    seen = []

    def looks(x, kind, sizes):
        threads = {pool["num_threads"] for pool in threadpool_info()}
        seen.append((kind, list(sizes), x.flags.f_contiguous, threads, np.random.rand()))
        sizes.append(0)
        return square(x)

    subject = numpy_subject(looks, args={"kind": DtypeArgument("float16"), "sizes": [DtypeArgument("int8")]})
    for _ in range(2):
        subject.run(request(x=X._replace(layout="transposed"))._replace(threads=2))
    assert seen[0][:4] == (np.float16, [np.int8], True, {2})
    assert seen[0] == seen[1]


def test_an_unaudited_output_gets_an_upstream_of_zeros():
    def two(x):
        return (x.sum(0), 2 * x), lambda gs: (gs[0] + 2 * gs[1],)

    assert numpy_subject(two).run(request([None, X], x=X)).gradients["x"].tolist() == [[2, 4, 6]] * 2


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, y: x, "the function returned one float64 array"),
        (lambda x, y: (x, y), r"a tuple of 2 \(ndarray, ndarray\)"),
        (lambda x, y: (None, len), "an output is None"),
        (lambda x, y: (x.astype(object), len), "an output is one object array"),
        (lambda x, y: ((x, y), len), "gave 2 outputs, not 1"),
        (lambda x, y: (x, lambda g: g), "vjp returned one float64 array for the inputs x, y"),
        (lambda x, y: (x, lambda g: (g, g, g)), "vjp returned a tuple of 3"),
        (lambda x, y: (x, lambda g: (g, "g")), "the gradient of y is a value of type str"),
    ],
)
def test_a_wrong_return_form_is_explained(function, message):
    with pytest.raises(GauditError, match=message) as caught:
        numpy_subject(function).run(request(X, x=X, y=X))
    assert not isinstance(caught.value, Refusal)


def test_an_exception_in_the_backward_pass_is_the_subjects():
    with pytest.raises(SubjectError, match="IndexError"):
        numpy_subject(lambda x: (x, lambda g: g[9])).run(request(X, x=X))


@pytest.mark.parametrize("more", [{"mode": "compiled"}, {"second_upstream": {"x": X}}])
def test_other_modes_and_second_order_are_skipped(more):
    with pytest.raises(Unsupported):
        numpy_subject(square).run(request(X, x=X)._replace(**more))
