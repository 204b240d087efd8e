import os
import shlex
import shutil
import subprocess

import click
import pytest

from gaudit.records.errors import GauditError, Location
from gaudit.records.findings import Component, Finding
from gaudit.records.results import Check, SweepPattern
from gaudit.report import render, render_error
from tests.report.support import (
    ACTIVE,
    AWKWARD,
    SCALED,
    awkward_everywhere,
    every_kind,
    failing,
    passing,
    report_of,
    result,
    sweep,
)


def text(*cases, verbosity=0, **details):
    return render(report_of(*cases, **details), "text", verbosity=verbosity)


def test_success_is_one_line_with_the_weakest_pass():
    known = result("known", "xfail", reason="a fault", findings=(SCALED,), checks=passing("", 0.5).checks)
    shown = text(passing("a", 1e-9), passing("b", 3e-7), known, seconds=1.25)
    assert shown == "2 pass, 1 xfail in 1.25 s; the weakest pass detects a relative error of 3e-07\n"


def test_a_zero_gradient_says_what_its_pass_cannot_show():
    zero = result("zero", checks=(Check("numeric", "pass", "x", detectable_absolute_error=2e-14),))
    assert "a wrong factor or sign would not show" in text(zero)
    assert "a value of 2e-14 would fail" in " ".join(text(zero, verbosity=1).split())
    assert "2e-14" not in text(zero, passing("other", 1e-9))


def test_a_failure_has_every_part():
    case = failing("two words", SCALED._replace(edge="a zero in x"), repro="out/a.yaml")
    assert text(case, repeat_options=("--seed", "3")).splitlines() == [
        "FAIL a.yaml::two words",
        "  error[scaled]: the gradient of x is 2 times the true one",
        "    --> a.yaml:4:10",
        "    4 | graph: 1+x * x",
        "      |          ^",
        "  node: mul",
        "  edge: a zero in x",
        "    worst at  actual  true    bound",
        "    [1, 2]         8     4  3.6e-15",
        "    [0, 0]       nan  -inf    1e-15",
        "  hint: a value that is used twice may be counted twice",
        "  repro: out/a.yaml",
        "  repeat: gaudit check a.yaml -k 'a.yaml::two words' --seed 3",
        "",
        "1 fail in 0.00 s",
    ]


@pytest.mark.parametrize("actual", [1.000001, 1 + 1e-11, 1 + 2**-52])
def test_close_values_get_enough_digits_to_differ(actual):
    shown = text(failing("a", SCALED._replace(worst=(Component((0,), actual, 1.0, 0.0),))))
    row = next(line for line in shown.splitlines() if "[0]" in line)
    assert float(row.split()[1]) - 1 == pytest.approx(actual - 1, rel=0.01, abs=0)


@pytest.mark.parametrize("before", ["graph: ", "x + " * 60, "\tgraph:\x1b "])
@pytest.mark.parametrize("after", ["", " + x" * 60])
def test_the_caret_is_under_the_column(before, after):
    place = Location("a.yaml", 1234, len(before) + 1, f"{before}@{after}")
    lines = text(failing("a", SCALED._replace(location=place))).splitlines()
    assert lines[3].index("@") == lines[4].index("^")
    assert len(lines[3]) <= 80


def test_the_caret_allows_for_wide_characters():
    lines = render_error(GauditError("wrong", Location("a.yaml", 1, 3, "\u52fe\u914d@"))).splitlines()
    assert lines[3].index("^") == lines[2].index("@") + 2


def test_a_mistake_shows_its_place_and_hint():
    error = GauditError("unknown key 'grpah'", Location("a.yaml", 2, 1, "grpah: x"), "did you mean 'graph'?")
    assert render_error(error).splitlines() == [
        "error: unknown key 'grpah'",
        "    --> a.yaml:2:1",
        "    2 | grpah: x",
        "      | ^",
        "  hint: did you mean 'graph'?",
    ]


