"""The library finds each fault that is planted in a small framework, with no edges."""

from collections import defaultdict
from functools import cache
from pathlib import Path

import pytest

from gaudit.checks.audit import audit
from gaudit.functions.registry import all_functions
from gaudit.records.case import SubjectSpec
from gaudit.records.options import Options
from gaudit.run.jobs import functions_called
from gaudit.run.selection import select_cases
from gaudit.spec.library import library_files
from tests.library.faults import FAULTS

FRAMEWORK = Path(__file__).with_name("on_tape.py")
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::RuntimeWarning")]


@cache
def cases_by_function():
    found = defaultdict(list)
    for case in select_cases(library_files(), Options(allow_code=True)):
        for name in functions_called(case) if not case.subject else ():
            found[name].append(case)
    return found


def verdict(case, file):
    return audit(case._replace(subject=SubjectSpec("framework", file=str(file), from_option=True))).verdict


def test_the_sweeps_pass_on_the_engine():
    cases = select_cases([file for file in library_files() if file.parent.name == "sweeps"], Options())
    results = [audit(case) for case in cases]
    assert len(results) > 1000
    assert [result.id for result in results if result.verdict != "pass" or result.findings] == []


def test_the_library_finds_every_planted_fault(tmp_path):
    """One test, so that the library is read once however the tests are shared out."""
    source, missed = FRAMEWORK.read_text(), []
    for number, (name, (function, right, wrong)) in enumerate(FAULTS.items()):
        assert source.count(right) == 1, name
        planted = tmp_path / f"fault_{number}.py"
        planted.write_text(source.replace(right, wrong))
        verdicts = ((case, verdict(case, planted)) for case in cases_by_function()[function])
        if (finder := next((case for case, found in verdicts if found == "fail"), None)) is None:
            missed.append(name)
        else:
            assert verdict(finder, FRAMEWORK) == "pass", f"{finder.id} fails without the fault: {name}"
    assert len(FAULTS) >= 40
    assert not missed
    assert set(all_functions()) - set(cases_by_function()) == set()
