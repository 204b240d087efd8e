import json
import subprocess
import sys
from pathlib import Path

import onnx.parser
import pytest

from gaudit import check

TANH = '<ir_version: 10, opset_import: ["": 21]> g (float[3] x) => (float[3] y) { y = Tanh(x) }'


def known(text):
    Path("known.yaml").write_text(text)
    return "known.yaml"


@pytest.mark.parametrize(
    ("entries", "verdict"),
    [
        ("wrong: {xfail: meant}", "xfail"),
        ("'*.yaml::wr?ng': {skip: later}", "skip"),
        ("'w*': {tolerance: {atol: 1000}}", "inconclusive"),
        ("'w*': {allow: [mismatch]}\nwrong: {allow: [scaled]}", "pass"),
        ("'w*': {xfail: meant}\nwrong: {xfail: no}", "fail"),
        ("", "fail"),
    ],
)
def test_keys_are_laid_over_the_cases_that_match(gaudit, entries, verdict):
    report = json.loads(gaudit("check", ".", "--known", known(entries), "--format", "json").out)
    assert ([case["verdict"] for case in report["cases"]], report["warnings"]) == (["pass", verdict], [])


@pytest.mark.parametrize(
    ("when", "words", "status"),
    [
        ("{edges: true}", [], 1),
        ("{edges: true}", ["--edges"], 0),
        ("{edges: false}", ["--edges"], 1),
        ("{dtype: float64}", [], 0),
        ("{dtype: [f16, f32]}", [], 1),
        ("{dtype: [f16, f32]}", ["--dtype", "float32"], 0),
        ("{dtype: float32, edges: true}", ["--dtype", "float32"], 1),
        ("{dtype: float33}", [], 2),
        ("{device: cpu}", [], 2),
        ("yes", [], 2),
    ],
)
def test_an_entry_may_hold_only_in_some_dtypes_or_with_edges(gaudit, when, words, status):
    done = gaudit("check", "wrong.yaml", "--known", known(f"wrong: {{xfail: meant, when: {when}}}"), *words)
    assert done.status == status
    assert "matches no case" not in done.out + done.err


def test_an_option_beats_an_entry(gaudit):
    done = gaudit("check", "wrong.yaml", "--known", known("wrong: {tolerance: {atol: 1000}}"), "--atol", "1e-9")
    assert done.status == 1
    assert "--known known.yaml" in done.out


def test_a_case_that_passes_points_at_its_entry(gaudit):
    done = gaudit("check", "right.yaml", "--known", known("\nright: {xfail: meant}"))
    assert (done.status, "unexpected-pass" in done.out, "--> known.yaml:2:1" in done.out) == (1, True, True)


def test_only_an_entry_that_matches_no_case_at_all_is_a_warning(gaudit):
    done = gaudit("check", ".", "-k", "right", "--known", known("wrong: {xfail: a}\ngone: {skip: b}"))
    assert (done.status, done.out.count("warning")) == (0, 1)
    assert "known.yaml:2:1: the known entry 'gone' matches no case" in done.out


def doubling(rule, more=""):
    return f"inputs: {{x: [0, 1, 2]}}\ngraph: 2 * x\nsubject: {{formula: {{x: '{rule}'}}}}\n{more}"


def test_written_entries_expect_todays_failures_and_no_others(gaudit):
    Path("other").mkdir()
    Path("other/right.yaml").write_text(doubling("2 * upstream * x / x"))
    Path("swept.yaml").write_text(doubling("n * upstream", "sweep: {n: [2, 22]}"))
    Path("../known.yaml").write_text("# Mine.\nwrong: {skip: later}\n")
    for _ in range(2):
        assert gaudit("check", ".", "--write-known", "../known.yaml").status == 1
    assert Path("../known.yaml").read_text().splitlines() == [
        "# Mine.",
        "wrong: {skip: later}",
        "---",
        '"*other?right.yaml::right": {xfail: known to fail as non-finite}',
        '"*::swept[n=22]": {allow: [scaled]}',
        '"wrong": {allow: [scaled]}',
    ]
    assert check(".", known="../known.yaml").ok
    Path("swept.yaml").write_text(doubling("n * upstream * x / x", "sweep: {n: [22]}"))
    assert check("swept.yaml", known="../known.yaml").summary["fail"] == 1


def test_entries_are_not_written_over_another_kind_of_file(gaudit):
    before = Path("right.yaml").read_text()
    assert gaudit("check", "wrong.yaml", "--write-known", "right.yaml").status == 2
    assert Path("right.yaml").read_text() == before


@pytest.mark.parametrize(("entries", "status"), [("", 3), ("right: {skip: later}", 0)])
def test_a_run_that_checks_nothing_is_no_success_unless_that_was_asked(gaudit, entries, status):
    Path("right.onnx").write_bytes(onnx.parser.parse_model(TANH).SerializeToString())
    words = ["--subject", "torch", "--known", known(entries)]
    done = gaudit("check", "right.onnx", *words, "--allow-inconclusive", "-o", "r.json", "-o", "r.xml")
    report = json.loads(Path("r.json").read_text())
    assert (done.status, report["ok"], report["summary"]["skip"]) == (status, not status, 1)
    assert {"nothing was checked" in text for text in (done.out, Path("r.xml").read_text())} == {bool(status)}
    assert report["run"]["options"]["known"] == "known.yaml"


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ("a: {xfial: b}", "did you mean 'xfail'"),
        ("a: {allow: [scald]}", "did you mean 'scaled'"),
        ("a: {xfail: }", "has no value"),
        ("a: xfail", "must be a mapping"),
        ("- a", "expected a mapping of case names"),
    ],
)
def test_a_mistake_is_placed_and_nothing_runs(gaudit, entries, message):
    status, out, err = gaudit("check", ".", "--known", known(entries))
    assert (status, out, message in err, "--> known.yaml:1:" in err) == (2, "", True, True)


def test_the_pytest_plugin_takes_it(gaudit):
    words = ["--gaudit", f"--gaudit-known={known('{wrong: {xfail: meant}, gone: {skip: b}}')}", "wrong.yaml"]
    done = subprocess.run([sys.executable, "-m", "pytest", *words], capture_output=True, text=True)
    assert "1 xfailed, 1 warning" in done.stdout
    assert "'gone' matches no case" in done.stdout
