"""`gaudit report`."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gaudit.cli.helping import Command
from gaudit.cli.options import ALLOW_INCONCLUSIVE, VERBOSITY
from gaudit.cli.outputs import REPORT_FORMATS, output_options, outputs_for, publish
from gaudit.records.errors import GauditError

if TYPE_CHECKING:
    from gaudit.records.results import Report

_FILE = click.Path(path_type=Path, readable=False)


@click.command(
    cls=Command,
    params=[
        click.Argument(["paths"], metavar="REPORT...", nargs=-1, required=True, type=_FILE),
        click.Option(
            ["--since"],
            metavar="FILE",
            multiple=True,
            type=_FILE,
            help="Show only what has changed since this JSON report. May repeat, for its shards.",
        ),
        *output_options(REPORT_FORMATS, "the report"),
        ALLOW_INCONCLUSIVE,
        *VERBOSITY,
    ],
    short_help="Merge JSON reports, or compare them with earlier ones.",
    examples={
        "gaudit report shard-*.json -o report.html": "Draw the shards of a run as one page.",
        "gaudit report today.json --since yesterday.json": "Show what has changed, and fail if a case has got worse.",
    },
    epilog="The exit status is that of gaudit check. With --since it is 1 if a case has got worse, 2 for a wrong call "
    "or an incomplete run, and otherwise 0.",
)
def report(
    paths: tuple[Path, ...],
    since: tuple[Path, ...],
    format: str | None,
    files: tuple[Path, ...],
    allow_inconclusive: bool,
    verbose: int,
    quiet: int,
) -> int:
    """Merge JSON reports, find the patterns of sweeps across them, and draw them in any format.

    Nothing is audited again. Under --since, a pass that has become a skip, or has gone missing, has got worse.
    """
    from gaudit.report import render
    from gaudit.run import merging
    from gaudit.run.sources import refuse_to_replace

    outputs = outputs_for(files, format, REPORT_FORMATS)
    refuse_to_replace([output.path for output in outputs if output.path], dict.fromkeys([*paths, *since]))
    found = _merged(paths, must_be_whole=not since)  # A comparison shows what is absent.
    if allow_inconclusive:
        found = found._replace(allow_inconclusive=True)
    if since:
        found = merging.since(found, _merged(since))
    publish(partial(render, found, verbosity=verbose - quiet), outputs)
    return found.exit_status


def _merged(paths: Sequence[Path], *, must_be_whole: bool = False) -> "Report":
    from gaudit.report.reading import read_report
    from gaudit.run.merging import absent_shards, merged

    reports = [read_report(path) for path in {os.path.realpath(path): path for path in paths}.values()]
    found = merged(reports)
    if must_be_whole and (absent := absent_shards(reports)):
        return found._replace(complete=False, absent_shards=absent)
    if found.complete and not found.cases:
        raise GauditError(f"there is no case in {', '.join(map(str, paths))}")
    return found
