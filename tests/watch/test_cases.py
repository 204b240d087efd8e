"""From recorded calls to cases, with no program."""

from functools import partial

import numpy as np
import pytest
from gaudit.watch.calls import UNDER_COMPILE, Call, Function, Packed, Surroundings, Tensor

from gaudit.problems.tensors import lay_out
from gaudit.records.case import Strides
from gaudit.records.errors import Location
from gaudit.records.options import Options
from gaudit.watch.cases import audited_outputs, cases_of

VALUES = np.arange(6.0).reshape(2, 3)
PACKED = Packed(b"", b"", False, Surroundings("", (), {}, ()))
call = partial(
    Call,
    Function("torch", "F", Location("f.py", 3)),
    None,
    inputs={"x": Tensor(VALUES, "float16"), "mask": Tensor(VALUES, "float16")},
    varied=("x",),
    packed=PACKED,
)


def cases(*calls):
    return [each.case for each in cases_of(calls, Options())]


def test_ids_name_only_what_tells_the_ways_apart():
    assert [case.id for case in cases(call(settings={"dim": "0"}))] == ["f.py::F"]
    ways = [call(settings={"eps": "1", "dim": dim}) for dim in "011"]
    assert [case.id for case in cases(*ways)] == ["f.py::F[dim=0]", "f.py::F[dim=1,way=1]", "f.py::F[dim=1,way=2]"]


def test_a_trace_is_reported_only_if_the_function_never_ran():
    traced = call(inputs={}, obstacle=UNDER_COMPILE)
    assert [bool(case.subject) for case in cases(traced, call())] == [True]
    assert [bool(case.subject) for case in cases(traced, traced)] == [False]


@pytest.mark.parametrize(("scale", "is_kept"), [(1, True), (0, False), (1e6, False)])
def test_the_upstream_is_kept_unless_it_is_zero_or_overflows(scale, is_kept):
    recorded = call(outputs=(0, 2), upstream={2: Tensor(VALUES * scale, "float32")})
    (case,) = cases(recorded)
    assert (audited_outputs(recorded), list(case.upstream)) == ((2,), [0] * is_kept)
    assert {name: spec.grad for name, spec in case.inputs.items()} == {"x": True, "mask": False}


@pytest.mark.parametrize(
    ("values", "wanted", "strides"),
    [
        (VALUES, (9, 1), (9, 1)),
        (VALUES, (1, 2), (1, 2)),
        (VALUES, (1, 1), (1, 2)),
        (VALUES, (0, 1), (3, 1)),
        (VALUES, (5,), (3, 1)),
        (np.ones((2, 3)), (0, 0), (0, 0)),
    ],
)
def test_strides_are_kept_as_far_as_the_values_allow(values, wanted, strides):
    laid = lay_out(values, "float32", Strides(wanted))
    assert (laid.tolist(), tuple(each // 4 for each in laid.strides)) == (values.tolist(), strides)
