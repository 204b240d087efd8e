"""The program runs as under `python`. None of these loads a framework."""

import os
import signal
import time

import psutil
import pytest

from gaudit.watch import family
from tests.run.support import wait_for, write
from tests.watch.support import gaudit, posix, python, watching

TELLS_ALL = """
import atexit, os, pickle, sys
import __main__, helper

class Mine: pass
print(__name__, __file__, __package__, __spec__ and __spec__.name, sorted(globals()), sys.argv, sys.path)
print(sorted(each for each in os.environ.items() if each[0] not in ('PYTHONPATH', 'GAUDIT_WATCH')))
print(input(), pickle.dumps(Mine()), __main__.Mine is Mine)
print({"torch", "jax", "numpy", "click", "gaudit"} & sys.modules.keys())
atexit.register(print, "the end")
"""


@pytest.mark.parametrize("program", [["tool/tells.py"], ["-m", "tool.tells"], ["tool"]], ids=" ".join)
def test_a_program_sees_what_it_sees_under_python(tmp_path, program):
    write(tmp_path, {"tool/tells.py": TELLS_ALL, "tool/__main__.py": TELLS_ALL, "tool/helper.py": "", "helper.py": ""})
    words = [*program, "-k", "--help", "--", "a b"]
    plain, watched = python(tmp_path, *words, input="typed"), gaudit(tmp_path, "watch", *words, input="typed")
    assert plain.stdout.endswith("set()\nthe end\n")
    assert watched.out.startswith(plain.stdout)
    assert watched.status == 2
    assert "used no hand-written backward pass" in watched.err


@pytest.mark.parametrize("source", ["def f():\n    1 / 0\nf()", "def f(:", "raise SystemExit('no data')"])
def test_a_failing_program_says_what_it_says_under_python(tmp_path, source):
    write(tmp_path, {"fails.py": source})
    watched = gaudit(tmp_path, "watch", "fails.py")
    assert (watched.status, watched.err) == (2, python(tmp_path, "fails.py").stderr)
    assert watched.report["warnings"] == ["the program ended with exit status 1"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["absent.py"], "there is no such file"),
        (["python", "runs.py"], "leave out 'python'"),
        (["--calls", "0", "runs.py"], "not a whole number of 1 or more"),
        (["--known", "absent.yaml", "runs.py"], "cannot read the file"),
        (["--save", "runs.py/specs", "runs.py"], "cannot write here"),
        (["--format", "text", "-o", "runs.py", "runs.py"], "both the program and the output"),
    ],
)
def test_a_wrong_call_is_refused_before_the_program_runs(tmp_path, words, message):
    write(tmp_path, {"runs.py": "print('ran')"})
    done = gaudit(tmp_path, "watch", *words)
    assert (done.status, done.out) == (2, "")
    assert message in done.err
    assert "Traceback" not in done.err


def test_the_programs_own_sitecustomize_still_runs(tmp_path):
    write(tmp_path, {"site/sitecustomize.py": "MINE = 1", "runs.py": "import sitecustomize as own; print(own.MINE)"})
    assert gaudit(tmp_path, "watch", "runs.py", PYTHONPATH=tmp_path / "site").out.startswith("1\n")


SAVES_SLOWLY = """
import os, signal, sys, time

def save(*_):
    with open("checkpoint", "a") as file:
        for _ in range(SECONDS * 10):
            print(end="x", file=file, flush=True)
            time.sleep(0.1)
    sys.exit()

for number in signal.SIGINT, signal.SIGTERM, signal.SIGUSR1:
    signal.signal(number, save)
open("ready", "w").close()
time.sleep(60)
"""


@posix
@pytest.mark.parametrize("send", ["kill", "killpg"])
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGUSR1"])
def test_a_signal_reaches_the_program_once_and_lets_it_save(tmp_path, send, name):
    with watching(tmp_path, SAVES_SLOWLY.replace("SECONDS", "1")) as process:
        getattr(os, send)(process.pid, getattr(signal, name))
        assert process.wait(50) == 2
    assert (tmp_path / "checkpoint").read_text() == "x" * 10


@posix
def test_a_second_signal_insists(tmp_path):
    with watching(tmp_path, SAVES_SLOWLY.replace("SECONDS", "100")) as process:
        process.terminate()
        wait_for((tmp_path / "checkpoint").exists)
        time.sleep(0.3)
        process.terminate()
        assert process.wait(50) == 2


@posix
def test_a_killed_gaudit_leaves_no_process_running(tmp_path):
    daemon = "subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(200)'], start_new_session=True)"
    with watching(tmp_path, f"import subprocess, sys\nchild = {daemon}\nopen('ready', 'w')\nchild.wait()") as process:
        below = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        wait_for(lambda: not any(family.is_alive(each.pid) for each in below), 50)
