"""`gaudit report`."""

import json
import shlex
from pathlib import Path

import pytest
from junitparser import JUnitXml

from gaudit.report import render
from gaudit.report.reading import read_report
from tests.report.support import awkward_everywhere, every_kind, report_of, result
from tests.run.support import write

RELEASED = Path(__file__).parents[1] / "promises" / "version_1" / "report.json"
SWEEP = """\
inputs: {x: {shape: [m, n]}}
graph: x * x
subject: {formula: {x: "(2 + (m % 2 == 0)) * x * upstream"}}
sweep: {m: 1..4, n: 1..3}
"""


def saved(name, *verdicts, **details):
    cases = [result(f"c{at}", verdict) for at, verdict in enumerate(verdicts) if verdict]
    Path(name).write_text(render(report_of(result("steady"), *cases, **details), "json"))
    return name


def test_passing_shards_do_not_stand_for_an_absent_one(gaudit):
    write(Path(), {"s.yaml": SWEEP.replace("m: 1..4", "m: [1, 3]")})
    for number in "123":
        gaudit("check", "s.yaml", "--shard", f"{number}/3", "-o", f"{number}.json")
    done = gaudit("report", "1.json", "3.json")
    assert (done.status, "no report of shard 2/3" in done.out) == (2, True)
    assert gaudit("report", "1.json", "2.json", "3.json", "-o", "all.json").status == 0
    assert gaudit("report", "all.json").status == 0
    assert gaudit("report", "1.json", "3.json", "--since", "all.json").status == 1


def test_shards_merge_into_the_whole_run(gaudit):
    write(Path(), {"s.yaml": SWEEP})
    whole = json.loads(gaudit("check", "s.yaml", "--seed", "3", "--format", "json").out)
    for number in "123":
        gaudit("check", "s.yaml", "--seed", "3", "--shard", f"{number}/3", "-o", f"{number}.json")
    done = gaudit("report", "3.json", "1.json", "2.json", "./2.json", "-o", "all.json", "-o", "all.html")
    found = json.loads(Path("all.json").read_text())
    assert done.status == 1
    assert [{**case, "seconds": 0} for case in found["cases"]] == [{**case, "seconds": 0} for case in whole["cases"]]
    assert (found["patterns"], found["warnings"]) == (whole["patterns"], [])
    assert "6 of 12 fail, all with m even" in done.out
    repeat = shlex.split(done.out.partition("repeat: gaudit ")[2].partition("\n")[0])
    assert repeat[-2:] == ["--seed", "3"]
    assert gaudit(*repeat).out.splitlines()[-1].startswith("1 fail")


@pytest.mark.parametrize("report", [every_kind(), awkward_everywhere()], ids=["every kind", "awkward"])
def test_what_is_written_is_read_back(tmp_path, report):
    (tmp_path / "r.json").write_text(render(report, "json"))
    assert render(read_report(tmp_path / "r.json"), "json") == render(report, "json")


@pytest.mark.parametrize("format", ["text", "json", "junit", "html"])
def test_a_report_of_the_first_release_is_drawn(gaudit, format):
    done = gaudit("report", str(RELEASED), "--format", format)
    assert (done.status, done.err) == (1, "")
    assert "wrong.yaml" in done.out
    assert "gaudit check" not in done.out  # Its options are not known, so no command would repeat a case.


@pytest.mark.parametrize(
    ("verdict", "details", "status"),
    [
        ("pass", {}, 0),
        ("error", {}, 2),
        ("pass", {"complete": False}, 2),
        ("inconclusive", {}, 3),
        ("inconclusive", {"allow_inconclusive": True}, 0),
    ],
)
def test_the_status_is_that_of_check(gaudit, verdict, details, status):
    assert gaudit("report", saved("a.json"), saved("b.json", verdict, **details)).status == status


def test_a_pass_does_not_hide_a_failure_of_the_same_id(gaudit):
    reports = saved("a.json", "fail"), saved("b.json", "pass")
    done = gaudit("report", *reports)
    assert done.status == 1
    assert "repeat the id" in done.out
    assert gaudit("report", *reports, "--since", "b.json").status == 1


@pytest.mark.parametrize(
    ("before", "after", "worse"),
    [
        *(("pass", after, True) for after in ("fail", "skip", "xfail", "inconclusive", "error", None)),
        (None, "fail", True),
        ("xfail", "fail", True),
        ("fail", "error", True),
        (None, "pass", False),
        (None, "skip", False),
        ("fail", "pass", False),
        ("fail", None, False),
        ("error", "fail", False),
    ],
)
def test_since_shows_the_change_and_fails_if_it_is_for_the_worse(gaudit, before, after, worse):
    new, old = saved("new.json", after, "fail"), saved("old.json", before, "fail")
    done = gaudit("report", new, "--since", old, "-o", "d.json", "-o", "d.xml")
    assert done.status == worse
    assert f"{'WORSE' if worse else 'CHANGED'} a.yaml::c0: {before or 'new'} -> {after or 'missing'}" in done.out
    assert "c1" not in done.out
    found = json.loads(Path("d.json").read_text())
    assert found["changes"] == [{"id": "a.yaml::c0", "before": before, "after": after, "worse": worse}]
    assert found["ok"] is not worse
    suites = JUnitXml.fromfile("d.xml")
    assert suites.failures + suites.errors == worse


def test_no_change_is_a_success_unless_the_run_is_incomplete(gaudit):
    old = saved("old.json", "fail")
    assert gaudit("report", old, "--since", old)[:2] == (0, "nothing changed\n")
    assert gaudit("report", saved("new.json", "fail", complete=False), "--since", old).status == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:60], "not valid JSON"),
        (lambda text: "[" * 100_000, "not a JSON report"),
        (lambda text: "[1]", "not a report of gaudit"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "only reports of version 1"),
        (lambda text: text.replace('"verdict": "fail"', '"verdict": "good"'), "cases[1].verdict is not one of"),
        (lambda text: text.replace('"verdict": "fail"', '"verdict": "pass"'), "does not count its cases"),
        (lambda text: text.replace('"seconds": 0.0', '"seconds": []'), "cases[0].seconds is not a number"),
        (lambda text: text.replace('"seconds": 0.0', '"seconds": NaN'), "cases[0].seconds is not a time"),
        (lambda text: text.replace('"id"', '"di"'), "cases[0] has no 'id'"),
        (lambda text: text.replace('"cases"', '"changes": [], "cases"'), "holds only what changed"),
    ],
)
def test_a_file_that_is_no_sound_report_is_refused(gaudit, change, message):
    path = Path(saved("a.json", "fail"))
    path.write_text(change(path.read_text()))
    done = gaudit("report", "a.json")
    assert done.status == 2
    assert message in done.err
    assert "a.json" in done.err


def test_a_sweep_whose_variables_differ_between_reports_is_drawn(gaudit):
    for variable in "mn":
        cases = [result("s", "fail" if size % 2 else "pass", params={variable: size}) for size in range(6)]
        Path(f"{variable}.json").write_text(render(report_of(*cases), "json"))
    done = gaudit("report", "m.json", "n.json", "-o", "r.html")
    assert (done.status, done.err) == (1, "")
    assert "6 of 12 fail" in done.out


def test_an_input_is_not_overwritten(gaudit):
    assert "both an input and the output" in gaudit("report", saved("a.json"), "-o", "./a.json").err
