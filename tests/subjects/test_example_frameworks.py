"""The files in examples/frameworks, run as a user would, and the scripts that show each framework's faults."""

import json
import re
import shutil
import subprocess
import sys
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import pytest

from gaudit.records.options import Options
from gaudit.run.selection import select_cases
from gaudit.spec.known import idle_entries, read_known

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "examples" / "frameworks"
PAGE = (ROOT / "docs" / "faults-found.md").read_text(encoding="utf-8")
FRAMEWORKS = ("autograd", "mlx", "tinygrad", "torch", "jax")


def require(name):
    if not find_spec(name) or (name == "tinygrad" and not shutil.which("clang")):
        pytest.skip(f"needs {name}, and tinygrad needs clang")


def is_the_version_on_the_page(name):
    stated = re.search(r" (\d+\.\d+\.\d+)", (FOLDER / "faults" / f"in_{name}.py").read_text())[1]
    assert stated in PAGE
    return version(name).partition("+")[0] == stated


def test_every_known_entry_names_a_case():
    cases = list(select_cases(sorted((ROOT / "specs").rglob("*.yaml")), Options()))
    for name in FRAMEWORKS:
        assert idle_entries(read_known(FOLDER / "known" / f"{name}.yaml"), cases) == ()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "shard", "least"), [("autograd", "1/14", 70), ("mlx", "1/22", 55), ("tinygrad", "1/200", 4)]
)
def test_a_part_of_the_specs_raises_no_alarm_but_the_known_ones(name, shard, least):
    require(name)
    subject = ["--allow-code", "--subject", f"framework:{FOLDER / f'on_{name}.py'}"]
    known = ["--known", FOLDER / "known" / f"{name}.yaml"]
    run = ["--shard", shard, "-j", "1", "--format", "json"]
    words = ["-m", "gaudit", "check", "specs/functions", "specs/sweeps", *subject, *known, *run]
    cases = json.loads(subprocess.run([sys.executable, *words], stdout=subprocess.PIPE, cwd=ROOT).stdout)["cases"]
    alarms = {case["id"]: case["findings"] for case in cases if case["verdict"] not in ("pass", "skip", "xfail")}
    if not is_the_version_on_the_page(name):  # A fault may have been mended.
        alarms = {key: found for key, found in alarms.items() if not found or found[0]["code"] != "unexpected-pass"}
    assert not alarms
    assert sum(case["verdict"] == "pass" for case in cases) >= least


@pytest.mark.slow
@pytest.mark.parametrize("name", FRAMEWORKS)
def test_each_fault_on_the_page_is_shown_by_its_script(name):
    require(name)
    script = FOLDER / "faults" / f"in_{name}.py"
    shown = subprocess.run([sys.executable, "-B", script], stdout=subprocess.PIPE, text=True, check=True).stdout
    states = {line.split(" | ")[1]: line.split(" | ")[0] for line in shown.splitlines()}
    section = next(
        part for part in PAGE.split("\n## ") if f"faults/{script.name}" in part.partition("|")[0] and "\n|" in part
    )
    assert sorted(states) == sorted(re.findall(r"^\| `(.+?)` \|", section, re.MULTILINE))
    if is_the_version_on_the_page(name):
        assert set(states.values()) == {"WRONG"}
        raised = re.findall(r"^WRONG \| (.+?) \| raises", shown, re.MULTILINE)
        assert sorted(raised) == sorted(re.findall(r"^\| `(.+?)` \| raises \|", section, re.MULTILINE))
