"""The benchmark keeps running, and gives each peer a fair chance. Nothing here judges a time."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def table(*words):
    command = [sys.executable, "-m", "benchmarks", *words]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, text=True, check=True)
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


def test_the_usual_bounds_accept_a_plain_kernel_and_reject_a_plain_fault():
    from benchmarks.kernels import CORPUS, gradients_of, load, twice_the_references_error, within_the_rms_bound

    cases = load(CORPUS / "kernels" / "wrong.yaml")
    wrong = next(case for case in cases if case.id.endswith("rope position[t=bfloat16]"))
    for holds in (twice_the_references_error, within_the_rms_bound):
        verdicts = [all(holds(*each) for each in gradients_of(case)) for case in (wrong._replace(args={}), wrong)]
        assert verdicts == [True, False]


def test_a_way_in_is_timed_right_and_wrong():
    _, row = table("ways", "-k", "NumPy", "--size", "small")
    assert [cell[-2:] for cell in row[2:]] == [" s"] * 4
