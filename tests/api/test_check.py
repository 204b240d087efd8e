"""`gaudit.check`."""

from pathlib import Path

import pytest

import gaudit
from gaudit.records.errors import GauditError
from tests.run.support import SQUARE, WRONG, write


@pytest.fixture
def specs(tmp_path, monkeypatch):
    monkeypatch.delenv("GAUDIT_ALLOW_CODE", raising=False)
    write(tmp_path, {"right.yaml": SQUARE, "wrong.yaml": WRONG})
    return tmp_path


def test_a_report_holds_each_case_and_its_findings(specs):
    report = gaudit.check(specs)
    assert not report.ok
    assert [(case.name, case.verdict) for case in report.cases] == [("right", "pass"), ("wrong", "fail")]
    assert [(finding.code, finding.input) for finding in report.cases[1].findings] == [("scaled", "x")]


def test_paths_are_text_or_paths_alone_or_in_lists(specs):
    assert gaudit.check(str(specs / "right.yaml")).ok
    assert len(gaudit.check([specs / "right.yaml"], specs / "wrong.yaml").cases) == 2


def test_keywords_are_the_commands_options(specs):
    assert [case.name for case in gaudit.check(specs, keyword="wrong.yaml").cases] == ["wrong"]
    right, wrong = gaudit.check(specs, edges=True, repro=specs / "repro").cases
    assert "edges" in [check.kind for check in right.checks]
    assert Path(wrong.repro).is_file()


def test_code_runs_only_where_it_is_allowed(specs):
    kernel = "def square(x):\n    return x * x, lambda upstream: 2 * x * upstream\n"
    write(specs, {"code.yaml": SQUARE + "subject: {numpy: 'kernel.py:square'}\n", "kernel.py": kernel})
    assert gaudit.check(specs / "code.yaml").cases[0].verdict == "error"
    assert gaudit.check(specs / "code.yaml", allow_code=True).ok


def test_a_faulty_spec_is_a_result_and_a_wrong_call_an_exception(specs):
    write(specs, {"typo.yaml": "inputs: {x: [1]}\ngraph: sine(x)\n"})
    assert gaudit.check(specs / "typo.yaml").summary["error"] == 1
    with pytest.raises(GauditError, match="no such file"):
        gaudit.check(specs / "nowhere")
