"""docs/limits.md, against the code and the command."""

import json
import re
import resource
from pathlib import Path

from tests.run.support import SQUARE, command, write
from tools import generate_limits_page

PACKAGE = Path(__file__).parents[2] / "gaudit"
TOO_LARGE = [
    "outer(x, x)",
    "x[:, None] * x",
    "tile(x, 10**6)",
    "eye(10**5)",
    "pad(x, 10**9)",
    "concat([x] * 10**5)",
    "einsum('i,j->ij', x, x)",
    "conv2d(x[None, None, None], ones([1, 1, 1, 1]), padding=10**5)",
    "split(zeros([10**9, 0]) * x[0], 10**9)",
    "[1] * 10**11",
    "9**9**9",
    "x[:2].reshape([1] * 31 + [2]) * x[:2]",
    "-" * 300 + "x",
]


def test_the_page_is_current():
    assert generate_limits_page.PAGE.read_text(encoding="utf-8") == generate_limits_page.page()


def test_the_page_has_every_limit_in_the_code():
    sources = "".join(path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py"))
    listed = re.findall(r"\.(MAX_\w+)", Path(generate_limits_page.__file__).read_text(encoding="utf-8"))
    assert sorted(listed) == sorted(re.findall(r"^(MAX_\w+) =", sources, re.MULTILINE))


def test_under_a_memory_cap_what_is_too_large_is_refused_before_it_is_allocated(tmp_path):
    spec = {"inputs": {"x": {"shape": [10**5]}}, "cases": [{"graph": graph} for graph in TOO_LARGE]}
    write(tmp_path, {"large.yaml": json.dumps(spec), "small.yaml": SQUARE})

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))

    done = command(tmp_path, "check", ".", "--format", "json", preexec_fn=cap)
    *large, small = json.loads(done.stdout)["cases"]
    findings = [case["findings"][0] for case in large]
    assert [finding["code"] for finding in findings] == ["limit-exceeded"] * len(TOO_LARGE)
    assert [finding for finding in findings if "ran out of memory" in finding["message"]] == []
    assert (done.returncode, small["verdict"]) == (2, "pass")
