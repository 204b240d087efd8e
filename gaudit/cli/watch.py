"""`gaudit watch`."""

from pathlib import Path
from typing import Any

import click

from gaudit.cli.helping import Command
from gaudit.cli.options import SELECTING, VERBOSITY, WATCHING, read_options
from gaudit.cli.outputs import REPORT_FORMATS, output_options, plan_outputs
from gaudit.cli.programs import PROGRAM, conclude, require_script
from gaudit.records.errors import GauditError

_NOTHING_SEEN = (
    "a function counts when it is called on an input that needs a gradient, and PyTorch's and JAX's own are left out"
)


@click.command(
    cls=Command,
    params=[
        *PROGRAM,
        *output_options(REPORT_FORMATS, "the report"),
        *SELECTING,
        *WATCHING,
        *VERBOSITY,
    ],
    context_settings={"allow_interspersed_args": False},
    short_help="Audit the hand-written backward passes of a program.",
    examples={
        "gaudit watch train.py --epochs 1": "Audit what a training script uses. Its own options follow its name.",
        "gaudit watch --calls 100 --edges train.py": "Stop the training early, and try awkward inputs too.",
        "gaudit watch --save specs/ -o report.xml -m pytest tests/": "Watch a test suite, and keep its cases as specs.",
    },
    epilog="The exit status is 2 for a wrong call, a program that fails or uses no such function, an interrupted run "
    "or any error; otherwise 1 if a case fails; otherwise 3 if one is inconclusive; otherwise 0.",
)
def watch(words: tuple[str, ...], is_module: bool, format: str | None, files: tuple[Path, ...], **given: Any) -> int:
    """Run a program as python would, and then audit each hand-written backward pass that it used, at the arguments
    that it really got: torch.autograd.Function, torch.library operators, jax.custom_vjp and jax.custom_jvp.

    Its child processes are followed. The report comes after the program's own output, so use -o to have it alone.
    """
    from gaudit.run.files import require_writable_folder
    from gaudit.terminal.progress import progress_for
    from gaudit.watch.session import watch as watch_program

    options, verbosity = read_options(given)
    outputs = plan_outputs(files, format, REPORT_FORMATS, (), options)
    program = ("-m", *words) if is_module else words
    require_script(program, files)
    if options.save:
        require_writable_folder(options.save)

    with progress_for(verbosity) as progress:
        report, has_calls = watch_program(program, options, progress)
    nothing = None if has_calls else GauditError("the program used no hand-written backward pass", hint=_NOTHING_SEEN)
    return conclude(report, report, nothing, outputs, options, verbosity)
