"""The files that `-o` names."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from gaudit.records.errors import GauditError, Location
from gaudit.terminal import streams

if TYPE_CHECKING:
    from gaudit.records.options import Options
    from gaudit.records.results import Report

REPORT_FORMATS = {".txt": "text", ".json": "json", ".xml": "junit", ".html": "html"}


class Output(NamedTuple):
    path: Path | None  # None is standard output.
    format: str

    def write(self, content: bytes) -> None:
        from gaudit.run.files import write_atomically

        if self.path is None:
            streams.show(content)
        else:
            write_atomically(self.path, content)


def output_options(formats: Mapping[str, str], what: str) -> list[click.Option]:
    """`--format` and `-o`, for formats given by extension."""
    return [
        click.Option(
            ["--format"],
            type=click.Choice(list(formats.values()), case_sensitive=False),
            help="Default: what the extension of -o says, or text.",
        ),
        click.Option(
            ["-o", "--output", "files"],
            metavar="FILE",
            multiple=True,
            type=click.Path(path_type=Path, readable=False),
            help=f"Write {what} to FILE ({', '.join(formats)}). May repeat.",
        ),
    ]


def plan_outputs(
    files: Sequence[Path], format: str | None, formats: Mapping[str, str], paths: Sequence[Path], options: "Options"
) -> list[Output]:
    """Return where to write what, having refused whatever could not be written once the work is done."""
    from gaudit.run.files import require_writable
    from gaudit.run.sources import refuse_to_overwrite

    if options.write_known:
        require_writable(options.write_known)
        _known_so_far(options.write_known)
    outputs = outputs_for(files, format, formats)
    refuse_to_overwrite([output.path for output in outputs if output.path], paths, options)
    return outputs


def outputs_for(files: Sequence[Path], format: str | None, formats: Mapping[str, str]) -> list[Output]:
    from gaudit.run.discovery import SUFFIXES
    from gaudit.run.files import require_writable

    outputs = []
    for file in files:
        if str(file) in ("-", "/dev/stdout", "/dev/fd/1"):
            outputs.append(Output(None, format or "text"))
            continue
        require_writable(file)
        if file.suffix.lower() in SUFFIXES and os.path.isfile(file) and not _is_earlier_gradient(file, formats):
            raise GauditError("the output would overwrite a spec or a model", Location(str(file)))
        outputs.append(Output(file, format or _format_of(file, formats)))
    return outputs or [Output(None, format or "text")]


def _is_earlier_gradient(file: Path, formats: Mapping[str, str]) -> bool:
    """The command that writes gradient models may replace one."""
    if formats.get(file.suffix.lower()) != "onnx":
        return False
    from gaudit.onnx_export import is_written_by_gaudit

    return is_written_by_gaudit(file)


def _format_of(file: Path, formats: Mapping[str, str]) -> str:
    if file.suffix.lower() in formats:
        return formats[file.suffix.lower()]
    if os.path.exists(file) and not os.path.isfile(file):
        return "text"
    hint = f"end it in one of {', '.join(formats)}, or give --format"
    raise GauditError("the name of this output does not tell its format", Location(str(file)), hint)


def write_known(report: "Report", options: "Options") -> None:
    """Add to the file of `--write-known`, whose own text stays as it is."""
    if (path := options.write_known) is None:
        return
    from gaudit.run.files import write_atomically
    from gaudit.spec.known_entries import entries_for

    before = _known_so_far(path)
    lines = set(before.splitlines())
    is_partial = bool(options.keyword or options.shard or options.fail_fast or not report.complete)
    entries = [entry for entry in entries_for(report.cases, is_partial=is_partial) if entry not in lines]
    if entries or not before:
        # As a further document, in which a key may stand again.
        documents = filter(None, (before.rstrip("\n"), "\n".join(entries)))
        write_atomically(path, ("\n---\n".join(documents) + "\n").encode(errors="backslashreplace"))
    streams.tell(f"added {len(entries)} {'entry' if len(entries) == 1 else 'entries'} to {path}\n")


def _known_so_far(path: Path) -> str:
    """Return the text of a known file, and refuse a file of any other kind."""
    from gaudit.spec.files import read_text
    from gaudit.spec.known import read_known

    if not path.is_file() or not path.stat().st_size:
        return ""
    read_known(path)
    return read_text(path)


def publish(render: Callable[..., str], outputs: Sequence[Output]) -> None:
    """Write `render(format)` to each output, and the text to the terminal if none of them goes there."""
    on_screen = Output(None, "text")
    if all(output.path is not None for output in outputs):
        outputs = [*outputs, on_screen]
    unwritten = []  # One full disk must not cost the other copies.
    for output in outputs:
        try:
            if output == on_screen:
                streams.show(render("text", **streams.style(sys.stdout)))
            else:
                output.write(render(output.format).encode(errors="backslashreplace"))
        except GauditError as error:
            unwritten.append(error)
    if unwritten:
        raise unwritten[0]
