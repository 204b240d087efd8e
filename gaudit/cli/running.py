"""What `check`, `grad` and `flow` do alike around a run."""

import sys
from collections.abc import Sequence
from pathlib import Path

from gaudit.records.errors import GauditError
from gaudit.records.options import Options
from gaudit.records.results import Report
from gaudit.report import render
from gaudit.run.selection import in_quotes
from gaudit.run.session import run_job
from gaudit.run.task import Job, Outcome
from gaudit.terminal import streams
from gaudit.terminal.progress import progress_for


def run_with_progress(
    job: Job, paths: Sequence[Path], options: Options, verbosity: int
) -> tuple[Report, list[Outcome]]:
    with progress_for(verbosity) as progress:
        return run_job(job, paths, options, progress=progress)


def tell_report(report: Report, verbosity: int) -> None:
    streams.tell(render(report, "text", verbosity=verbosity, **streams.style(sys.stderr)))


def require_cases(report: Report, options: Options) -> None:
    if report.cases or not report.complete:
        return
    if options.keyword:
        hint = "an id is FILE::NAME; to list them, run with -v in place of -k"
        raise GauditError(f"no case has an id that holds {in_quotes(options.keyword)}", hint=hint)
    if options.shard:
        raise GauditError("no case falls to this shard", hint="use no more shards than there are cases")
    raise GauditError("no case was found", hint="specs end in .yaml or .yml, and models in .onnx")
