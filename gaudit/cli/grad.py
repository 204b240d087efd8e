"""`gaudit grad`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gaudit.cli import terminal
from gaudit.cli.helping import Command
from gaudit.cli.options import CHANGING_CASES, PATHS, RUNNING, SELECTING, TOLERANCES, read_options
from gaudit.cli.outputs import output_options, plan_outputs
from gaudit.records.errors import GauditError

if TYPE_CHECKING:
    from gaudit.records.dtypes import Array
    from gaudit.records.results import CaseResult
    from gaudit.run.task import Outcome

_FORMATS = {".npz": "npz", ".safetensors": "safetensors", ".json": "json", ".txt": "text"}
_MOST_NAMED = 10


@click.command(
    cls=Command,
    params=[PATHS, *output_options(_FORMATS, "the values"), *SELECTING, *CHANGING_CASES, *TOLERANCES, *RUNNING],
    short_help="Write verified reference values for your own tests.",
    examples={
        "gaudit grad conv.yaml": "Print the inputs, the output and the gradients.",
        "gaudit grad conv.yaml --dtype float32 -o conv.safetensors": "Write them for a test in Rust or C++.",
    },
    epilog="The exit status is that of 'gaudit check'.",
)
def grad(paths: tuple[Path, ...], format: str | None, files: tuple[Path, ...], **given: Any) -> int:
    """Write the verified reference values of each case, or without -o print them.

    The keys are input.NAME, upstream, output and grad.NAME, with CASE/ in front when there are several cases. Nothing
    is written for a case that does not pass, and standard error says why.
    """
    from gaudit.cli.running import require_cases, run_with_progress, tell_report
    from gaudit.report.values import encode_values
    from gaudit.run.jobs import compute_reference

    options, verbosity = read_options(given)
    outputs = plan_outputs(files, format, _FORMATS, paths, options)
    report, outcomes = run_with_progress(compute_reference, paths, options, verbosity)
    require_cases(report, options)

    left_out = [outcome.result for outcome in outcomes if outcome.product is None]
    if left_out or verbosity > 0:
        tell_report(report, verbosity)
    _tell_left_out(left_out)

    if values := _keyed(outcomes):
        for output in outputs:
            output.write(encode_values(values, output.format))
            if output.path is not None and verbosity >= 0:
                _tell_line(f"wrote {len(values)} tensors to {output.path}")
    return report.exit_status


def _tell_left_out(results: Sequence["CaseResult"]) -> None:
    for result in results[:_MOST_NAMED]:
        reason = f" ({result.reason})" if result.reason else ""
        _tell_line(f"nothing is written for {result.id}: its verdict is {result.verdict}{reason}")
    if len(results) > _MOST_NAMED:
        _tell_line(f"nor for {len(results) - _MOST_NAMED} more cases")


def _tell_line(text: str) -> None:
    from gaudit.report.escaping import visible

    terminal.tell(f"{visible(text)}\n")


def _keyed(outcomes: Sequence["Outcome"]) -> dict[str, "Array"]:
    prefixes = _prefixes([outcome.result for outcome in outcomes])
    return {
        prefix + key: array
        for prefix, outcome in zip(prefixes, outcomes, strict=True)
        for key, array in (outcome.product or {}).items()
    }


def _prefixes(results: Sequence["CaseResult"]) -> list[str]:
    """Prefixes depend on all the cases, so that a key stays the same when a neighbour starts to fail."""
    if len(results) == 1:
        return [""]
    ids = [result.id for result in results]
    names = [result.id.removeprefix(f"{result.file}::") for result in results]
    for labels in (names, ids):
        if len(set(labels)) == len(labels):
            return [f"{label}/" for label in labels]
    raise GauditError("two cases have the same id, so their values would overwrite each other")
