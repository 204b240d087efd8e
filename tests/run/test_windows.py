"""Workers on Windows. Elsewhere, GAUDIT_WINDOWS_PYTHON may name a command such as `wine python.exe` to run them."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.run.support import SQUARE, wait_for, write

PYTHON = [sys.executable] if sys.platform == "win32" else shlex.split(os.environ.get("GAUDIT_WINDOWS_PYTHON", ""))
pytestmark = pytest.mark.skipif(not PYTHON, reason="needs Windows, or GAUDIT_WINDOWS_PYTHON")

SUBJECTS = """
import ctypes, faulthandler, os, subprocess, sys

def right(x):
    return x * x, lambda upstream: [2 * x * upstream]

def chatty(x):
    print("from python")
    ctypes.CDLL("ucrtbase").puts(b"from c")
    return right(x)

def segfault(x):
    faulthandler._read_null()

def hard_exit(x):
    os._exit(7)

def flood(x):
    while True:
        os.write(1, b"flood " * 10_000)

def hang(x):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    with open("draft", "w") as file:
        print(os.getpid(), child.pid, os.getppid(), file=file)
    os.rename("draft", "pids")
    ctypes.PyDLL("kernel32").Sleep(600_000)
"""
WAIT_FOR_THEIR_END = """
import psutil, sys
processes = [each for each in psutil.process_iter() if str(each.pid) in sys.argv[1:]]
print(len(psutil.wait_procs(processes, timeout=20)[1]))
"""


def python(folder, *words):
    return subprocess.run([*PYTHON, *words], cwd=folder, stdin=subprocess.PIPE, capture_output=True, timeout=300)


def check_words(folder, *names):
    cases = [{"name": name, "subject": {"numpy": f"k.py:{name}"}} for name in names]
    write(folder, {"k.py": SUBJECTS, "s.yaml": f"{SQUARE}cases: {json.dumps(cases)}"})
    return "-m", "gaudit", "check", "s.yaml", "--allow-code", "--format", "json"


def survivors(folder):
    return int(python(folder, "-c", WAIT_FOR_THEIR_END, *(folder / "pids").read_text().split()[:2]).stdout)


def test_trouble_costs_its_own_case_and_what_subjects_print_arrives(tmp_path):
    done = python(tmp_path, *check_words(tmp_path, "chatty", "segfault", "hard_exit", "flood", "right"), "-j", "1")
    cases = json.loads(done.stdout)["cases"]
    assert [case["verdict"] for case in cases] == ["pass", "error", "error", "error", "pass"]
    segfault, hard_exit, flood = (case["findings"][0] for case in cases[1:4])
    assert "an access violation" in segfault["message"]
    assert "k.py" in segfault["hint"]
    assert ("exit status 7" in hard_exit["message"], flood["code"]) == (True, "output-flood")
    assert all(line in done.stderr for line in (b"from python\r\n", b"from c\r\n"))
    assert b"most recent call" not in done.stderr


def test_a_hang_costs_one_case_and_leaves_no_children(tmp_path):
    done = python(tmp_path, *check_words(tmp_path, "hang", "right"), "--timeout", "5", "-j", "2")
    hung, other = json.loads(done.stdout)["cases"]
    assert (hung["findings"][0]["code"], other["verdict"], survivors(tmp_path)) == ("timeout", "pass", 0)


def test_workers_end_when_gaudit_is_killed(tmp_path):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*PYTHON, *check_words(tmp_path, "hang")], cwd=tmp_path, **pipes):
        wait_for((tmp_path / "pids").exists)
        python(tmp_path, "-c", f"import os; os.kill({(tmp_path / 'pids').read_text().split()[2]}, 9)")
    assert survivors(tmp_path) == 0


def test_the_readmes_first_command_passes():
    done = python(Path(__file__).parents[2], "-m", "gaudit", "check", "specs", "-q")
    assert (done.returncode, done.stderr) == (0, b"")
