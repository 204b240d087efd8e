"""Runs in this process, with stand-in jobs where the job is not what is under test."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info

from gaudit.records.case import Case
from gaudit.records.options import Options
from gaudit.records.results import CaseResult
from gaudit.run import Interrupted, jobs, run, staffing
from gaudit.run.backlog import Backlog
from gaudit.run.dispatch import Dispatcher
from gaudit.run.session import run_job
from gaudit.run.task import Outcome
from tests.run.support import SQUARE, WRONG, write


@pytest.fixture
def three(tmp_path):
    write(tmp_path, {"a.yaml": SQUARE + "cases: [{name: a}, {name: b}, {name: c}]"})
    return [tmp_path]


def passing(case):
    return Outcome(CaseResult.of(case, "pass"))


def second_does(action):
    def job(case):
        if case.name == "b":
            action()
        return passing(case)

    return job


def throw(error):
    raise error


def spin():
    while True:
        time.sleep(0.001)


def numbered(count):
    return (Case(file="a.yaml", name=str(number)) for number in range(count))


@pytest.mark.parametrize(
    ("action", "code", "words"),
    [
        (lambda: {}["oops"], "internal-error", "a bug in gaudit"),
        (lambda: throw(MemoryError()), "limit-exceeded", "out of memory"),
        (spin, "timeout", "after 0.5 s"),
    ],
)
def test_trouble_in_this_process_costs_one_case_on_any_thread(three, action, code, words):
    with ThreadPoolExecutor(1) as thread:
        report, _ = thread.submit(run_job, second_does(action), three, Options(timeout=0.5, jobs=1)).result()
    assert [case.verdict for case in report.cases] == ["pass", "error", "pass"]
    (finding,) = report.cases[1].findings
    assert finding.code == code
    assert words in finding.message
    assert "Traceback" not in finding.hint


def test_a_traceback_is_there_when_asked_for(three):
    report, _ = run_job(second_does(lambda: 1 / 0), three, Options(tracebacks=True, jobs=1))
    assert "1 / 0" in report.cases[1].findings[0].hint


def test_an_interruption_reaches_the_caller_with_the_report_so_far(three):
    with pytest.raises(Interrupted) as interruption:
        run_job(second_does(lambda: throw(KeyboardInterrupt())), three, Options(jobs=1))
    report = interruption.value.report
    assert ([case.name for case in report.cases], report.complete, report.ok) == (["a"], False, False)


def test_cases_run_on_one_blas_thread(three, monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)

    def job(case):
        counts = {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}
        return passing(case)._replace(product=counts)

    assert run_job(job, three, Options(jobs=1))[1][0].product <= {1}


def test_a_failure_to_shrink_keeps_the_verdict(tmp_path, monkeypatch):
    write(tmp_path, {"a.yaml": WRONG})
    monkeypatch.setattr(jobs, "shrink_case", lambda *arguments: 1 / 0)
    (case,) = run([tmp_path], Options(repro=tmp_path / "out")).cases
    assert (case.verdict, case.findings[0].code, case.findings[-1].severity) == ("fail", "scaled", "warning")


class Idle:
    def prepare(self, case):
        return True

    def close(self):
        pass


def work_off(backlog, work, size):
    Dispatcher(backlog, work, Idle).run(Idle(), lambda _: size)
    return [int(outcome.result.name) for outcome in backlog.close()]


def test_results_keep_their_order_when_runners_hand_cases_back():
    threads = set()

    def work(runner, cases, keep):
        threads.add(threading.get_ident())
        time.sleep(0.001 if len(threads) > 2 else 0.02)
        return [passing(case) for case in cases[:3]]

    assert work_off(Backlog(numbered(600), False, lambda result: None), work, 4) == list(range(600))
    assert len(threads) > 1


def test_fail_fast_stops_at_the_first_failure_in_order_not_in_time():
    later_has_failed = threading.Event()

    def work(runner, cases, keep):
        case = cases[0]
        if case.name == "2":
            later_has_failed.wait(60)
        if int(case.name) >= 40:
            later_has_failed.set()
        return [Outcome(CaseResult.of(case, "fail" if case.name == "2" or int(case.name) >= 40 else "pass"))]

    endless = numbered(10**12)
    assert work_off(Backlog(endless, True, lambda result: None), work, 3) == [0, 1, 2]


def test_a_helpers_bug_reaches_the_caller():
    caller = threading.get_ident()

    def work(runner, cases, keep):
        time.sleep(0.001)
        return [passing(cases[0])] if threading.get_ident() == caller else 1 / 0

    with pytest.raises(ZeroDivisionError):
        work_off(Backlog(numbered(10**12), False, lambda result: None), work, 2)


@pytest.mark.parametrize(
    ("elapsed", "done", "left", "wanted"),
    [(0.5, 250, 50_000, 1), (1, 500, 300, 1), (1, 500, 2_500, 3), (1, 500, 50_000, 8), (2, 0, 60, 1), (10, 0, 3, 4)],
)
def test_workers_are_added_only_when_the_remaining_work_repays_them(monkeypatch, elapsed, done, left, wanted):
    backlog = Backlog(numbered(left), False, lambda result: None)
    monkeypatch.setattr(staffing, "_most_workers", lambda: 8)
    monkeypatch.setattr(staffing, "monotonic", lambda: 0.0)
    policy = staffing.AsManyAsPay(backlog)
    backlog.delivered = done
    monkeypatch.setattr(staffing, "monotonic", lambda: elapsed)
    assert policy(1) == wanted