def test_only_the_command_is_wider_than_the_page():
    wordy = SCALED._replace(message="word " * 60, hint="first " * 40 + "\n" + "second " * 40, edge="edge " * 40)
    lines = text(failing("a", wordy), repeat_options=("--wrt", "x") * 20).splitlines()
    (wide,) = [line for line in lines if len(line) > 80]
    assert shlex.split(wide)[1:] == ["gaudit", "check", "a.yaml", "-k", "a.yaml::a", *("--wrt", "x") * 20]


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("name", ["it's $HOME `x` *", "tab\tand\nline\\n'\x1b7", "caf\udce9 \u202e"])
def test_a_shell_reads_the_command_back(name):
    command = text(failing(name)).split("repeat: ")[1].splitlines()[0]
    words = subprocess.run(["bash", "-c", f"printf '%s\\0' {command}"], capture_output=True, check=True).stdout
    assert words.split(b"\0")[4] == os.fsencode(f"a.yaml::{name}")


def test_a_case_from_no_file_has_no_command():
    assert "repeat" not in text(failing("live", file="<python>"))


def test_a_sweep_shows_its_pattern_and_each_diagnosis_once():
    cases = sweep("s", lambda m, n: m % 2 == 0, m=range(16), n=range(32))
    cases.append(failing("s", SCALED._replace(code="missing"), params={"m": 16, "n": 0}))
    details = {"patterns": (SweepPattern("a.yaml", "s", 257, 513, "m even"),)}
    shown = text(*cases, **details)
    assert "257 of 513 fail, all with m even" in shown
    assert (shown.count("error[scaled]"), shown.count("error[missing]"), shown.count("also:")) == (1, 1, 3)
    assert "252 more such cases (-v shows all)" in shown
    assert text(*cases, verbosity=1, **details).count("error[scaled]") == 256


def test_long_output_stops_and_accounts_for_the_rest():
    shown = text(*(failing(f"case {number}") for number in range(500)))
    assert (shown.count("error[scaled]"), shown.count("FAIL")) == (20, 80)
    assert "420 more cases (-v shows all)" in shown


def test_one_mistake_in_many_cases_is_shown_once_with_its_other_places():
    mistakes = [Finding("invalid-input", "error", "needs a flag", location=Location("a.yaml", n, 1)) for n in (1, 2)]
    shown = text(*(result(f"c{number}", "error", findings=(each,)) for number, each in enumerate(mistakes)))
    assert shown.count("needs a flag") == 1
    assert "also: a.yaml::c1 at a.yaml:2:1" in shown


def test_mistakes_with_one_remedy_are_not_all_shown():
    mistakes = [Finding("invalid-input", "error", f"runs f{n}", hint="pass a flag") for n in range(30)]
    shown = text(*(result(f"c{number}", "error", findings=(each,)) for number, each in enumerate(mistakes)))
    assert shown.count("pass a flag") == 3
    assert "24 more such cases" in shown


def test_a_failure_with_no_place_of_its_own_has_its_cases():
    assert "case: a.yaml:7\n" in text(failing("a", SCALED._replace(location=None), line=7))
    assert "case: a.yaml:7\n" not in text(failing("a", line=7))


@pytest.mark.parametrize(("message", "is_named"), [("it starts at mul, twice", False), ("a multiple", True)])
def test_the_node_is_named_unless_the_sentence_does_so(message, is_named):
    assert ("node: mul" in text(failing("a", SCALED._replace(message=message)))) == is_named


def test_findings_share_their_evidence_and_stop():
    findings = (Finding("unchecked", "note", "a jump"), *(SCALED._replace(code=f"code{n}") for n in range(6)))
    shown = text(failing("a", findings=findings))
    assert (shown.count("error[code"), shown.count("-->"), shown.count("worst at")) == (5, 1, 1)
    assert "2 more findings: code5, unchecked" in shown


def test_remarks_on_passes_are_shown_and_grouped():
    note = Finding("unchecked", "note", "x is at a jump")
    warning = Finding("blocked", "warning", "no gradient reaches y", node="floor")
    shown = text(*(passing(f"c{n}", findings=(note, note)) for n in range(50)), passing("w", findings=(warning,)))
    assert shown.count("x is at a jump") == 3
    assert "97 more of note[unchecked], in 49 cases" in shown
    assert "PASS a.yaml::w\n  warning[blocked]: no gradient reaches y\n  node: floor" in shown


