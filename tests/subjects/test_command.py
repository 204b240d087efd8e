"""Real processes that answer, crash and misbehave."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from gaudit.records.case import SubjectSpec
from gaudit.records.errors import DeviceFault, GauditError, Refusal, SubjectError, Unsupported
from gaudit.subjects.command import process as command_process
from tests.subjects.support import given, opened, request

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses signals and process groups")

ADAPTER = (sys.executable, "-S", str(Path(__file__).with_name("scripted_adapter.py")))
ASKED = request(given([1, 10]), x=given([3, np.inf]))
START_CHILD = (
    "import subprocess; child = subprocess.Popen(['sleep', '600']); open('child.txt', 'w').write(str(child.pid))"
)


@pytest.fixture
def ask(tmp_path):
    def ask(asked=ASKED, command=ADAPTER, **args):
        return opened(SubjectSpec("command", command=command, folder=tmp_path), args=args).run(asked)

    yield ask
    command_process.end_all()


def pids(folder, name="pids.txt"):
    return [int(word) for word in (folder / name).read_text().split()]


def ends(pid):
    """Wait for a process to be gone, or to be a zombie that nothing reaps, as in a container."""
    for _ in range(1000):
        status = Path(f"/proc/{pid}/stat")
        try:
            os.kill(pid, 0)
            if status.exists() and status.read_text().rpartition(")")[2].split()[0] == "Z":
                return True
        except OSError:
            return True
        time.sleep(0.01)
    return False


def test_one_process_serves_every_case_and_survives_its_own_refusals(ask, tmp_path, capfd):
    response = ask(before="print('a remark', file=sys.stderr)")
    assert (response.outputs[0].tolist(), response.gradients["x"].tolist()) == ([6, np.inf], [2, 20])
    with pytest.raises(SubjectError, match="out of range"):
        ask(before="answer(request, error='out of range')", silent=True)
    with pytest.raises(Unsupported, match="no float64"):
        ask(before="answer(request, unsupported='no float64')", silent=True)
    assert not ask(request(x=given([1]))).gradients
    assert len(set(pids(tmp_path))) == 1
    assert capfd.readouterr() == ("", "a remark\n")


@pytest.mark.parametrize(
    ("before", "message"),
    [
        ("os.kill(os.getpid(), 9)", "was killed by SIGKILL without answering"),
        ("sys.exit(7)", "exited with status 7 without answering"),
        ("print('{', end=''); sys.exit()", "exited with status 0 in the middle of an answer"),
        (f"{START_CHILD}; os._exit(1)", "exited with status 1"),
        ("os.close(1); input()", "closed its output"),
        ("while True: print('x' * 9999, end='')", "without ending the line"),
        ("while True: print('loading')", 'not a JSON object: "loading"'),
        ("request['id'] = 99", "with the id 99"),
        ("request['inputs']['x']['shape'] = [3]", r"2 values, which do not fit its shape \[3\]"),
    ],
)
def test_a_fault_is_described_and_costs_only_its_own_case(ask, tmp_path, monkeypatch, before, message):
    monkeypatch.setattr(command_process, "MAX_LINE_BYTES", 1 << 20)
    with pytest.raises(GauditError, match=message) as caught:
        ask(before=before)
    assert not isinstance(caught.value, Refusal)
    assert ends(pids(tmp_path)[0])
    assert ask().gradients["x"].tolist() == [2, 20]


@pytest.mark.parametrize("after", ["print('done', flush=True)", "os._exit(1)"])
def test_what_a_case_leaves_behind_does_not_cost_the_next(ask, after):
    ask(after=after)
    assert ask().gradients["x"].tolist() == [2, 20]


def test_large_requests_cannot_deadlock(ask):
    large = request(given(np.ones(100_000)), x=given(np.arange(100_000)))
    np.testing.assert_array_equal(ask(large).outputs[0], 2 * np.arange(100_000))
    for never_reads in [("yes",), ("cat",), ("true",)]:
        with pytest.raises(GauditError, match="the program"):
            ask(large, never_reads)


def test_a_program_that_cannot_start_is_named(ask, tmp_path):
    (tmp_path / "adapter").touch()
    for command, message, hint in [("adapter", "no such file", "./adapter"), ("./adapter", "denied", "executable")]:
        with pytest.raises(GauditError, match=message) as caught:
            ask(command=(command,))
        assert hint in caught.value.hint


def test_only_a_few_programs_are_kept(ask, tmp_path):
    for number in range(5):
        ask(command=(*ADAPTER, str(number)))
    assert ends(pids(tmp_path)[0])


@pytest.mark.parametrize(("ending", "status"), [("pass", 0), ("os.kill(os.getpid(), 9)", -signal.SIGKILL)])
def test_nothing_outlives_gaudit_however_it_ends(tmp_path, ending, status):
    args = {"before": START_CHILD, "after": "import time; time.sleep(600)"}
    script = f"""
import os, pathlib
from tests.subjects.support import *
spec = SubjectSpec("command", command={ADAPTER!r}, folder=pathlib.Path({str(tmp_path)!r}))
opened(spec, args={args!r}).run(request(x=given([1])))
{ending}
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2]).returncode == status
    assert all(map(ends, pids(tmp_path) + pids(tmp_path, "child.txt")))


def test_a_program_that_has_crashed_its_device_is_not_asked_again(ask, tmp_path):
    with pytest.raises(DeviceFault):
        ask(before="answer(request, error='CUDA error: device-side assert triggered')", silent=True)
    ask()
    assert len(set(pids(tmp_path))) == 2
