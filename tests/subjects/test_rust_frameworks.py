"""The adapters for burn and candle. They take minutes to build, so only `.ci/rust` asks for that."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from gaudit.records.options import Options
from gaudit.run.selection import select_cases
from gaudit.spec.known import idle_entries, read_known

ROOT = Path(__file__).parents[2]
BURN, CANDLE = ROOT / "examples" / "burn_adapter", ROOT / "examples" / "candle_adapter"
PAGE = ROOT / "docs" / "faults-in-rust.md"

builds = pytest.mark.skipif(
    not (shutil.which("cargo") and os.environ.get("GAUDIT_BUILD_FRAMEWORKS")),
    reason="needs cargo, and GAUDIT_BUILD_FRAMEWORKS=1",
)


@cache
def programs(folder):
    """Build a crate and its examples, and return each program by name."""
    options = {BURN: ["--locked", "--features", "ndarray"], CANDLE: ["--locked"]}.get(folder, [])
    command = ["cargo", "build", "--bins", "--examples", "--message-format", "json-render-diagnostics", *options]
    messages = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    return {Path(path).stem: path for line in messages if (path := json.loads(line).get("executable"))}


def check(command, *options):
    subject = ["--dtype", "float32", "--allow-code", "--subject", f"command:{shlex.join(command)}"]
    words = [sys.executable, "-m", "gaudit", "check", "--library", *subject, "--format", "json", *options]
    done = subprocess.run(words, stdout=subprocess.PIPE, cwd=ROOT)
    return done.returncode, json.loads(done.stdout)


def alarms(report):
    quiet = ("pass", "skip", "xfail")
    return {case["id"]: case["findings"] for case in report["cases"] if case["verdict"] not in quiet}


def test_every_known_entry_names_a_case():
    cases = list(select_cases(sorted((ROOT / "specs").rglob("*.yaml")), Options()))
    files = [*BURN.glob("known*.yaml"), *CANDLE.glob("known*.yaml")]
    assert len(files) >= 2
    assert [entry for file in files for entry in idle_entries(read_known(file), cases)] == []


@pytest.mark.parametrize(("folder", "crate"), [(BURN, "burn"), (CANDLE, "candle-core")])
def test_the_page_names_the_locked_version(folder, crate):
    version = re.search(rf'^name = "{crate}"\nversion = "(.+)"', (folder / "Cargo.lock").read_text(), re.MULTILINE)[1]
    assert f"Version {version}." in PAGE.read_text(encoding="utf-8")


@builds
@pytest.mark.parametrize(
    ("folder", "arguments", "known", "least"),
    [(BURN, [], "known.yaml", 150), (BURN, ["ndarray"], "known-ndarray.yaml", 150), (CANDLE, [], "known.yaml", 80)],
    ids=["burn", "burn on ndarray", "candle"],
)
def test_the_library_raises_no_alarm_but_the_known_ones(folder, arguments, known, least):
    program = programs(folder)[folder.name.replace("_", "-")]
    status, report = check([program, *arguments], "--known", folder / known)
    assert (status, alarms(report)) == (0, {})
    assert sum(counts.get("pass", 0) > 0 for counts in report["functions"].values()) >= least


@builds
def test_candles_fused_operators_give_no_gradient():
    cases = ["activations.yaml::softmax", "normalization.yaml::layer_norm", "normalization.yaml::rms_norm"]
    chosen = [f"-kgaudit:specs/functions/{case}" for case in cases]
    program = programs(CANDLE)["candle-adapter"]
    assert [case["verdict"] for case in check([program], *chosen)[1]["cases"]] == ["pass"] * 3
    found = alarms(check([program, "fused"], *chosen)[1])
    assert [findings[0]["code"] for findings in found.values()] == ["missing"] * 3


@builds
def test_burn_names_its_backends():
    done = subprocess.run([programs(BURN)["burn-adapter"], "abacus"], capture_output=True, text=True)
    assert (done.returncode, done.stderr.splitlines()[0]) == (2, "usage: burn-adapter [flex|ndarray]")


@builds
@pytest.mark.parametrize("folder", [BURN, CANDLE], ids=["burn", "candle"])
def test_each_fault_on_the_page_is_shown_by_its_program(folder):
    name = folder.name.removesuffix("_adapter")
    shown = subprocess.run([programs(folder)[f"{name}-faults"]], stdout=subprocess.PIPE, text=True, check=True).stdout
    section = next(part for part in PAGE.read_text(encoding="utf-8").split("\n## ") if part.startswith(f"{name}\n"))
    kinds = dict(re.findall(r"^\| `(.+?)` \| (\w+) \|", section, re.MULTILINE))
    lines = [line.split(" | ") for line in shown.splitlines()]
    assert {fault: (state, text.startswith("raises")) for state, fault, text in lines} == {
        fault: ("WRONG", kind == "raises") for fault, kind in kinds.items()
    }


@builds
def test_the_adapter_that_the_docs_show_gives_a_verdict(tmp_path):
    source = re.search(r"```rust\n(.*?)```", (ROOT / "docs" / "adapters.md").read_text(encoding="utf-8"), re.DOTALL)[1]
    (tmp_path / "src").mkdir()
    (tmp_path / "src" / "main.rs").write_text(source)
    # With candle's own manifest and lock file, what was built for it serves here too.
    for name in ("Cargo.toml", "Cargo.lock"):
        text = (CANDLE / name).read_text().replace("candle-adapter", "my-adapter")
        (tmp_path / name).write_text(text.replace("../rust_adapter", (ROOT / "examples" / "rust_adapter").as_posix()))
    status, report = check([programs(tmp_path)["my-adapter"]], "-k", "specs/reference/")
    assert (status, alarms(report)) == (0, {})
    assert {name for name, counts in report["functions"].items() if counts.get("pass")} == {"mul", "sin", "sum"}
