"""Whole programs, with PyTorch and JAX."""

import shutil

import pytest

from tests.run.support import write
from tests.watch.support import PROGRAMS, ROOT, gaudit, python

pytestmark = pytest.mark.slow
EXAMPLES = ROOT / "examples" / "watch"


def as_named(verdicts):
    return {name: "fail" if "wrong" in name.lower() else "pass" for name in verdicts}


def test_each_kind_gets_its_verdict_and_keeps_it_when_saved(tmp_path):
    shutil.copytree(EXAMPLES, project := tmp_path / "project")
    done = gaudit(project, "watch", "--known", "known.yaml", "--save", "specs", "every_kind.py")
    wrong = ["WrongScale", "example::wrong_cosine", "wrong_product", "wrong_tanh"]
    right = ["Cube", "Scale", "example::sine", "power", "softplus"]
    assert done.verdicts == as_named(wrong + right) | {"RoundThrough": "xfail"}
    assert (done.status, sorted(list(done.cases)[:4])) == (1, wrong)

    case, lines = done.cases["WrongScale"], (project / "every_kind.py").read_text().splitlines()
    assert "upstream / ctx.factor" in lines[case["line"]]
    assert "WrongScale.apply" in lines[int(case["caller"].removeprefix("every_kind.py:")) - 1]
    assert case["findings"][0]["location"]["file"].endswith("every_kind.py")
    assert case["findings"][0]["hint"].endswith('"WrongScale": {xfail: intended}')

    # The specs move with their project, and follow a mended function.
    moved = project.rename(tmp_path / "moved")
    write(moved, {"every_kind.py": "\n".join(lines).replace("upstream / ctx", "upstream * ctx")})
    checked = gaudit(moved, "check", "specs", "--allow-code")
    assert checked.verdicts == done.verdicts | {"WrongScale": "pass"}


@pytest.mark.parametrize(("program", "count"), [("awkward_torch.py", 15), ("awkward_jax.py", 11)])
def test_awkward_calls_get_their_verdicts_and_the_program_its_own_bits(tmp_path, program, count):
    done = gaudit(tmp_path, "watch", "--save", "specs", PROGRAMS / program)
    assert (len(done.verdicts), done.verdicts) == (count, as_named(done.verdicts))
    assert done.out.startswith(python(tmp_path, PROGRAMS / program, check=True).stdout)
    # These programs work as they are imported, so no spec may import them.
    assert sum("is saved as a skip" in warning for warning in done.report["warnings"]) == count
    assert gaudit(tmp_path, "check", "specs", "--allow-code").report["summary"]["skip"] == count


def test_trouble_costs_its_own_case(tmp_path):
    done = gaudit(tmp_path, "watch", "--timeout", "4", PROGRAMS / "troubled.py")
    assert (done.status, done.verdicts["Right"]) == (2, "pass")
    assert "the program crashed with SIGABRT" in done.report["warnings"][-1]
    assert [done.cases[name]["findings"][0]["code"] for name in ("Crashes", "Hangs")] == ["crashed", "timeout"]
    for name, reason in {"HoldsAGenerator": "generator", "Huge": "256 MiB", "Traced": "torch.compile"}.items():
        assert (done.verdicts[name], reason in done.cases[name]["reason"]) == ("inconclusive", True)


def test_a_worker_gets_the_patches_and_flags_of_the_program(tmp_path):
    kernels = (EXAMPLES / "train.py").read_text().replace("0.9", "0.9 * Swish.first * second * torch.third")
    main = """
import patches, kernels, torch
kernels.Swish.first, kernels.second = 2, 1 / 3.6
kernels.Swish.apply(torch.randn(3, requires_grad=True))
"""
    write(tmp_path, {"kernels.py": kernels, "patches.py": "import torch\ntorch.third = 2", "main.py": main})
    assert gaudit(tmp_path, "watch", "main.py").verdicts == {"Swish": "pass"}


def test_calls_stops_a_test_suite_whose_module_is_not_run_again(tmp_path):
    endless = """
while True:
    with open("steps", "a") as steps:
        steps.write(".")
    Swish.apply(torch.ones(2, requires_grad=True)).sum().backward()
"""
    write(tmp_path, {"test_endless.py": (EXAMPLES / "train.py").read_text() + endless})
    done = gaudit(tmp_path, "watch", "--calls", "3", "-m", "pytest", "-Werror", "test_endless.py", timeout=120)
    assert (done.status, done.verdicts) == (1, {"Swish": "fail"})
    assert (tmp_path / "steps").read_text() == "...."
    assert "--calls 3 -m pytest -Werror test_endless.py" in done.out
