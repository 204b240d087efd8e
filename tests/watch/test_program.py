"""The program runs as under `python`. None of these loads a framework."""

import pytest

from tests.run.support import write
from tests.watch.support import gaudit, python

TELLS_ALL = """
import atexit, os, pickle, sys
import __main__, helper

class Mine: pass
print(__name__, __file__, __package__, __spec__ and __spec__.name, sorted(globals()), sys.argv, sys.path)
print(input(), sorted(os.environ.items()), pickle.dumps(Mine()), __main__.Mine is Mine)
print({"torch", "jax", "numpy", "click", "cloudpickle"} & sys.modules.keys())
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
    assert "Child processes" in watched.err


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
