"""Whole programs, with PyTorch and JAX: each call gets its true verdict, or says why it has none."""

import re
import shutil
import socket

import pytest

from tests.run.support import write
from tests.watch.support import PROGRAMS, ROOT, gaudit, posix, program, python

pytestmark = pytest.mark.slow
EXAMPLES = ROOT / "examples" / "watch"


def as_named(verdicts):
    return {name: "fail" if "wrong" in name.lower() else "pass" for name in verdicts}


def reasons(done):
    return {name: case["reason"] for name, case in done.cases.items() if case["verdict"] == "inconclusive"}


def test_each_kind_gets_its_verdict_and_keeps_it_when_saved(tmp_path):
    shutil.copytree(EXAMPLES, project := tmp_path / "project")
    done = gaudit(project, "watch", "--known", "known.yaml", "--save", "specs", "every_kind.py")
    wrong = ["WrongScale", "example::wrong_cosine", "wrong_product", "wrong_tanh"]
    right = ["Cube", "RoundThrough", "Scale", "example::sine", "power", "softplus"]
    assert done.verdicts == as_named(wrong + right)
    assert (done.status, sorted(list(done.cases)[:4])) == (1, wrong)

    case, lines = done.cases["WrongScale"], (project / "every_kind.py").read_text().splitlines()
    assert "upstream / ctx.factor" in lines[case["line"]]
    assert "WrongScale.apply" in lines[int(case["caller"].removeprefix("every_kind.py:")) - 1]
    assert case["findings"][0]["location"]["file"].endswith("every_kind.py")
    assert case["findings"][0]["hint"].endswith('"WrongScale": {allow: [scaled]}')
    assert "gaudit step" in case["findings"][0]["hint"]

    # The specs move with their project, and follow a mended function.
    moved = project.rename(tmp_path / "moved")
    write(moved, {"every_kind.py": "\n".join(lines).replace("upstream / ctx", "upstream * ctx")})
    checked = gaudit(moved, "check", "specs", "--allow-code")
    assert checked.verdicts == done.verdicts | {"WrongScale": "pass"}


@pytest.mark.parametrize(("name", "count"), [("awkward_torch.py", 20), ("awkward_jax.py", 21), ("flax_rules.py", 2)])
def test_awkward_calls_get_their_verdicts_and_the_program_its_own_bits(tmp_path, name, count):
    plain = python(tmp_path, PROGRAMS / name)
    if "flax" in name and "ImportError" in plain.stderr:
        pytest.skip("Flax does not yet work with this JAX")
    done = gaudit(tmp_path, "watch", "--save", "specs", PROGRAMS / name)
    assert (len(done.verdicts), done.verdicts) == (count, as_named(done.verdicts))
    printed, watched = (
        list(map(float, re.findall(r"-?\d+\.\d+(?:e-\d+)?", each))) for each in (plain.stdout, done.out)
    )
    # XLA may fuse otherwise around a callback.
    assert (plain.returncode, watched[: len(printed)]) == (0, pytest.approx(printed, rel=1e-5 * ("jax" in name), abs=0))
    # These programs work as they are imported, so no spec may import them. Nor may a failure become a skip.
    saved, failed = gaudit(tmp_path, "check", "specs", "--allow-code").report["summary"], done.report["summary"]["fail"]
    assert (saved["error"], saved["skip"]) == (failed, count - failed)


def test_the_gradient_that_the_program_got_is_the_one_that_is_judged(tmp_path):
    done = gaudit(tmp_path, "watch", PROGRAMS / "changing.py")
    failed = {case["name"] for case in done.report["cases"] if case["verdict"] == "fail"}
    assert failed == {case["name"] for case in done.report["cases"] if "Wrong" in case["name"]}
    assert len(failed) == 8
    assert "the program got is off by 0.01" in done.cases["WrongForAWhile"]["findings"][0]["message"]
    assert (done.verdicts["SometimesEmpty"], done.verdicts["ManySizes"], "Mask" in done.cases) == (
        "pass",
        "pass",
        False,
    )
    for name, reason in {"Rescaled": "another output", "OnlyEmpty": "empty", "ManySizes[calls=left-out]": "16"}.items():
        assert reason in reasons(done)[name]


def test_a_fault_in_one_step_or_in_another_rule_is_no_pass(tmp_path):
    done = gaudit(tmp_path, "watch", PROGRAMS / "seldom.py")
    doubts = {"NanInAnotherCall": "NaN", "OwnJvp": "jvp", "OwnVmap": "vmap"}
    assert (len(done.verdicts), done.verdicts) == (8, as_named(done.verdicts) | dict.fromkeys(doubts, "inconclusive"))
    assert all(word in reasons(done)[name] for name, word in doubts.items())


def test_a_jax_rule_is_audited_to_the_order_that_the_program_took(tmp_path):
    source = """
import jax, jax.numpy as jnp

@jax.custom_jvp
def wrong_exp(x):
    return jnp.exp(x)

wrong_exp.defjvp(lambda x, tangent: (jnp.exp(*x), jax.lax.stop_gradient(jnp.exp(*x)) * tangent[0]))
jax.grad(jax.grad(wrong_exp))(1.0)
jax.grad(lambda a: jax.lax.custom_root(lambda x: x * x - a, 1.0, lambda *_: jnp.sqrt(a), lambda _, y: y))(4.0)
"""
    write(tmp_path, {"train.py": source})
    verdicts = gaudit(tmp_path, "watch", "train.py").verdicts
    # In the newer versions `custom_root` is a primitive of hijax.
    assert verdicts in [
        {"wrong_exp": "fail"} | root for root in ({"_custom_root": "fail"}, {"custom_root": "inconclusive"})
    ]


