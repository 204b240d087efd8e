import os
import re
import subprocess
import sys

from tests.run.support import SQUARE, WRONG, with_subjects, write

MARKED = WRONG + "cases: [{name: known, xfail: not mended yet}, {name: later, skip: needs a GPU}, {name: new}]"


def pytest_in(folder, *words):
    env = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "GAUDIT_ALLOW_CODE": "", "PYTEST_ADDOPTS": ""}
    words = [sys.executable, "-m", "pytest", "-p", "gaudit", "-v", "-p", "no:cacheprovider", *words]
    out = subprocess.run(words, cwd=folder, env=env, capture_output=True, text=True, timeout=300).stdout
    return out, dict(re.findall(r"^(\S+::.+?) (PASSED|FAILED|XFAIL|SKIPPED)", out, re.MULTILINE))


def test_each_case_is_a_test_and_a_crash_costs_one(tmp_path):
    write(tmp_path / "specs", {"a.yaml": MARKED, "broken.yaml": "inputs: {x: [", "compose.yml": "services: {}"})
    with_subjects(tmp_path / "specs", "segfault", "right")
    out, verdicts = pytest_in(tmp_path, "--gaudit", "specs", "--gaudit-allow-code")
    assert verdicts == {
        "specs/a.yaml::known": "XFAIL",
        "specs/a.yaml::later": "SKIPPED",
        "specs/a.yaml::new": "FAILED",
        "specs/broken.yaml::broken": "FAILED",
        "specs/s.yaml::0 segfault": "FAILED",
        "specs/s.yaml::1 right": "PASSED",
    }
    assert "gaudit check specs/a.yaml -k specs/a.yaml::new" in out
    assert "SIGSEGV" in out


def test_a_node_id_selects_a_case_and_code_needs_leave(tmp_path):
    write(tmp_path, {"a.yaml": "inputs: {x: {shape: [n]}}\ngraph: x * x\nsweep: {n: 1..3}"})
    with_subjects(tmp_path, "right")
    out, verdicts = pytest_in(tmp_path, "--gaudit", "a.yaml::a[n=2]", "s.yaml")
    assert verdicts == {"a.yaml::a[n=2]": "PASSED", "s.yaml::0 right": "FAILED"}
    assert "pass --gaudit-allow-code" in out


def test_specs_are_left_alone_without_the_flag(tmp_path):
    write(tmp_path, {"a.yaml": SQUARE, "test_other.py": "def test_other(): pass"})
    assert pytest_in(tmp_path)[1] == {"test_other.py::test_other": "PASSED"}


def test_the_timeout_is_read_as_the_commands_is(tmp_path):
    write(tmp_path, {"a.yaml": WRONG})
    assert "--timeout 1e+09" in pytest_in(tmp_path, "--gaudit", "a.yaml", "--gaudit-timeout", "0")[0]
    assert pytest_in(tmp_path, "--gaudit", "a.yaml", "--gaudit-timeout=-1")[1] == {}
