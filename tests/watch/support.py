import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PROGRAMS = Path(__file__).with_name("programs")
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1", "PYTEST_ADDOPTS": ""}


class Done(NamedTuple):
    status: int
    out: str
    err: str
    report: dict

    @property
    def cases(self):
        """By id, without the file."""
        return {case["id"].removeprefix(f"{case['file']}::"): case for case in self.report["cases"]}

    @property
    def verdicts(self):
        return {name: case["verdict"] for name, case in self.cases.items()}


def python(folder, *words, **settings):
    command = [sys.executable, *map(str, words)]
    return subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True, **settings)


def gaudit(folder, command, *words, **settings):
    (report := folder / "report.json").unlink(missing_ok=True)
    done = python(folder, "-m", "gaudit", command, "-o", report, *words, **settings)
    return Done(done.returncode, done.stdout, done.stderr, json.loads(report.read_text()) if report.exists() else {})
