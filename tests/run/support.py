"""Small specs and subjects, and ways to run the command on them."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

GAUDIT = [sys.executable, "-m", "gaudit"]
SQUARE = "inputs: {x: [1.5, -2.0, 3.0]}\ngraph: x * x\n"
WRONG = SQUARE + "subject: {formula: {x: 3 * x * upstream}}\n"
SUBJECTS = Path(__file__).with_name("subjects.py").read_text()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def with_subjects(folder, *names):
    """Write s.yaml, with a case for each function of subjects.py that is named."""
    cases = [f"  - {{name: {n} {name}, subject: {{numpy: 'subjects.py:{name}'}}}}\n" for n, name in enumerate(names)]
    write(folder, {"s.yaml": f"{SQUARE}cases:\n{''.join(cases)}", "subjects.py": SUBJECTS})
    return folder / "s.yaml"


def command(folder, *words, env=(), **settings):
    settings = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "timeout": 300, **settings}
    return subprocess.run([*GAUDIT, *words], cwd=folder, env={**os.environ, **dict(env)}, **settings)


def without_times(text):
    return json.loads(
        text, object_hook=lambda found: {key: found[key] for key in found if key not in ("seconds", "time")}
    )


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def noted_processes(folder):
    """The ids that subjects have written down."""
    return [int(path.suffix[1:]) for path in folder.glob("pid.*")]


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
