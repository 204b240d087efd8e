"""The options that `check`, `grad` and `flow` share. Each is named after the field of `Options` that it sets."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gaudit.cli import values

if TYPE_CHECKING:
    from gaudit.records.options import Options


def _valued(names: str, metavar: str, type: Any, help: str, **settings: Any) -> click.Option:
    return click.Option(names.split(), metavar=metavar, type=type, help=help, **settings)


def _flag(names: str, help: str) -> click.Option:
    return click.Option(names.split(), is_flag=True, help=help)


def _offering(*words: str) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    return lambda context, parameter, typed: [word for word in words if word.startswith(typed)]


PATHS = click.Argument(["paths"], metavar="PATH...", nargs=-1, required=True, type=click.Path(path_type=Path))

SELECTING = [
    _valued("-k keyword", "TEXT", str, "Only the cases whose id holds TEXT. A full id selects that case alone."),
]
CHANGING_CASES = [
    _valued("--seed", "N", click.IntRange(min=0), "The seed of generated values."),
    _valued(
        "--dtype",
        "T",
        values.dtype,
        "Round the inputs to float64, float32, float16 or bfloat16, and run the subject in it.",
        shell_complete=_offering("float64", "float32", "float16", "bfloat16"),
    ),
    _valued("--dim dims", "NAME=N", values.dimension, "Size a model's dynamic axis. May repeat.", multiple=True),
    _valued("--input inputs", "NAME=FILE", values.input_file, "Read an input from a file. May repeat.", multiple=True),
    _valued("--wrt", "GLOB", str, "Differentiate only these inputs and initializers. May repeat.", multiple=True),
    _flag("--allow-code", "Let specs run their own Python files and programs. GAUDIT_ALLOW_CODE=1 does the same."),
]
TOLERANCES = [
    _valued("--rtol", "X", values.tolerance, "A relative tolerance, in place of the derived bound."),
    _valued("--atol", "X", values.tolerance, "An absolute tolerance, in place of the derived bound."),
]
AUDITING = [
    _valued(
        "--subject",
        "S",
        values.subject,
        "Audit torch's or jax's own operators, or command:PROGRAM, on each case's graph.",
        shell_complete=_offering("torch", "jax", "command:"),
    ),
    _valued(
        "--compute",
        "T",
        values.arithmetic,
        "The coarsest arithmetic inside the subject: tf32, bfloat16, float16, float8_e4m3fn or float8_e5m2.",
        shell_complete=_offering("tf32", "bfloat16", "float16", "float8_e4m3fn", "float8_e5m2"),
    ),
    _valued("--device", "NAME", str, "Where a torch or jax subject runs, such as cuda:0."),
    _flag("--edges", "Also audit at awkward inputs: zeros, ties, kinks, huge and tiny values, odd layouts."),
    _valued(
        "--repro",
        "DIR",
        click.Path(file_okay=False, path_type=Path),
        "Write each failure into DIR as the smallest spec that still fails.",
    ),
    _flag("--allow-inconclusive", "Exit with 0, not 3, when a case is inconclusive."),
    _flag("--strict", "Let a warning fail its case."),
    _valued("--shard", "I/N", values.shard, "Run only the I-th of N shares of the cases, with I from 1."),
    _valued("--scheduler", "ADDRESS", str, "Run the cases on this Dask cluster."),
]
RUNNING = [
    _valued("--timeout", "SECONDS", values.seconds, "The time for one case. Default: 300; 0 is no limit."),
    _valued("--max-memory", "SIZE", values.size, "Refuse a case that needs more, such as 4G. Default: all there is."),
    _valued("-j --jobs", "N", values.jobs, "Run N cases at a time. Default: as many as pay."),
    _flag("-x --exitfirst fail_fast", "Stop at the first case that is a fail or an error."),
    click.Option(["-v", "--verbose"], count=True, help="Show more. May repeat."),
    click.Option(["-q", "--quiet"], count=True, help="Show less, and no progress bar."),
]


def read_options(given: dict[str, Any]) -> tuple["Options", int]:
    """Return the options and the verbosity that the values of the parameters above stand for."""
    from gaudit.records.options import Options
    from gaudit.run.settings import code_is_allowed_by_environment

    verbosity = given["verbose"] - given["quiet"]
    fields = {name: value for name, value in given.items() if value is not None and name not in ("verbose", "quiet")}
    fields.update(dims=dict(given["dims"]), inputs=dict(given["inputs"]), tracebacks=verbosity > 0)
    fields["allow_code"] = given["allow_code"] or code_is_allowed_by_environment()
    return Options(**fields), verbosity
