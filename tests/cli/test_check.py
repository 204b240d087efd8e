import json
import shlex
from pathlib import Path

import junitparser
import pytest

from gaudit.options import values
from gaudit.records.results import CaseResult
from gaudit.run import jobs
from gaudit.run.task import Outcome
from tests.run.support import SQUARE, WRONG, with_subjects, write


@pytest.mark.parametrize(
    ("verdicts", "options", "status"),
    [
        ("pass xfail skip", [], 0),
        ("pass inconclusive", [], 3),
        ("pass inconclusive", ["--allow-inconclusive"], 0),
        ("inconclusive fail", [], 1),
        ("fail error inconclusive", [], 2),
        ("fail error", ["-x"], 1),
    ],
)
def test_the_exit_status(gaudit, monkeypatch, verdicts, options, status):
    Path("a.yaml").write_text(SQUARE + "cases:\n" + "".join(f"- name: {name}\n" for name in verdicts.split()))
    monkeypatch.setattr(jobs, "audit_case", lambda case: Outcome(CaseResult.of(case, case.name)))
    assert gaudit("check", "a.yaml", *options).status == status


def test_a_right_gradient_passes_and_a_wrong_one_fails(gaudit):
    assert gaudit("check", "right.yaml").status == 0
    status, out, err = gaudit("check", ".")
    assert (status, err) == (1, "")
    assert "scaled" in out


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("", "Usage"),
        ("chekc", "No such command"),
        ("check", "Missing argument"),
        ("check rihgt.yaml", "did you mean 'right.yaml'"),
        ("check . -k nothing", "no case has an id that holds 'nothing'"),
        ("check . --shard 3/3", "no case falls to this shard"),
        ("check . --shard 0/3", "I from 1 to N"),
        ("check . --dtype flaot32", "did you mean 'float32'"),
        ("check . --dtype f8", "'--dtype': 'f8' is not one of float64"),
        ("check . --dtype int32", "not one of float64"),
        ("check . --rtol nan", "finite number"),
        ("check . --timeout -1", "number of seconds"),
        ("check . --max-memory lots", "such as 512M"),
        ("check . -j 0", "1 or more"),
        ("check . --dim batch", "NAME=N"),
        ("check . --input x=gone.npy", "no file 'gone.npy'"),
        ("check . --subject tensorflow", "torch, jax, framework:FILE.py or command:PROGRAM"),
        ("check . -o report.pdf", "does not tell its format"),
        ("check right.yaml --format json -o right.yaml", "would overwrite a spec"),
        ("check . --format json -o right.yaml", "would overwrite a spec"),
        ("right.yaml", "gaudit check right.yaml"),
    ],
)
def test_a_wrong_call_says_what_is_wrong(gaudit, words, complaint):
    status, _, err = gaudit(*words.split())
    assert status == 2
    assert complaint in err


def test_an_empty_directory_is_no_success(gaudit):
    Path("empty").mkdir()
    status, _, err = gaudit("check", "empty")
    assert status == 2
    assert "no case" in err


@pytest.mark.parametrize("option", ["-o", "--repro"])
def test_an_unwritable_path_is_refused_before_any_work(gaudit, monkeypatch, option):
    audited = []
    monkeypatch.setattr(jobs, "audit_case", audited.append)
    status, out, err = gaudit("check", ".", option, "right.yaml/r.json")
    assert (status, out, audited) == (2, "", [])
    assert "cannot write" in err


def test_each_output_gets_the_format_of_its_extension_and_the_terminal_the_text(gaudit):
    _, out, _ = gaudit(
        "check", ".", "-o", "r.json", "-o", "out/r.XML", "-o", "r.html", "-o", "r.txt", "-o", "/dev/null"
    )
    assert json.loads(Path("r.json").read_text())["summary"]["fail"] == 1
    assert junitparser.JUnitXml.fromfile("out/r.XML").failures == 1
    assert Path("r.html").read_text().lower().startswith("<!doctype html")
    assert Path("r.txt").read_text() == out


def test_the_format_beats_the_extension(gaudit):
    gaudit("check", ".", "--format", "json", "-o", "r.txt")
    assert json.loads(Path("r.txt").read_text())["version"] == 1


