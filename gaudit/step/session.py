"""A whole `gaudit step`: from the words that name a program to a report."""

import time
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from gaudit.options.spelling import repeat_words, starting_run
from gaudit.records.case import Case
from gaudit.records.errors import GauditError, Location
from gaudit.records.options import Options
from gaudit.records.results import CaseResult, Report
from gaudit.run.selection import is_selected
from gaudit.run.session import Progress
from gaudit.spec.known import idle_entries, with_known
from gaudit.step.messages import Brief, Joined, Stepped
from gaudit.step.roster import Roster
from gaudit.watch import channel, launcher
from gaudit.watch.cases import cases_of, plan_of, short_path
from gaudit.watch.messages import Function, Plan, Way
from gaudit.watch.verdicts import WORST_FIRST, result_of, with_advice
from gaudit.watch.vigil import Vigil

_EAGER = (
    "compiled code ran eagerly, so the compiler's work is unchecked: "
    "audit that with --same-as and the same program without the compiler"
)
_UNSEEN = "not audited: a step takes its backward pass on trust, and no call of it was recorded"


class _Run(NamedTuple):
    roster: Roster
    vigil: Vigil
    failures: list[str]

    def steps_of(self, job: Sequence[Joined]) -> list[tuple[Stepped, ...]]:
        """Return the tapes of each step that all ranks have made. What a failed program leaves is no step."""
        steps = zip(*(self.roster.steps[each.process] for each in job), strict=False)
        whole = (each for each in steps if len(each) == job[0].ranks)
        return [each for each in whole if not (self.failures and any(tape.is_left_over for tape in each))]


def step(
    words: Sequence[str], other: Sequence[str] | None, options: Options, progress: Progress
) -> tuple[Report, bool]:
    """Return the report, and whether the program made any step."""
    this_run = starting_run(options)
    with TemporaryDirectory(prefix="gaudit-", ignore_cleanup_errors=True) as folder:
        run = _record(words, Brief(options.steps, folder, other is not None), options, progress)
        jobs = [(job, steps) for job in run.roster.jobs() if (steps := run.steps_of(job))]
        reference = _first_step(other, folder, options, progress) if other and jobs and not run.failures else None
        started = time.perf_counter()
        progress.begin(lambda: 0)
        cases = [
            [_case(job, f"step {n + 1}", {"job": at + 1} if len(jobs) > 1 else {}, options) for n in range(len(steps))]
            for at, (job, steps) in enumerate(jobs)
        ]
        results = []
        for own, (_, steps) in zip(cases, jobs, strict=True):
            from gaudit.step.cases import Recorded, results_of  # This loads PyTorch.

            for result in results_of([*map(Recorded, own, steps)], reference, options):
                progress.finished(result)
                results.append(result)
    functions = cases_of(run.roster.ways(), options)
    apart = [
        result_of(case, way, run.roster.accounts[way], run.vigil.why_owed(way), options.timeout)
        for way, case in functions.items()
    ]
    results += [with_advice(each, apart) for each in apart]
    results += _unaudited(run, jobs[0][0], other is not None, options) if jobs else ()
    ids = {each.id for each in results}
    shown = (each for each in results if is_selected(each.id, options.keyword, ids))
    early = [len(steps) for _, steps in jobs if not (run.roster.stops or run.failures or steps[0][0].is_left_over)]
    warnings = [
        f"the program ended after {count} of {options.steps} steps" for count in set(early) if count < options.steps
    ]
    if other and run.roster.compiled and options.steps > 1:
        warnings.append("compiled code cannot be replayed, so only the first step was audited")
    report = Report(
        cases=tuple(sorted(shown, key=lambda result: WORST_FIRST.index(result.verdict))),
        seconds=time.perf_counter() - started,
        complete=not run.failures,
        warnings=(*idle_entries(options.known, results), *warnings, *run.failures),
        program=tuple(words),
        command="step",
        allow_inconclusive=options.allow_inconclusive,
        repeat_options=repeat_words(options),
        run=this_run,
    )
    return report, bool(jobs)


def _record(words: Sequence[str], brief: Brief, options: Options, progress: Progress) -> _Run:
    roster = Roster(
        brief, partial(_is_surrogate, options), partial(_plan, options), lambda judged: progress.finished(judged.result)
    )
    with channel.listening(roster.receive, 0, "step") as orders, launcher.running(words, orders) as program:
        vigil = Vigil(program, roster, options.timeout)
        vigil.see_the_program_out(lambda: roster.have_all_stopped() or bool(roster.trouble(options.timeout)))
        trouble = None if roster.have_all_stopped() else roster.trouble(options.timeout)
        if not trouble:
            vigil.see_the_audits_out()
        program.kill()
    failures = [*filter(None, [trouble or roster.first_death()]), *vigil.failures()]
    for job in roster.jobs() if not failures else ():
        if len(job) < job[0].ranks:
            failures.append(f"only {len(job)} of the program's {job[0].ranks} ranks were seen: run them all from here")
    return _Run(roster, vigil, failures)


def _first_step(words: Sequence[str], folder: str, options: Options, progress: Progress) -> Sequence[Stepped]:
    run = _record(words, Brief(1, folder, False), options, progress)
    steps = [each[0] for job in run.roster.jobs() if (each := run.steps_of(job))]
    if run.failures or len(steps) != 1:
        why = run.failures[0] if run.failures else "it trains several models" if steps else "it made no step"
        raise GauditError(f"the program of --same-as is of no use: {why}")
    return steps[0]


def _plan(options: Options, everything: Collection[Way], ways: Sequence[Way]) -> Plan:
    """A kernel may write over its inputs. If that does any harm, the step shows it."""
    plan = plan_of(options._replace(keyword=()), everything, ways)
    return plan._replace(
        cases={way: case._replace(allow=case.allow | {"mutates-input"}) for way, case in plan.cases.items()}
    )


def _is_surrogate(options: Options, function: Function) -> bool:
    case = cases_of([Way(function)], options)[Way(function)]
    return bool(case.allow) or case.xfail is not None or case.skip is not None


def _case(job: Sequence[Joined], name: str, params: dict[str, Any], options: Options) -> Case:
    case = Case(short_path(Location(job[0].script)), name, params)
    return with_known(
        case._replace(compute=options.compute, strict=options.strict, max_memory=options.max_memory), options
    )


def _unaudited(run: _Run, job: Sequence[Joined], has_compiled: bool, options: Options) -> Iterator[CaseResult]:
    """Yield a case for each thing that the steps' verdicts leave out."""
    missed = run.roster.opaque - {way.function.qualified_name for way in run.roster.ways()}
    reasons = {name.rpartition("<locals>.")[2]: _UNSEEN for name in sorted(missed)}
    reasons |= {"torch.compile": _EAGER} if run.roster.compiled and not has_compiled else {}
    for name, reason in reasons.items():
        case = _case(job, name, {}, options)
        yield CaseResult.of(case, "inconclusive" if case.skip is None else "skip", reason=case.skip or reason)
