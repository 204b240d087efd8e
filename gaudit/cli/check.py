"""`gaudit check`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from gaudit.cli.helping import Command
from gaudit.cli.options import AUDITING, CHANGING_CASES, PATHS_OR_LIBRARY, RUNNING, SELECTING, TOLERANCES, read_options
from gaudit.cli.outputs import REPORT_FORMATS, output_options, plan_outputs, publish, write_known
from gaudit.terminal import streams


@click.command(
    cls=Command,
    params=[
        *PATHS_OR_LIBRARY,
        *output_options(REPORT_FORMATS, "the report"),
        *SELECTING,
        *CHANGING_CASES,
        *TOLERANCES,
        *AUDITING,
        *RUNNING,
    ],
    short_help="Audit specs, models and directories of them.",
    examples={
        "gaudit check specs/": "Audit every spec and model in a directory.",
        "gaudit check kernel.yaml --allow-code --edges --repro failures/": (
            "Hunt for faults in your own kernel, and keep each as a small spec."
        ),
        "gaudit check --library --subject torch --dtype bfloat16": "Audit PyTorch's operators in bfloat16.",
        "gaudit check model.onnx --dim batch=2 --wrt 'encoder.*'": "Audit some of a model's weights.",
        "gaudit check specs/ --shard 1/4 -o report.xml -o report.html": "Run a quarter of the cases in CI.",
    },
    epilog="The exit status is 2 for a wrong call, no case, an interrupted run or any error; otherwise 1 if a case "
    "fails; otherwise 3 if one is inconclusive, or if gaudit skips them all; otherwise 0.",
)
def check(paths: tuple[Path, ...], format: str | None, files: tuple[Path, ...], **given: Any) -> int:
    """Audit the gradients of specs (.yaml, .yml), models (.onnx) and directories of them, searched recursively.

    A program that torch.export saved (.pt2) is audited when you name it, and needs --allow-code.

    The report goes to standard output. With -o it goes to that file, and the terminal gets the text. An option beats
    the spec.
    """
    if not (paths or given["library"]):
        raise click.UsageError("Missing argument 'PATH...'. Name a spec, a model or a directory, or give --library.")
    from gaudit.cli.running import require_cases, run_with_progress
    from gaudit.report import render
    from gaudit.run import Interrupted
    from gaudit.run.jobs import audit_case

    options, verbosity = read_options(given)
    outputs = plan_outputs(files, format, REPORT_FORMATS, paths, options)

    try:
        report, _ = run_with_progress(audit_case, paths, options, verbosity)
    except Interrupted as interruption:
        report = interruption.report
    streams.wind_up()
    publish(partial(render, report, verbosity=verbosity), outputs)
    write_known(report, options)
    require_cases(report, options)
    return report.exit_status
