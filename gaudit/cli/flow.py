"""`gaudit flow`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from gaudit.cli.helping import Command
from gaudit.cli.options import CHANGING_CASES, PATHS, RUNNING, SELECTING, read_options
from gaudit.cli.outputs import output_options, plan_outputs, publish

_FORMATS = {".txt": "text", ".json": "json"}


@click.command(
    cls=Command,
    params=[PATHS, *output_options(_FORMATS, "the table"), *SELECTING, *CHANGING_CASES, *RUNNING],
    short_help="Show how the gradient travels, node by node.",
    examples={
        "gaudit flow model.onnx --dim batch=2": "See where a model's gradient vanishes or stops.",
        "gaudit flow loss.yaml --dtype float16": "Find the node at which float16 first overflows.",
    },
    epilog="The exit status is 2 for a wrong call, no case, or a case that cannot be traced, and otherwise 0.",
)
def flow(paths: tuple[Path, ...], format: str | None, files: tuple[Path, ...], **given: Any) -> int:
    """Show, node by node, how the gradient travels: its size, its share of zeros, the first NaN, and where it stops."""
    from gaudit.cli.running import require_cases, run_with_progress, tell_report
    from gaudit.report import render_flow
    from gaudit.run.jobs import trace_flow

    options, verbosity = read_options(given)
    outputs = plan_outputs(files, format, _FORMATS, paths, options)
    report, outcomes = run_with_progress(trace_flow, paths, options, verbosity)
    require_cases(report, options)

    if flows := [outcome.product for outcome in outcomes if outcome.product is not None]:
        publish(partial(render_flow, flows, verbosity=verbosity), outputs)
    if untraced := tuple(outcome.result for outcome in outcomes if outcome.product is None):
        tell_report(report._replace(cases=untraced), verbosity)
    return report.exit_status
