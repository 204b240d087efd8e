"""From the ways of calling a function to cases, with no program."""

import numpy as np
import pytest

from gaudit.problems.tensors import lay_out
from gaudit.records.case import Strides
from gaudit.records.errors import Location
from gaudit.records.options import Options
from gaudit.spec.known import read_known
from gaudit.watch.cases import cases_of, with_todays_ids
from gaudit.watch.messages import Function, Way

VALUES = np.arange(6.0).reshape(2, 3)
INSTALLED = Function("torch", "make.<locals>.F", Location("/env/lib/site-packages/ops/f.py", 3))


def ids(*ways):
    return [case.id for case in cases_of(ways, Options()).values()]


def test_ids_name_only_what_tells_the_ways_apart():
    assert ids(Way(INSTALLED, (("dim", "0"),))) == ["ops/f.py::F"]
    ways = [Way(INSTALLED, (("eps", "1"), ("dim", dim)), twin) for dim, twin in [("0", 0), ("1", 0), ("1", 1)]]
    assert ids(*ways) == ["ops/f.py::F[dim=0]", "ops/f.py::F[dim=1,way=1]", "ops/f.py::F[dim=1,way=2]"]


def test_calls_that_are_left_out_do_not_change_the_id_of_the_others():
    assert ids(Way(INSTALLED), Way(INSTALLED, label="left-out")) == ["ops/f.py::F", "ops/f.py::F[calls=left-out]"]


@pytest.mark.parametrize(
    ("glob", "matched"),
    [
        ("make.<locals>.F", [True, True]),
        ("/env/lib/site-packages/ops/f.py::make.<locals>.F[shape=3x4]", [False, True]),
        ("*::make.<locals>.F[shape=scalar]", [True, False]),
        ("make.<locals>.G", [False, False]),
    ],
)
def test_a_known_file_of_version_1_still_names_its_cases(tmp_path, glob, matched):
    (tmp_path / "known.yaml").write_text(f'"{glob}": {{xfail: intended}}')
    options = Options(known=with_todays_ids(read_known(tmp_path / "known.yaml")))
    cases = cases_of([Way(INSTALLED, (("rank", rank),)) for rank in "02"], options)
    assert [bool(case.xfail) for case in cases.values()] == matched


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
