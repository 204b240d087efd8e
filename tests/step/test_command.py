import json

import jsonschema
import pytest

from gaudit.report import report_schema
from tests.step.support import said, step
from tests.watch.support import posix


def test_the_program_is_stopped_and_leaves_nothing(tmp_path):
    (tmp_path / "temporary").mkdir()
    done = step(
        tmp_path, "-o", "report.html", "-o", "report.xml", "twins.py", "--seed=4242", TMPDIR=tmp_path / "temporary"
    )
    assert (done.status, done.verdicts) == (0, {"step 1": "pass", "step 2": "pass"}), done.out + done.err
    jsonschema.validate(done.report, report_schema())
    names = [each["input"] for each in done.cases["step 1"]["checks"] if each["kind"] == "gradient"]
    assert names == ["up.weight", "up.bias", "down.weight"]
    assert not (tmp_path / "checkpoint.pt").exists()
    assert not [*(tmp_path / "temporary").glob("gaudit*")]
    assert not [each for each in tmp_path.glob("report.*") if "--seed=4242" in each.read_text()]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["absent.py"], "there is no such file"),
        (["torchrun", "twins.py"], "-m torch.distributed.run"),
        (["--steps", "0", "twins.py"], "not a whole number of 1 or more"),
        (["--same-as", "", "twins.py"], "--same-as names no program"),
        (["--same-as", "twins.py 'x", "twins.py"], "--same-as cannot be read"),
        (["--same-as", "absent.py", "twins.py"], "there is no such file"),
        (["-m", "this"], "the program made no step"),
    ],
)
def test_a_wrong_call_gets_a_clear_error(tmp_path, words, message):
    done = step(tmp_path, *words)
    assert (done.status, message in done.err, "Traceback" in done.err) == (2, True, False)


@pytest.mark.slow
def test_a_step_that_would_not_fit_says_so(tmp_path):
    done = step(tmp_path, "--max-memory", "1K", "twins.py")
    assert (done.status, "its replay needs about" in said(done.report["cases"])) == (3, True)


@posix
@pytest.mark.slow
def test_failures_can_be_written_down_and_warnings_can_fail(tmp_path):
    done = step(tmp_path, "--write-known", "known.yaml", "alone.py", "hooks:double")
    assert (done.status, "repeat: gaudit step -k 'alone.py::step 1' alone.py hooks:double" in done.out) == (1, True)
    assert step(tmp_path, "--known", "known.yaml", "alone.py", "hooks:double").status == 0
    assert step(tmp_path, "--known", "known.yaml", "alone.py", "hooks:row").status == 1
    assert step(tmp_path, "--strict", "alone.py", "clipping:thirded").status == 1


@pytest.mark.slow
def test_a_loop_with_no_optimizer_is_stopped_too(tmp_path):
    source = "import torch\nw = torch.ones(3, requires_grad=True)\nwhile True:\n"
    (tmp_path / "loop.py").write_text(source + "    w.exp().sum().backward()\n    w.data -= 0.1 * w.grad\n")
    done = step(tmp_path, "loop.py")
    assert done.verdicts == {"step 1": "pass", "step 2": "fail"}
    assert "gradient of w also holds that of the step before" in json.dumps(done.report)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "steps"), [("--dropout 0.1", 2), ("--reentrant --dora --bf16 --warmup 2", 3)], ids=["plain", "warming-up"]
)
def test_a_llama_under_trainer_passes_with_no_option(tmp_path, words, steps):
    pytest.importorskip("peft")
    done = step(tmp_path, "llama.py", *words.split())
    assert (done.status, [*done.verdicts.values()], said(done.report["cases"])) == (0, ["pass"] * steps, ""), done.err
    assert not [*tmp_path.glob("checkpoints/*")]
