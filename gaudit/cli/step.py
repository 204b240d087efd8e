"""`gaudit step`."""

import shlex
from pathlib import Path
from typing import Any

import click

from gaudit.cli.helping import Command
from gaudit.cli.options import SELECTING, STEPPING, VERBOSITY, read_options
from gaudit.cli.outputs import REPORT_FORMATS, output_options, plan_outputs
from gaudit.cli.programs import PROGRAM, conclude, discreetly, require_script
from gaudit.records.errors import GauditError

_NO_STEP = "gaudit step needs a PyTorch program that calls backward; a step in JAX is a function, for gaudit.audit"


@click.command(
    cls=Command,
    params=[
        *PROGRAM,
        click.Option(
            ["--same-as", "other"],
            metavar="'SCRIPT ARG...'",
            help="A second program whose first step must give the same gradients.",
        ),
        *output_options(REPORT_FORMATS, "the report"),
        *SELECTING,
        *STEPPING,
        *VERBOSITY,
    ],
    context_settings={"allow_interspersed_args": False},
    short_help="Audit the gradients that a program's optimizer gets.",
    examples={
        "gaudit step train.py --batch 4": "Audit the first two steps. The script's own options follow its name.",
        "gaudit step -m torch.distributed.run --nproc-per-node 2 train.py": "Audit all ranks together.",
        "gaudit step --same-as 'train.py --accumulate 1' train.py --accumulate 4": "See that accumulation is exact.",
    },
    epilog="The exit status is 2 for a wrong call, a program that fails, hangs or makes no step, an interrupted run or "
    "any error; otherwise 1 if a case fails; otherwise 3 if one is inconclusive; otherwise 0.",
)
def step(
    words: tuple[str, ...],
    is_module: bool,
    other: str | None,
    format: str | None,
    files: tuple[Path, ...],
    **given: Any,
) -> int:
    """Run a PyTorch program until its optimizer has stepped twice, and ask whether each gradient that the optimizer
    got is the true gradient of the loss, over all micro-batches and ranks.

    The program is then stopped, so that it saves no checkpoint. The report comes after the program's own output, so
    use -o to have it alone.
    """
    from gaudit.step.session import step as audit_steps
    from gaudit.terminal.progress import progress_for

    options, verbosity = read_options(given)
    outputs = plan_outputs(files, format, REPORT_FORMATS, (), options)
    program, second = ("-m", *words) if is_module else words, None if other is None else _split(other)
    for each in filter(None, (program, second)):
        require_script(each, files)

    with progress_for(verbosity) as progress:
        report, has_steps = audit_steps(program, second, options, progress)
    in_files = report
    if second and report.run:
        hidden, repeat = shlex.join(discreetly(second)), (*(report.repeat_options or ()), "--same-as")
        run = report.run._replace(options={**report.run.options, "same_as": hidden})
        in_files = report._replace(run=run, repeat_options=(*repeat, hidden))
        report = in_files._replace(repeat_options=(*repeat, shlex.join(second)))
    nothing = None if has_steps else GauditError("the program made no step", hint=_NO_STEP)
    return conclude(report, in_files, nothing, outputs, options, verbosity)


def _split(text: str) -> tuple[str, ...]:
    try:
        words = tuple(shlex.split(text))
    except ValueError as error:
        raise GauditError(f"--same-as cannot be read: {str(error).lower()}") from None
    if words in ((), ("-m",)):
        raise GauditError("--same-as names no program", hint="write --same-as 'SCRIPT ARG...' or '-m MODULE ARG...'")
    return words
