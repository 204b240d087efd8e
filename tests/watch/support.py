import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

import pytest

from tests.run.support import wait_for

ROOT = Path(__file__).parents[2]
PROGRAMS = Path(__file__).with_name("programs")
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1", "PYTEST_ADDOPTS": ""}
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and forks")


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


def python(folder, *words, input=None, **variables):
    environment = ENVIRONMENT | {name: str(value) for name, value in variables.items()}
    command = [sys.executable, *map(str, words)]
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, input=input, timeout=600
    )


def gaudit(folder, command, *words, **settings):
    (report := folder / "report.json").unlink(missing_ok=True)
    done = python(folder, "-m", "gaudit", command, "-o", report, *words, **settings)
    return Done(done.returncode, done.stdout, done.stderr, json.loads(report.read_text()) if report.exists() else {})


def program(folder, body):
    """Write train.py, which may use the functions of programs/squares.py."""
    shutil.copy(PROGRAMS / "squares.py", folder)
    (folder / "train.py").write_text("import torch\nfrom squares import *\n" + dedent(body), encoding="utf-8")


@contextmanager
def watching(folder, source):
    """Yield `gaudit watch`, in a process group of its own, once its program has made the file `ready`."""
    (folder / "train.py").write_text(source)
    command = [sys.executable, "-m", "gaudit", "watch", "-o", "report.json", "train.py"]
    with subprocess.Popen(command, cwd=folder, env=ENVIRONMENT, start_new_session=True) as process:
        try:
            wait_for((folder / "ready").exists)
            yield process
        finally:
            process.kill()
