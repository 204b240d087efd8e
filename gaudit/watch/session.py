"""A whole `gaudit watch`: from the words that name a program to a report."""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from gaudit.options.spelling import repeat_words, starting_run
from gaudit.records.case import Case
from gaudit.records.errors import GauditError
from gaudit.records.options import Options
from gaudit.records.results import CaseResult, Report
from gaudit.run.session import Progress
from gaudit.spec.known import idle_entries
from gaudit.watch import channel, launcher
from gaudit.watch.cases import cases_of, plan_of, selected_among, with_todays_ids
from gaudit.watch.collector import Collector
from gaudit.watch.messages import Way
from gaudit.watch.saving import save
from gaudit.watch.verdicts import WORST_FIRST, result_of, telling_calls, with_advice
from gaudit.watch.vigil import Vigil

_TOGETHER = "if another function makes up for this one, audit the whole step with gaudit step"


def watch(words: Sequence[str], options: Options, progress: Progress) -> tuple[Report, bool]:
    """Return the report, and whether the program used any hand-written backward pass."""
    this_run = starting_run(options)
    options = options._replace(known=options.known and with_todays_ids(options.known))
    collector = Collector(partial(plan_of, options), lambda judged: progress.finished(judged.result))
    with channel.listening(collector.receive, options.calls or 0) as orders, launcher.running(words, orders) as program:
        vigil = Vigil(program, collector, options.timeout)
        vigil.see_the_program_out(lambda: bool(collector.stops))
        started = time.perf_counter()
        progress.begin(lambda: 0)
        vigil.see_the_audits_out()

    everything = cases_of(collector.ways(), options)
    selected = selected_among(everything, options)
    results = {
        way: result_of(case, way, collector.accounts[way], vigil.why_owed(way), options.timeout)
        for way, case in selected.items()
    }
    unsaved = list(_save(selected, results, collector, options.save)) if options.save else []
    advised = [
        with_advice(each, [*results.values()], *[_TOGETHER] * (way.function.framework == "torch"))
        for way, each in results.items()
    ]
    failures = [
        *vigil.failures(),
        *(f"{each.location}: {each.message}" for each in unsaved if not isinstance(each, str)),
    ]
    warnings = [
        *idle_entries(options.known, everything.values()),
        *(each for each in unsaved if isinstance(each, str)),
        *vigil.stop_in_words(options.calls),
    ]
    report = Report(
        cases=tuple(sorted(advised, key=lambda result: WORST_FIRST.index(result.verdict))),
        seconds=max(time.perf_counter() - started, max((each.seconds for each in advised), default=0.0)),
        complete=not failures,
        warnings=(*warnings, *failures),
        program=tuple(words),
        allow_inconclusive=options.allow_inconclusive,
        repeat_options=repeat_words(options),
        run=this_run,
    )
    return report, bool(everything)


def _save(
    cases: dict[Way, Case], results: dict[Way, CaseResult], collector: Collector, folder: Path
) -> Iterator[str | GauditError]:
    """Yield warnings. A full disk must not cost the report."""
    try:
        for way, case in cases.items():
            specimen = next((each.specimen for each in telling_calls(collector.accounts[way])), None)
            yield from save(case, way, specimen, results[way], folder)
    except GauditError as error:
        yield error
