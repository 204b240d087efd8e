"""What `watch` and `step` do alike around the program that they run."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gaudit.cli.outputs import Output, publish, write_known
from gaudit.records.errors import GauditError, Location
from gaudit.terminal import streams

if TYPE_CHECKING:
    from gaudit.records.options import Options
    from gaudit.records.results import Report

PROGRAM = [
    click.Argument(["words"], metavar="(SCRIPT | -m MODULE) [ARG]...", nargs=-1, required=True, type=click.Path()),
    click.Option(["-m", "is_module"], is_flag=True, help="Run a module, as python -m does."),
]


def require_script(program: Sequence[str], outputs: Sequence[Path]) -> None:
    if (script := program[0]) == "-m":
        return
    if not os.path.exists(script):
        hint = "leave out 'python'" if script.startswith("python") else "name a Python file, or a module after -m"
        hint = "write -m torch.distributed.run in its place" if script == "torchrun" else hint
        raise GauditError("there is no such file", Location(script), hint)
    if any(output.exists() and output.samefile(script) for output in outputs):
        raise GauditError("this file is both the program and the output", Location(script), "name another after -o")


def discreetly(program: tuple[str, ...]) -> tuple[str, ...]:
    """Return its words as a file may hold them: the program's own arguments can hold keys."""
    name = program[: 1 + (program[0] == "-m")]
    return (*name, "ARG...") if name != program else name


def conclude(
    report: "Report",
    in_files: "Report",
    nothing: GauditError | None,
    outputs: Sequence[Output],
    options: "Options",
    verbosity: int,
) -> int:
    """Publish a report and return its status. `nothing` says why there was nothing to audit, if so."""
    from gaudit.report import render
    from gaudit.run.selection import in_quotes

    streams.wind_up()
    discreet = in_files._replace(program=discreetly(report.program))

    def draw(format: str, **style: Any) -> str:
        return render(report if style else discreet, format, verbosity=verbosity, **style)

    publish(draw, outputs)
    write_known(report, options)
    if report.complete and nothing:
        raise nothing
    if report.complete and not report.cases:
        hint = "to list the ids, run with -v in place of -k"
        raise GauditError(f"no case has an id that holds {in_quotes(options.keyword)}", hint=hint)
    return report.exit_status
