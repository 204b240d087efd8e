"""Workers and clusters give the report of a serial run."""

import socket
import subprocess

import psutil
import pytest

from gaudit.records.errors import GauditError
from gaudit.records.options import Options
from gaudit.run import run
from tests.run.support import GAUDIT, command, is_alive, noted_processes, wait_for, with_subjects, without_times, write

SWEEP = """
name: product
inputs: {a: {shape: [m, 70]}, b: {shape: [70, n]}}
graph: a @ b
subject: {formula: {a: "upstream @ b.T * (1 + a.shape[0] % 2)", b: a.T @ upstream}}
sweep: {m: 1..6, n: [1, 2, 3, 90]}
"""
CHECK = ["check", ".", "--allow-code", "--format", "json"]


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    with_subjects(folder, "right", "waits_for_the_test", "abort", "wrong")
    write(folder, {"t.yaml": SWEEP, "u.yaml": "inputs: {x: [", "go on": ""})
    serial = without_times(command(folder, *CHECK, "-j", "1").stdout)
    assert (serial["summary"]["pass"], serial["summary"]["fail"], serial["summary"]["error"]) == (14, 13, 2)
    assert serial["patterns"][0]["rule"] == "m odd"
    return folder, serial


def test_workers_give_the_serial_report(suite):
    folder, serial = suite
    assert without_times(command(folder, *CHECK, "-j", "3").stdout) == serial


@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_a_cluster_gives_the_serial_report_though_a_worker_is_killed_midway(suite):
    distributed = pytest.importorskip("distributed")
    folder, serial = suite
    for stale in (folder / "go on", folder / "waiting", *folder.glob("pid.*")):
        stale.unlink()
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **local) as cluster:
        words = [*GAUDIT, *CHECK, "--scheduler", cluster.scheduler_address]
        with subprocess.Popen(words, cwd=folder, stdout=subprocess.PIPE) as running:
            try:
                wait_for((folder / "waiting").exists)
                holder = psutil.Process(int((folder / "waiting").read_text())).parent()
                assert holder.pid in [nanny.pid for nanny in cluster.workers.values()]
                holder.kill()
                (folder / "waiting").unlink()
                wait_for((folder / "waiting").exists)  # Another worker has taken the case up.
            finally:
                (folder / "go on").touch()
            report, _ = running.communicate(timeout=300)
        wait_for(lambda: not any(map(is_alive, noted_processes(folder))), 10)
    assert without_times(report) == serial


def test_a_scheduler_that_is_not_there_is_a_clear_error(suite, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("gaudit.run.cluster.client._SECONDS_TO_CONNECT", 0.2)
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        with pytest.raises(GauditError, match="cannot reach a Dask scheduler"):
            run([suite[0]], Options(scheduler=f"tcp://127.0.0.1:{unanswered.getsockname()[1]}"))
