"""The benchmark keeps running, and gives each peer a fair chance. Nothing here judges a time."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def table(*words):
    command = [sys.executable, "-m", "benchmarks", *words]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, text=True, check=True)
    return [line.strip("| ").split(" | ") for line in done.stdout.splitlines() if line.startswith("| ")]


def test_every_checker_accepts_a_plain_gradient_and_rejects_a_plain_fault():
    pytest.importorskip("torch")
    pytest.importorskip("jax")
    from benchmarks.accuracy import CHECKERS, load_corpus

    (right,) = load_corpus("right", 0, "rows never gathered get zero[t=float64]")
    wrong = right._replace(case=right.case._replace(args={"fault": "drop"}), kernel=partial(right.kernel, fault="drop"))
    verdicts = {name: (checker(right), checker(wrong)) for name, checker in CHECKERS.items()}
    assert verdicts == dict.fromkeys(CHECKERS, (True, False))


def test_a_speed_row_gives_time_and_memory_beside_its_peer():
    _, time, memory = table("speed", "--only", "startup", "--repeats", "1")
    assert time[1].endswith("s")
    assert memory[3].endswith("MB")
