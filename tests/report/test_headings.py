"""The table of worst components names what was really compared."""

import sys

import pytest

import gaudit
from gaudit.report import render

SUBJECTS = """
import itertools
import numpy as np

calls = itertools.count()

def drifting(x):
    return x * x, lambda upstream: [2 * x * upstream + next(calls)]

def not_finite(x):
    return x * x, lambda upstream: [np.full_like(x, np.nan)]
"""
# Its gradient grows in the last digits with the number of threads.
THREADED = """
import json, sys

for line in sys.stdin:
    request = json.loads(line)
    x, upstream = request["inputs"]["x"], request["upstream"]
    factor = 2 + 1e-15 * request.get("threads", 1)
    grad = upstream and {"x": {**x, "data": [factor * x["data"][0] * upstream["data"][0]]}}
    print(json.dumps({"id": request["id"], "output": {**x, "data": [x["data"][0] ** 2]}, "grad": grad}), flush=True)
"""
ON_THREADS = f"graph: x * x\nthreads: [1, 7]\nsubject: {{command: ['{sys.executable}', threaded.py]}}"


def tables(folder, keys):
    """Each table of the case's text report, as its heading and its first row."""
    (folder / "subjects.py").write_text(SUBJECTS)
    (folder / "threaded.py").write_text(THREADED)
    (folder / "a.yaml").write_text(f"inputs: {{x: [3.0]}}\n{keys}")
    lines = [" ".join(line.split()) for line in render(gaudit.check(folder, allow_code=True), "text").splitlines()]
    return [(line, lines[at + 1]) for at, line in enumerate(lines) if line.startswith("worst at")]


@pytest.mark.parametrize(
    ("keys", "heading", "row"),
    [
        ("graph: x * x\nexpect: {output: [8]}", "actual expected bound", "[0] 9 8 "),
        ("graph: x * x\nexpect: {grad: {x: [5]}}", "actual expected bound", "[0] 6 5 "),
        ("graph: x * x\nsame_as: x * stop_gradient(x)", "same_as graph bound", "[0] 3 6 "),
        ("graph: x * x\nsubject: {formula: {x: x * upstream}}", "actual true bound", "[0] 3 6 "),
        ("graph: x * x\nsubject: {numpy: subjects.py:drifting}", "second call first call bound", "[0] "),
        ("subject: {numpy: subjects.py:not_finite}", "actual", "[0] nan"),
        (ON_THREADS, "second count first count bound", "[0] "),
    ],
    ids=["output", "gradient", "same_as", "subject", "two calls", "no reference", "threads"],
)
def test_the_heading_fits_the_check(tmp_path, keys, heading, row):
    assert dict(tables(tmp_path, keys))[f"worst at {heading}"].startswith(row)
