import json
import signal
import subprocess
import sys
from functools import partial

import psutil
import pytest

from tests.run.support import GAUDIT, command, is_alive, noted_processes, wait_for, with_subjects, write

TROUBLE = {
    "segfault": "crashed with SIGSEGV (segmentation fault",
    "abort": "crashed with SIGABRT",
    "hard_exit": "exit status 0",
    "soft_exit": "called exit(0)",
    "killed": "SIGKILL",
    "interrupts": "raised KeyboardInterrupt",
    "flood": "flooded its output",
    "crash_beside_a_fork": "crashed with SIGABRT",
}
HARMLESS = ["right", "wanders", "chatty", "spawns", "leaves_a_daemon"]


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    """One serial run, with harmless cases before and after those that take their process down."""
    folder = tmp_path_factory.mktemp("troubled")
    with_subjects(folder, "right", *TROUBLE, *HARMLESS, "wrong")
    done = command(folder, "check", "s.yaml", "--allow-code", "--format", "json", "-j", "1")
    cases = {case["name"].split()[1]: case for case in json.loads(done.stdout)["cases"]}
    return folder, done, cases


@pytest.mark.parametrize("name", TROUBLE)
def test_trouble_is_an_error_that_says_what_happened(troubled, name):
    case = troubled[2][name]
    assert case["verdict"] == "error"
    assert TROUBLE[name] in case["findings"][0]["message"]


def test_a_crash_points_at_the_subjects_line_and_last_words(troubled):
    hint = troubled[2]["abort"]["findings"][0]["hint"]
    assert "assertion failed: n > 0" in hint
    assert "subjects.py" in hint


def test_the_other_cases_keep_their_verdicts(troubled):
    _, done, cases = troubled
    assert [cases[name]["verdict"] for name in (*HARMLESS, "wrong")] == ["pass"] * len(HARMLESS) + ["fail"]
    assert done.returncode == 2


def test_what_subjects_print_goes_to_standard_error_within_limits(troubled):
    printed = troubled[1].stderr.decode()
    assert all(line in printed for line in ("from python\n", "from the descriptor\n", "from c\n", "rest is dropped"))
    assert len(printed) < 200_000
    assert "most recent call" not in printed


def test_workers_are_reused_and_no_process_is_left(troubled):
    noted = noted_processes(troubled[0])
    assert len(noted) == 4  # The first worker, the last one, the fork and the daemon.
    wait_for(lambda: not any(map(is_alive, noted)), 10)


def test_a_hang_in_native_code_costs_one_case_and_leaves_no_children(tmp_path):
    with_subjects(tmp_path, "hang", "right")
    done = command(tmp_path, "check", "s.yaml", "--allow-code", "--format", "json", "--timeout", "3", "-j", "2")
    hung, other = json.loads(done.stdout)["cases"]
    assert (hung["verdict"], hung["findings"][0]["code"], other["verdict"]) == ("error", "timeout", "pass")
    wait_for(lambda: not any(map(is_alive, noted_processes(tmp_path))), 10)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_ends_every_process_and_if_it_can_be_caught_writes_the_report_so_far(tmp_path, number):
    with_subjects(tmp_path, "right", "hang", "right")
    words = [*GAUDIT, "check", "s.yaml", "--allow-code", "-j", "1", "-o", "r.json"]
    heed_hangups = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)  # The tests may be running under nohup.
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(words, cwd=tmp_path, preexec_fn=heed_hangups, **pipes) as running:
        try:
            wait_for((tmp_path / "hanging").exists)
            family = [child.pid for child in psutil.Process(running.pid).children(recursive=True)]
        finally:
            running.send_signal(number)
        _, printed = running.communicate(timeout=60)
    wait_for(lambda: not any(map(is_alive, family)), 10)
    if number != signal.SIGKILL:
        report = json.loads((tmp_path / "r.json").read_text())
        assert (running.returncode, report["complete"], printed) == (2, False, b"")
        assert [case["verdict"] for case in report["cases"]] == ["pass"]


def test_a_script_needs_no_main_guard_and_workers_import_nothing_from_the_current_folder(tmp_path):
    script = """
import threading
from pathlib import Path
from gaudit.records.options import Options
from gaudit.run import run

print("started")
thread = threading.Thread(target=lambda: print(run([Path("s.yaml")], Options(allow_code=True)).summary["pass"]))
thread.start()
thread.join()
"""
    with_subjects(tmp_path / "stranger", "right")
    trap = "open('sprung', 'w')"
    write(tmp_path, {"script.py": script, "stranger/argparse.py": trap, "stranger/loky.py": trap})
    done = subprocess.run([sys.executable, "../script.py"], cwd=tmp_path / "stranger", capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("started\n1\n", "")
    assert not (tmp_path / "stranger/sprung").exists()


def test_a_device_fault_at_an_edge_costs_its_own_case_and_its_worker(tmp_path):
    with_subjects(tmp_path, "illegal_access_at_zero", "needs_a_sound_process")
    done = command(tmp_path, "check", "s.yaml", "--allow-code", "--edges", "--format", "json", "-j", "1")
    faulty, other = json.loads(done.stdout)["cases"]
    assert (faulty["verdict"], faulty["findings"][0]["code"]) == ("error", "crashed")
    assert "subjects.py" in faulty["findings"][0]["hint"]
    assert (other["verdict"], other["findings"]) == ("pass", [])


def test_a_crash_that_a_new_worker_does_not_repeat_is_a_note(tmp_path):
    with_subjects(tmp_path, "damages_the_heap", "needs_a_sound_process")
    done = command(tmp_path, "check", "s.yaml", "--allow-code", "--format", "json", "-j", "1")
    (note,) = json.loads(done.stdout)["cases"][1]["findings"]
    assert (done.returncode, note["severity"]) == (0, "note")
    assert "SIGABRT" in note["message"]


@pytest.mark.slow
@pytest.mark.parametrize("cases", [1, 2])
def test_only_a_lone_case_gets_all_cores(tmp_path, monkeypatch, cases):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    code = "import os\ndef f(x):\n    print('threads', os.environ['OMP_NUM_THREADS'])\n    return x, lambda g: g\n"
    (tmp_path / "k.py").write_text(code)
    spec = {"inputs": {"x": {"shape": ["n"]}}, "subject": {"numpy": "k.py:f"}, "sweep": {"n": [2, 3][:cases]}}
    (tmp_path / "s.yaml").write_text(json.dumps(spec))
    done = command(tmp_path, "check", "s.yaml", "--allow-code", "-j", "1")
    assert f"threads {len(psutil.Process().cpu_affinity()) if cases == 1 else 1}\n" in done.stderr.decode()