@pytest.mark.parametrize("options", [[], ["-o", "/dev/stdout"], ["-o", "-"]])
def test_json_on_standard_output_is_alone_there(gaudit, options):
    assert json.loads(gaudit("check", ".", "--format", "json", *options).out)["version"] == 1


def test_the_command_that_a_failure_shows_repeats_that_case(gaudit, tmp_path):
    spec = WRONG.replace("[1.5, -2.0, 3.0]", "{shape: [3]}") + "cases: [{name: it's}, {name: it's too}]"
    write(tmp_path, {"my specs/a.yaml": spec})
    options = ["--seed", "7", "--dtype", "f32", "--wrt", "x*", "--rtol", "1e-3", "--max-memory", "1G"]
    gaudit("check", "my specs", *options, "-o", "all.json", "-o", "all.txt")
    shown = next(line for line in Path("all.txt").read_text().splitlines() if "gaudit check" in line)
    repeated = json.loads(gaudit(*shlex.split(shown.partition("gaudit ")[2]), "--format", "json").out)["cases"]
    assert [case["findings"] for case in repeated] == [json.loads(Path("all.json").read_text())["cases"][0]["findings"]]


@pytest.mark.parametrize(("setting", "status"), [("1", 0), ("0", 2), ("", 2)])
def test_the_environment_can_allow_code(gaudit, tmp_path, monkeypatch, setting, status):
    with_subjects(tmp_path, "right")
    monkeypatch.setenv("GAUDIT_ALLOW_CODE", setting)
    assert gaudit("check", "s.yaml").status == status


def test_no_color_beats_force_color(gaudit, monkeypatch):
    assert "\x1b" not in gaudit("check", ".").out
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert "\x1b" in gaudit("check", ".").out
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b" not in gaudit("check", ".").out


def test_a_bug_outside_any_case_is_called_ours(gaudit, monkeypatch):
    monkeypatch.setattr("gaudit.report.render", lambda *arguments, **settings: 1 / 0)
    status, _, err = gaudit("check", "right.yaml")
    assert (status, "a bug in gaudit" in err, "Traceback" in err) == (2, True, False)
    assert "Traceback" in gaudit("check", "right.yaml", "-v").err


@pytest.mark.parametrize(("text", "size"), [("1000", 1000), ("512M", 512 << 20), ("1.5 GiB", 3 << 29), ("2kb", 2048)])
def test_sizes(text, size):
    assert values.size(text) == size


def test_a_command_may_have_arguments_or_a_path_with_spaces(tmp_path):
    (tmp_path / "my adapter").touch()
    assert values.subject("command:node 'my adapter.js' --cpu").command == ("node", "my adapter.js", "--cpu")
    assert values.subject(f"command:{tmp_path}/my adapter").command == (f"{tmp_path}/my adapter",)


@pytest.mark.parametrize(("name", "use"), [("k.py", "subject:"), ("net.PT", "torch.onnx.export"), ("x.npy", "--input")])
def test_a_file_of_another_kind_is_told_its_use_and_the_specs_still_run(gaudit, tmp_path, name, use):
    (tmp_path / name).write_bytes(b"\x93")
    status, out, _ = gaudit("check", name, "right.yaml")
    assert status == 2
    assert use in out
    assert "1 pass, 1 error" in out


def test_pytorchs_word_for_the_upstream_is_not_taken_for_the_output(gaudit, tmp_path):
    (tmp_path / "a.yaml").write_text("inputs: {x: 1}\ngraph: x\nsubject: {formula: {x: grad_output}}")
    assert "did you mean 'upstream'?" in gaudit("check", "a.yaml").out


def test_a_sweep_variable_can_name_the_function(gaudit, tmp_path):
    spec = (
        "inputs: {x: 3}\ngraph: f(x)\nsweep: [{f: square, slope: 6}, {f: neg, slope: -1}]\nexpect: {grad: {x: slope}}"
    )
    (tmp_path / "a.yaml").write_text(spec)
    assert gaudit("check", "a.yaml").out.startswith("2 pass in")
