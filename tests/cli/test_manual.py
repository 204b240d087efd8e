import re
import shlex
from pathlib import Path

import pytest

from gaudit.cli import gaudit as group
from tools.make_man_pages import MAN, pages

CI_PAGE = (Path(__file__).parents[2] / "docs/ci.md").read_text()
EXAMPLES = [line for command in (group, *group.commands.values()) for line in command.examples]


def test_the_man_pages_are_current():
    written = {path.relative_to(MAN).as_posix(): path.read_text() for path in MAN.glob("*/*")}
    assert written == pages(), "run: python tools/make_man_pages.py"


@pytest.mark.parametrize("words", [[], *([name] for name in group.commands)])
def test_help_has_examples_and_fits_the_terminal(gaudit, words):
    status, out, _ = gaudit(*words, "--help")
    assert (status, "Examples:" in out) == (0, True)
    assert max(map(len, out.splitlines())) <= 80


@pytest.mark.parametrize("line", [*EXAMPLES, *re.findall(r"gaudit check [^`\n]*", CI_PAGE)])
def test_each_example_is_a_valid_call(line):
    line = re.sub(r"\$\{\{.*?\}\}|\$CI_\w+", "4", line)
    words = shlex.split(line.partition(" > ")[0])
    if words[0] == "gaudit":
        assert group.commands[words[1]].make_context(words[1], words[2:]).args == []
    else:
        assert "_GAUDIT_COMPLETE" in line
