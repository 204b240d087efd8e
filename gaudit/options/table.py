"""Every option: its names, its help, and how its value is read and written."""

from collections.abc import Callable
from typing import Any, NamedTuple

from gaudit.options import values


class Option(NamedTuple):
    name: str  # The field of `Options` that it sets, and the keyword of `gaudit.check`.
    flags: str
    help: str
    metavar: str | None = None  # None for a switch.
    read: Callable[[Any], Any] = values.switch
    write: Callable[[Any], str] = str  # The text that `read` takes back.
    gathers: type[tuple[Any, ...]] | type[dict[str, Any]] | None = None  # For an option that may repeat.
    offers: tuple[str, ...] = ()  # To a shell's completion.
    changes_result: bool = True  # Whether the repeat of a case needs it.


SELECTING = [
    Option(
        "keyword",
        "-k",
        "Only the cases whose id holds TEXT. A full id selects that case alone.",
        "TEXT",
        values.text,
        gathers=tuple,
        changes_result=False,
    ),
]
LIBRARY = Option(
    "library", "--library", "Run the specs that ship with gaudit, which cover all its functions.", changes_result=False
)
CHANGING_CASES = [
    Option("seed", "--seed", "The seed of generated values.", "N", values.seed),
    Option(
        "dtype",
        "--dtype",
        "Round the inputs to float64, float32, float16, bfloat16, complex128 or complex64, and run the subject in it.",
        "T",
        values.dtype,
        offers=("float64", "float32", "float16", "bfloat16", "complex128", "complex64"),
    ),
    Option("dims", "--dim", "Size a dynamic axis, or one of dims.", "NAME=N", values.dimension, values.pair_text, dict),
    Option("inputs", "--input", "Read an input from a file.", "NAME=FILE", values.input_file, values.pair_text, dict),
    Option("wrt", "--wrt", "Differentiate only these inputs and initializers.", "GLOB", values.text, gathers=tuple),
    Option("wide", "--wide", "Keep these nodes of a model in float32.", "GLOB", values.text, gathers=tuple),
    Option(
        "allow_code",
        "--allow-code",
        "Let specs run their own Python files and programs. GAUDIT_ALLOW_CODE=1 does the same.",
    ),
]
TOLERANCES = [
    Option("rtol", "--rtol", "A relative tolerance, in place of the derived bound.", "X", values.tolerance),
    Option("atol", "--atol", "An absolute tolerance, in place of the derived bound.", "X", values.tolerance),
]
AUDITING = [
    Option(
        "subject",
        "--subject",
        "Run each case's graph on torch, jax, framework:FILE.py or command:PROGRAM, and audit that.",
        "S",
        values.subject,
        values.subject_text,
        offers=("torch", "jax", "framework:", "command:"),
    ),
    Option(
        "compute",
        "--compute",
        "The coarsest arithmetic inside the subject: tf32, bfloat16, float16, float8_e4m3fn or float8_e5m2.",
        "T",
        values.arithmetic,
        offers=("tf32", "bfloat16", "float16", "float8_e4m3fn", "float8_e5m2"),
    ),
    Option(
        "same_as", "--same-as", "A second model that must give the same outputs and gradients.", "FILE", values.path
    ),
    Option("device", "--device", "Where a torch or jax subject runs, such as cuda:0.", "NAME", str),
    Option(
        "edges", "--edges", "Also audit at awkward inputs, sizes and calls: zeros, ties, masks, odd layouts and more."
    ),
    Option(
        "repro",
        "--repro",
        "Write each failure into DIR as the smallest spec that still fails.",
        "DIR",
        values.path,
        changes_result=False,
    ),
    Option(
        "allow_inconclusive",
        "--allow-inconclusive",
        "Exit with 0, not 3, when a case is inconclusive.",
        changes_result=False,
    ),
    Option("strict", "--strict", "Let a warning fail its case."),
    Option(
        "known",
        "--known",
        "Lay xfail, skip, allow, tolerance or compute over the cases that the globs in this YAML file match.",
        "FILE",
        values.known,
        lambda known: str(known.path),
    ),
    Option(
        "write_known",
        "--write-known",
        "Add to this YAML file, for --known, the entries that make today's failures expected.",
        "FILE",
        values.path,
        changes_result=False,
    ),
    Option(
        "shard",
        "--shard",
        "Run only the I-th of N shares of the cases, with I from 1.",
        "I/N",
        values.shard,
        changes_result=False,
    ),
    Option(
        "scheduler", "--scheduler", "Run the cases on this Dask cluster.", "ADDRESS", values.text, changes_result=False
    ),
]
RUNNING = [
    Option(
        "timeout",
        "--timeout",
        "The time for one case. Default: 300; 0 is no limit.",
        "SECONDS",
        values.seconds,
        "{:g}".format,
    ),
    Option(
        "max_memory",
        "--max-memory",
        "Refuse a case that needs more, such as 4G. Default: all there is.",
        "SIZE",
        values.size,
    ),
    Option(
        "jobs", "-j --jobs", "Run N cases at a time. Default: as many as pay.", "N", values.jobs, changes_result=False
    ),
    Option("fail_fast", "-x --exitfirst", "Stop at the first case that is a fail or an error.", changes_result=False),
]
WATCHING = [
    Option("calls", "--calls", "Stop the program once some function has been called N times.", "N", values.count),
    Option(
        "save",
        "--save",
        "Write each case into DIR as a spec with its tensors, for gaudit check.",
        "DIR",
        values.path,
        changes_result=False,
    ),
]
STEPS = Option("steps", "--steps", "Stop the program at its optimizer's N-th step. Default: 2.", "N", values.count)
OPTIONS = {
    each.name: each
    for each in (*SELECTING, LIBRARY, *CHANGING_CASES, *TOLERANCES, *AUDITING, *RUNNING, *WATCHING, STEPS)
}
