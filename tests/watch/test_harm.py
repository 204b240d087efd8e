"""What a program wrote, saved and ran is as it would have been, and `--calls` and `--save` lose nothing."""

import zipfile

import pytest

from tests.run.support import write
from tests.watch.support import PROGRAMS, gaudit, posix, program, watching

pytestmark = pytest.mark.slow
WITH_AND_WITHOUT_A_FORK = pytest.mark.parametrize("start", ["", "import jax; jax.numpy.ones(1)"], ids=["fork", "jax"])


@WITH_AND_WITHOUT_A_FORK
def test_no_module_runs_twice_and_the_audit_leaves_no_trace(tmp_path, start):
    write(tmp_path, {"settings.py": "import logging\nlogging.basicConfig(filename='log', filemode='w')\n"})
    body = f"""
        import atexit, logging, settings
        {start}

        def factor(ctx):
            logging.error("backward")
            print("backward")
            return 2

        weight = torch.nn.Parameter(torch.ones(3))
        square("Chatty", factor).apply(weight).sum().backward()
        atexit.register(lambda: open("saved", "w").write(str([weight.tolist(), weight.grad.tolist()])))
        """
    program(tmp_path, body)
    done = gaudit(tmp_path, "watch", "train.py")
    assert (done.status, done.out.count("backward"), (tmp_path / "log").read_text().count("backward")) == (0, 1, 1)
    assert (tmp_path / "saved").read_text() == str([[1.0] * 3, [2.0] * 3])


@posix
def test_the_audit_writes_to_none_of_the_programs_files(tmp_path):
    body = """
        import numpy as np

        mapped = np.memmap("count", np.uint8, "w+", shape=1)

        def factor(ctx):
            mapped[0] += 1
            torch.save(ctx.saved_tensors[0].tolist(), "last")
            with open("log", "a") as log:
                log.write(".")
            return 2

        step(square("Dumping", factor))
        """
    program(tmp_path, body)
    assert gaudit(tmp_path, "watch", "train.py").verdicts == {"Dumping": "pass"}
    assert ((tmp_path / "count").read_bytes(), (tmp_path / "log").read_text()) == (b"\x01", ".")
    assert pytest.importorskip("torch").load(tmp_path / "last") == [1.0, 2.0, 3.0]


def test_calls_leaves_an_archive_readable(tmp_path):
    body = """
        import itertools, zipfile

        with zipfile.ZipFile("steps.zip", "a") as archive:
            for number in itertools.count():
                step(Right)
                archive.writestr(str(number), "done")
        """
    program(tmp_path, body)
    gaudit(tmp_path, "watch", "--calls", "2", "train.py")
    with zipfile.ZipFile(tmp_path / "steps.zip") as archive:
        assert archive.namelist() == ["0", "1"]


@posix
def test_what_a_terminated_program_used_is_still_audited(tmp_path):
    source = f"{(PROGRAMS / 'squares.py').read_text()}\nstep(Wrong)\nopen('ready', 'w')\nimport time\ntime.sleep(200)"
    with watching(tmp_path, source) as process:
        process.terminate()
        assert process.wait(150) == 2
    assert '"verdict": "fail"' in (tmp_path / "report.json").read_text()


def test_calls_stops_between_steps_and_keeps_what_was_written(tmp_path):
    body = """
        def network(x):
            for _ in range(5):
                x = Right.apply(x).tanh()
            return Wrong.apply(x)

        log = open("log", "w")
        try:
            while True:
                step(network)
                log.write(".")
        finally:
            log.write("a half-trained checkpoint")
        """
    program(tmp_path, body)
    done = gaudit(tmp_path, "watch", "--calls", "7", "train.py")
    assert (done.status, done.verdicts, (tmp_path / "log").read_text()) == (1, {"Wrong": "fail", "Right": "pass"}, "..")
    assert "--calls 7 stopped the program" in done.report["warnings"][0]


def test_calls_stops_a_compiled_jax_step_in_a_child(tmp_path):
    source = """
import multiprocessing, jax

def train():
    double = jax.custom_vjp(lambda x: 2 * x)
    double.defvjp(lambda x: (2 * x, None), lambda _, upstream: (2 * upstream,))
    step = jax.jit(jax.grad(double))
    while True:
        step(1.0)

if __name__ == "__main__":
    log = open("log", "w")
    log.write("begun")
    multiprocessing.get_context("spawn").Process(target=train).start()
    multiprocessing.active_children()[0].join()
    log.write(", and ended")
"""
    write(tmp_path, {"train.py": source})
    done = gaudit(tmp_path, "watch", "--calls", "5", "train.py")
    assert (done.status, list(done.verdicts.values()), (tmp_path / "log").read_text()) == (0, ["pass"], "begun")


def test_calls_hides_no_failed_test(tmp_path):
    program(
        tmp_path, "def test_fails():\n    assert False\n\ndef test_endless():\n    while True:\n        step(Right)"
    )
    done = gaudit(tmp_path, "watch", "--calls", "3", "-m", "pytest", "-Werror", "train.py")
    assert (done.status, done.verdicts) == (2, {"Right": "pass"})
    assert "1 of the program's tests had failed" in done.report["warnings"][-1]


def test_saving_again_keeps_what_was_edited(tmp_path):
    kernels = (PROGRAMS / "squares.py").read_text().replace("(ctx, x, *rest)", "(ctx, x, modules, *rest)")
    write(tmp_path, {"kernels.py": kernels.replace("*[None]", "None, *[None]")})
    program(
        tmp_path, "import kernels\nif __name__ == '__main__':\n    for n in 1, 2: step(kernels.Right, torch.ones(3), n)"
    )
    gaudit(tmp_path, "watch", "--save", "saved", "train.py")
    edited, other = sorted((tmp_path / "saved").glob("*.yaml"))
    edited.write_text(edited.read_text() + "graph: x * x\n")
    warnings = " ".join(gaudit(tmp_path, "watch", "--save", "saved", "train.py").report["warnings"])
    assert ("graph: x * x" in edited.read_text(), edited.name in warnings, other.name in warnings) == (
        True,
        True,
        False,
    )
    assert gaudit(tmp_path, "check", other, "--allow-code").report["summary"]["pass"] == 1