def test_a_pass_has_one_title_whatever_there_is_to_say_of_it():
    remarks = (Finding("blocked", "warning", "no gradient reaches y"), Finding("unchecked", "note", "a jump"))
    assert text(passing("net", chosen={"batch": "2"}, findings=remarks)).splitlines()[:5] == [
        "PASS a.yaml::net",
        "  chosen: batch: 2",
        "  warning[blocked]: no gradient reaches y",
        "  note[unchecked]: a jump",
        "",
    ]


def test_the_choices_of_many_models_stop_but_hide_no_warning():
    warning = Finding("blocked", "warning", "no gradient reaches y")
    shown = text(*(passing(f"m{n}", chosen={"batch": "2"}, findings=(warning,) * (n == 4)) for n in range(5)))
    assert shown.count("chosen:") == 3
    assert "PASS a.yaml::m4\n  warning[blocked]" in shown
    assert "the choices for 2 more cases" in shown


def test_gradients_that_share_an_outputs_trouble_are_called_gradients():
    overflow = Finding("precision-loss", "warning", "the output overflows", node="exp")
    shown = text(passing("a", findings=(overflow, overflow._replace(input="x"))))
    assert "the output overflows; likewise for the gradient of x" in " ".join(shown.split())


def test_a_traceback_in_a_hint_keeps_its_lines():
    frames = f'  File "{"long/" * 20}k.py", line 3, in f\n    return x'
    lines = text(failing("a", SCALED._replace(hint=frames))).splitlines()
    first, second = frames.splitlines()
    assert lines[lines.index(f"  hint: {first.strip()}") + 1] == f"      {second}"


def test_choices_skips_and_caveats_are_shown():
    shown = render(every_kind(), "text")
    for phrase in ("batch: 1, as the axis is dynamic", "no such device", "the output is flat", "passed over 2 YAML"):
        assert phrase in shown
    assert "incomplete" in text(passing("a"), complete=False, verbosity=-1)
    assert text() == "no cases in 0.00 s\n"


def test_quiet_is_only_the_summary():
    assert text(failing("a"), verbosity=-1) == "1 fail in 0.00 s\n"
    assert len(render(every_kind(), "text", verbosity=-1).splitlines()) == 1


def test_quiet_says_why_a_run_of_skips_is_no_success():
    assert "nothing was checked" in text(result("a", "skip", unsupported=True), verbosity=-1)


def test_one_point_of_a_sweep_has_no_pattern():
    assert "SWEEP" not in text(failing("a", params={"n": 1}), patterns=(SweepPattern("a.yaml", "a", 1, 1, None),))


def test_verbose_lists_every_case_with_its_checks():
    report = every_kind()
    shown = render(report, "text", verbosity=1)
    assert all(f"{case.verdict.upper()} {case.id}\n" in shown for case in report.cases)
    assert "pass numeric x  6 components, each component, detects 1e-09" in shown


def test_colour_adds_nothing_else_and_the_text_is_ascii():
    plain, coloured = (render(every_kind(), "text", colour=colour) for colour in (False, True))
    assert click.unstyle(coloured) == plain != coloured
    assert plain.isascii()


@pytest.mark.parametrize("verbosity", [0, 1])
def test_users_text_stays_text(verbosity):
    error = GauditError(AWKWARD, Location(AWKWARD, 1, 1, AWKWARD), AWKWARD)
    shown = render(awkward_everywhere(), "text", verbosity=verbosity) + render_error(error)
    assert not set(ACTIVE) & set(shown)
    assert "\nPASS forged" not in shown
    assert "\\x1b[2J" in shown
    assert "\u00e9" in shown


def test_an_unknown_format_names_the_nearest():
    with pytest.raises(GauditError) as raised:
        render(report_of(), "jsno")
    assert raised.value.hint == "did you mean 'json'?"
