"""The example of a fault that one shape would not find."""

import shutil
from pathlib import Path

import pytest

import gaudit
from gaudit.report import render

EXAMPLE = Path(__file__).parents[2] / "examples" / "sweep_pattern"


@pytest.mark.slow
def test_the_report_states_the_rule_and_shows_few_cases():
    report = gaudit.check(EXAMPLE, allow_code=True, jobs=1)
    for case in report.cases:
        m, n, k = (case.params[size] for size in "mnk")
        assert case.verdict == ("fail" if m % 2 == 0 and n % 2 == 0 and k != m else "pass")
    text = render(report, "text")
    assert "112 of 512 fail, all with m even, n even and k != m" in text
    assert len(text.splitlines()) < 60


def test_the_mended_kernel_passes_on_the_fast_path(tmp_path):
    spec = shutil.copytree(EXAMPLE, tmp_path / "mended") / "matmul.yaml"
    spec.write_text(spec.read_text().replace("{fixed: false}", "{fixed: true}"))
    assert gaudit.check(spec, keyword="m=4,n=2", allow_code=True, jobs=1).summary["pass"] == 8
