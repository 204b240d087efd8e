"""The calibration cases and the re-enacted public bugs. The expected codes in findings.json are model-labelled."""

import json
from statistics import median

import numpy as np
import pytest

from gaudit.checks.audit import audit
from gaudit.records.case import TensorSpec
from gaudit.run.shrinking.shrinker import write_repro
from tests.checks.support import CORPUS, cases_in, codes

EXPECTED_CODES = json.loads((CORPUS / "bugs" / "findings.json").read_text())


def not_judged(verdict, cases):
    return [(result.id, result.verdict) for result in map(audit, cases) if result.verdict != verdict]


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 10))])
def test_calibration(seed):
    right, wrong = (cases_in(CORPUS / "calibration" / f"{name}.yaml", seed=seed) for name in ("right", "wrong"))
    assert (len(right), len(wrong)) == (60, 57)
    assert not_judged("pass", right) + not_judged("fail", wrong) == []


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.slow
def test_right_kernels_pass_and_are_sharp_in_bfloat16(seed):
    results = [(case, audit(case)) for case in cases_in(CORPUS / "kernels" / "right.yaml", seed=seed)]
    assert [result.id for _, result in results if result.verdict != "pass"] == []
    narrow = [result for case, result in results if case.dtype == "bfloat16"]
    assert median(max(check.detectable_error or 0 for check in result.checks) for result in narrow) <= 0.015


@pytest.mark.slow
def test_faulty_kernels_fail():
    assert not_judged("fail", cases_in(CORPUS / "kernels" / "wrong.yaml")) == []


@pytest.mark.slow
def test_kernels_that_are_easy_to_misjudge():
    right, wrong = (cases_in(CORPUS / "verdicts" / f"{name}.yaml") for name in ("right", "wrong"))
    assert not_judged("pass", right) == []
    assert not_judged("fail", wrong) == []


@pytest.mark.slow
def test_calibration_without_graphs_is_as_sharp_in_float64_and_never_falsely_fails():
    right, wrong = (
        [case._replace(graph=None) for case in cases_in(CORPUS / "calibration" / f"{name}.yaml")]
        for name in ("right", "wrong")
    )
    right = [case for case in right if "straight-through" not in case.name]  # Only its graph says that it is meant.
    assert not_judged("pass", [case for case in right if case.dtype == "float64"]) == []
    assert not_judged("fail", [case for case in wrong if case.dtype == "float64"]) == []
    assert {audit(case).verdict for case in right} <= {"pass", "inconclusive"}


@pytest.mark.slow
@pytest.mark.parametrize("case", cases_in(CORPUS / "bugs" / "wrong.yaml"), ids=lambda case: case.name)
def test_each_bug_is_named_and_shrunk(case, tmp_path, monkeypatch):
    result = audit(case)
    assert result.verdict == "fail"
    assert set(codes(result)) <= set(EXPECTED_CODES[case.name])

    path = write_repro(case, result, tmp_path).repro
    monkeypatch.chdir("/")
    (shrunk,) = cases_in(tmp_path / path)
    assert codes(audit(shrunk))[0] == codes(result)[0]


@pytest.mark.parametrize("edges", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_each_fixed_twin_passes(edges):
    assert not_judged("pass", cases_in(CORPUS / "bugs" / "right.yaml", edges=edges)) == []


@pytest.mark.parametrize("has_graph", [True, pytest.param(False, marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", cases_in(CORPUS / "bugs" / "hidden.yaml"), ids=lambda case: case.name)
def test_the_edges_expose_each_hidden_bug(case, has_graph):
    case = case if has_graph else case._replace(graph=None)
    assert audit(case._replace(edges=None)).verdict == "pass"
    result = audit(case)
    assert result.verdict == "fail"
    assert result.findings[0].edge
    assert audit(case._replace(args={"fixed": True})).verdict == "pass"


@pytest.mark.slow
@pytest.mark.parametrize("case", cases_in(CORPUS / "calls" / "hidden.yaml"), ids=lambda case: case.name)
def test_other_calls_expose_each_hidden_bug(case):
    if case.order == 2:  # Each call of JAX takes a while there, so it gets the one edge that shows its fault.
        case = case._replace(edges=None, inputs={"x": TensorSpec(np.zeros(1))})
    assert audit(case).verdict == "fail"
    assert audit(case._replace(args={"fixed": True})).verdict == "pass"


@pytest.mark.slow
def test_edges_raise_no_false_alarm_on_the_calibration_kernels():
    assert not_judged("pass", cases_in(CORPUS / "calibration" / "right.yaml", edges=True)) == []


def test_a_backward_pass_that_raises_is_shrunk(tmp_path):
    (case,) = (case for case in cases_in(CORPUS / "verdicts" / "wrong.yaml") if case.name == "solve")
    (shrunk,) = cases_in(tmp_path / write_repro(case, audit(case), tmp_path).repro)
    assert codes(audit(shrunk)) == ["backward-error"]
    assert shrunk.inputs["b"].value.size < 6