@posix
def test_trouble_costs_its_own_case(tmp_path):
    done = gaudit(tmp_path, "watch", "--timeout", "10", PROGRAMS / "troubled.py")
    assert (done.status, done.report["complete"], done.verdicts["Right"], done.verdicts["Last"]) == (
        2,
        True,
        *["pass"] * 2,
    )
    assert [done.cases[name]["findings"][0]["code"] for name in ("Crashes", "Hangs")] == ["crashed", "timeout"]
    for name, reason in {"Huge": "256 MiB", "Traced": "torch.compile"}.items():
        assert reason in reasons(done)[name]


@posix
def test_where_a_fork_is_unsafe_a_crash_says_what_it_cost(tmp_path):
    write(tmp_path, {"known.yaml": "Hangs: {skip: it would take too long}"})
    done = gaudit(tmp_path, "watch", "--known", "known.yaml", PROGRAMS / "troubled.py", "jax")
    assert done.verdicts == {"Crashes": "error", "Last": "inconclusive", "Hangs": "skip", "Right": "pass"}
    assert "SIGABRT" in done.cases["Crashes"]["findings"][0]["message"]
    assert "Crashes took the process down" in reasons(done)["Last"]


@pytest.mark.parametrize(
    ("sabotage", "name"),
    [
        ("torch.autograd.Function.apply = internals._APPLY\nstep(Wrong)", "Wrong"),
        ("import sys\nsys.modules['gaudit.watch.inside.on_jax.marks'] = None\nimport jax", "jax"),
        ("import jax\njax.debug.callback = lambda *_: None\njax.numpy.ones(1)", "jax"),
    ],
    ids=["never fires", "cannot be installed", "never calls back"],
)
def test_a_hook_that_does_not_work_is_no_success(tmp_path, sabotage, name):
    program(tmp_path, f"from gaudit.watch.inside.on_torch import internals\nstep(Right)\n{sabotage}")
    done = gaudit(tmp_path, "watch", "train.py")
    assert (done.status, done.verdicts) == (3, {"Right": "pass", name: "inconclusive"})


@posix
def test_child_processes_are_followed(tmp_path):
    done = gaudit(tmp_path, "watch", PROGRAMS / "children.py")
    wrong = dict.fromkeys(["Wrong_fork", "Wrong_spawn", "Wrong_pool", "Wrong_bare"], "fail")
    assert done.verdicts == wrong | {"Killed": "inconclusive", "child process": "inconclusive"}


@posix
def test_a_function_with_a_collective_is_not_judged_on_one_rank(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launch = ["-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-port", port]
    launch += ["--master-addr", "127.0.0.1", "--local-addr", "127.0.0.1"]
    done = gaudit(tmp_path, "watch", *launch, PROGRAMS / "ranks.py", GLOO_SOCKET_IFNAME="lo")
    assert (done.verdicts["Right"], done.verdicts["WrongOnOneRank"]) == ("pass", "fail")
    assert {name for name, reason in reasons(done).items() if "collective" in reason} == {"Copy", "Forgetful", "Send"}


def test_the_workers_of_pytest_give_one_report(tmp_path):
    tests = """
import jax, pytest

@pytest.mark.parametrize("slope", [1, 1, 2, 1])
def test_it(slope):
    double = jax.custom_jvp(lambda x: x)
    double.defjvps(lambda tangent, *_: slope * tangent)
    jax.grad(double)(1.0)
"""
    write(tmp_path, {"test_rules.py": tests})
    done = gaudit(tmp_path, "watch", "-m", "pytest", "-n2", "-Werror", "test_rules.py")
    assert (done.status, sorted(done.verdicts.values())) == (1, ["fail", "pass"])


def test_a_surrogate_that_is_allowed_still_fails_where_it_is_nan(tmp_path):
    body = """
        import sys

        class Spike(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return (x > 0).float()

            @staticmethod
            def backward(ctx, upstream):
                decay = torch.exp(-25 * ctx.saved_tensors[0])
                return upstream * 25 * decay / (decay + 1) ** 2

        step(Spike, x=[0.1, -0.2, float(sys.argv[1])])
        """
    program(tmp_path, body)
    first = gaudit(tmp_path, "watch", "--write-known", "known.yaml", "-o", "r.xml", "-o", "r.txt", "train.py", "0.3125")
    assert (first.status, (tmp_path / "known.yaml").read_text()) == (1, '"Spike": {allow: [spurious]}\n')
    # The program's arguments may hold keys.
    texts = [first.out, *((tmp_path / name).read_text() for name in ("r.xml", "r.txt", "report.json"))]
    assert ["train.py 0.3125" in text for text in texts] == [True, False, False, False]
    assert gaudit(tmp_path, "watch", "--known", "known.yaml", "train.py", "0.3").status == 0
    assert gaudit(tmp_path, "watch", "--known", "known.yaml", "train.py", "-4").status == 1
