"""The command as a process of its own."""

import os
import pty
import re
import select
import subprocess
import sys

import pytest

from gaudit import __version__
from tests.run.support import GAUDIT, SQUARE, WRONG, command, with_subjects, write


def imported_by(folder, *words):
    timing = command(folder, *words, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr.decode()
    return set(re.findall(r"\| +([\w.]+)$", timing, re.MULTILINE))


def test_version(tmp_path):
    assert command(tmp_path, "--version").stdout.decode() == f"gaudit {__version__}\n"


def test_run_as_a_module_it_imports_nothing_from_the_current_folder(tmp_path):
    write(tmp_path, {"a.yaml": SQUARE, **dict.fromkeys(["numpy.py", "click.py", "yaml.py"], "open('sprung', 'w')")})
    done = subprocess.run([sys.executable, "-m", "gaudit", "check", "."], cwd=tmp_path, capture_output=True)
    assert (done.returncode, (tmp_path / "sprung").exists()) == (0, False)


def test_help_loads_no_numpy_and_a_small_run_nothing_heavy(tmp_path):
    write(tmp_path, {"a.yaml": SQUARE})
    assert {"click", "numpy"} & imported_by(tmp_path, "check", "--help") == {"click"}
    heavy = {"loky", "multiprocessing", "numba", "onnx", "psutil", "rich", "scipy", "threadpoolctl", "torch"}
    assert {"numpy", *heavy} & imported_by(tmp_path, "check", "a.yaml") == {"numpy"}


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("ch", "check"), ("check --ed", "--edges"), ("grad --dtype b", "bfloat16"), ("ops chol", "cholesky")],
)
def test_completion(tmp_path, typed, offered):
    env = {"_GAUDIT_COMPLETE": "bash_complete", "COMP_WORDS": f"gaudit {typed}", "COMP_CWORD": str(len(typed.split()))}
    assert command(tmp_path, env=env).stdout.decode().split() == [f"plain,{offered}"]


def test_a_closed_pipe_ends_quietly_with_the_runs_status(tmp_path):
    write(tmp_path, {"a.yaml": WRONG})
    reader, writer = os.pipe()
    os.close(reader)
    done = command(tmp_path, "check", "a.yaml", stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"")


def test_a_terminal_that_knows_only_ascii(tmp_path):
    write(tmp_path, {"a.yaml": WRONG + "name: größe"})
    done = command(tmp_path, "check", "a.yaml", "-o", "r.txt", env={"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, done.stderr) == (1, b"")
    assert "gr\\xf6\\xdfe" in done.stdout.decode("ascii")
    assert "größe" in (tmp_path / "r.txt").read_text(encoding="utf-8")


def drawn_by(words, folder, until):
    """What a command draws on a terminal. Its subject waits until that text has appeared."""
    screen, terminal = pty.openpty()
    env = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(words, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=terminal) as running:
        drawn = b""
        try:
            while until not in drawn and select.select([screen], [], [], 60)[0]:
                drawn += os.read(screen, 1 << 16)
        finally:
            (folder / "go on").touch()
        while select.select([screen], [], [], 0.05)[0] or running.poll() is None:
            drawn += os.read(screen, 1 << 16) if select.select([screen], [], [], 0)[0] else b""
        assert b"\x1b" not in running.stdout.read()
    os.close(screen)
    os.close(terminal)
    assert (running.returncode, until in drawn) == (0, True)
    return drawn


def test_a_terminal_gets_a_progress_bar_and_its_cursor_back(tmp_path):
    with_subjects(tmp_path, "right", "waits_for_the_test")
    drawn = drawn_by([*GAUDIT, "check", "s.yaml", "--allow-code", "-j", "1"], tmp_path, until=b"1/2")
    assert drawn.rindex(b"\x1b[?25h") > drawn.rindex(b"\x1b[?25l")


def test_a_long_live_call_shows_its_progress_on_a_terminal(tmp_path):
    script = """if True:
        import os, time, numpy, gaudit
        def slow(x):
            while not os.path.exists("go on"):
                time.sleep(0.01)
            return 2 * x, lambda upstream: [2 * upstream]
        gaudit.assert_gradients(slow, numpy.ones(3))"""
    drawn = drawn_by([sys.executable, "-c", script], tmp_path, until=b"0/1")
    assert drawn.rindex(b"\x1b[?25h") > drawn.rindex(b"\x1b[?25l")


def test_the_pytest_plugin_loads_nothing_until_it_is_asked_to():
    script = "import sys, gaudit.pytest_plugin; print('numpy' in sys.modules, 'click' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False False\n"
