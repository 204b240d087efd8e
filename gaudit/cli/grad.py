"""`gaudit grad`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gaudit.cli.helping import Command
from gaudit.cli.options import CHANGING_CASES, PATHS, RUNNING, SELECTING, TOLERANCES, read_options
from gaudit.cli.outputs import Output, output_options, plan_outputs
from gaudit.records.errors import GauditError
from gaudit.terminal import streams

if TYPE_CHECKING:
    from gaudit.records.dtypes import Array
    from gaudit.records.findings import Finding
    from gaudit.records.options import Options
    from gaudit.records.results import CaseResult
    from gaudit.run.task import Job, Outcome

_FORMATS = {".npz": "npz", ".safetensors": "safetensors", ".json": "json", ".txt": "text", ".onnx": "onnx"}
_MOST_NAMED = 10


@click.command(
    cls=Command,
    params=[PATHS, *output_options(_FORMATS, "the values"), *SELECTING, *CHANGING_CASES, *TOLERANCES, *RUNNING],
    short_help="Write verified reference values, or the gradient as a model.",
    examples={
        "gaudit grad conv.yaml": "Print the inputs, the output and the gradients.",
        "gaudit grad conv.yaml --dtype float32 -o conv.safetensors": "Write them for a test in Rust or C++.",
        "gaudit grad model.onnx -o grad.onnx": "Write a model that computes the gradient.",
    },
    epilog="The exit status is that of 'gaudit check', and 3 if that is 0 and nothing is written.",
)
def grad(paths: tuple[Path, ...], format: str | None, files: tuple[Path, ...], **given: Any) -> int:
    """Write the verified reference values of each case, or without -o print them.

    The keys are input.NAME, upstream, output and grad.NAME, with CASE/ in front when there are several cases. Nothing
    is written for a case that does not pass, and standard error says why.

    To FILE.onnx it writes, for one case, a model that takes the inputs and upstream, and gives the outputs and
    NAME_grad. It keeps a model's dynamic axes, and is audited at fresh inputs before it is kept.
    """
    options, verbosity = read_options(given)
    outputs = plan_outputs(files, format, _FORMATS, paths, options)
    status = 0
    for output in outputs:
        if output.format == "onnx":
            status = status or _write_model(output, paths, options, verbosity)
    if not status and (others := [output for output in outputs if output.format != "onnx"]):
        status = _write_values(others, paths, options, verbosity)
    return status


def _write_values(outputs: Sequence[Output], paths: Sequence[Path], options: "Options", verbosity: int) -> int:
    from gaudit.report.values import encode_values
    from gaudit.run.jobs import compute_reference

    status, outcomes = _run(compute_reference, paths, options, verbosity)
    if values := _keyed(outcomes):
        for output in outputs:
            output.write(encode_values(values, output.format))
            if output.path is not None and verbosity >= 0:
                _tell_line(f"wrote {len(values)} tensors to {output.path}")
    return status


def _write_model(output: Output, paths: Sequence[Path], options: "Options", verbosity: int) -> int:
    from gaudit.run.drafts import drafted, keep, require_one_case
    from gaudit.run.jobs import write_gradient

    if output.path is None or (output.path.exists() and not output.path.is_file()):
        raise GauditError("a model is audited after it is written, so it needs a file", hint="give -o FILE.onnx")
    require_one_case(output.path, paths, options)
    with drafted(output.path) as draft:
        status, outcomes = _run(partial(write_gradient, draft), paths, options, verbosity)
        if outcomes[0].product:
            keep(draft, output.path)
            if verbosity >= 0:
                _tell_line(f"wrote the gradient to {output.path}")
    return status


def _run(job: "Job", paths: Sequence[Path], options: "Options", verbosity: int) -> tuple[int, list["Outcome"]]:
    """Do the job, and tell what stands in the way of writing, or changes the meaning of what is written."""
    from gaudit.cli.running import require_cases, run_with_progress, tell_report
    from gaudit.records.results import ExitStatus

    report, outcomes = run_with_progress(job, paths, options, verbosity)
    require_cases(report, options)
    left_out = [outcome.result for outcome in outcomes if outcome.product is None]
    if left_out or verbosity > 0:
        tell_report(report, verbosity)
    else:
        _tell_remarks([each for result in report.cases for each in result.findings], verbosity)
    _tell_left_out(left_out)
    is_empty = len(left_out) == len(outcomes)
    return report.exit_status or (ExitStatus.INCONCLUSIVE if is_empty else ExitStatus.OK), outcomes


def _tell_remarks(findings: Sequence["Finding"], verbosity: int) -> None:
    """Warnings, and values that are written without having been verified, are told even under -q."""
    from gaudit.report.grouping import grouped

    codes = ("unchecked",) if verbosity < 0 else ("unchecked", "shared-weight")
    remarks = grouped([each for each in findings if each.severity == "warning" or each.code in codes])
    remarks = sorted(remarks, key=lambda each: (each.severity != "warning", each.code != "unchecked"))
    for each in remarks[:_MOST_NAMED]:
        label = "note" if each.code == "shared-weight" else f"{each.severity}[{each.code}]"
        _tell_line(f"{label}: {each.message}")
    if len(remarks) > _MOST_NAMED:
        _tell_line(f"-v shows {len(remarks) - _MOST_NAMED} more such notes")


def _tell_left_out(results: Sequence["CaseResult"]) -> None:
    for result in results[:_MOST_NAMED]:
        reason = f" ({result.reason})" if result.reason else ""
        _tell_line(f"nothing is written for {result.id}: its verdict is {result.verdict}{reason}")
    if len(results) > _MOST_NAMED:
        _tell_line(f"nor for {len(results) - _MOST_NAMED} more cases")


def _tell_line(text: str) -> None:
    from gaudit.report.escaping import visible

    streams.tell(f"{visible(text)}\n")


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
