"""The files that a run reads, which its outputs must not replace."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from gaudit.records.case import Case, SubjectSpec, TensorSpec
from gaudit.records.errors import GauditError, Location
from gaudit.records.options import Options
from gaudit.run.selection import find_files, select_cases


def refuse_to_overwrite(outputs: Sequence[Path], paths: Sequence[Path], options: Options) -> None:
    """Cases that `-k` or `--shard` leave out count too, since the next run needs their files."""
    if any(map(os.path.isfile, outputs)):
        refuse_to_replace(outputs, _sources(paths, options._replace(keyword=(), shard=None)))


def refuse_to_replace(outputs: Sequence[Path], sources: Mapping[Path, str | None]) -> None:
    """`sources` has each file, and the id of a case that reads it, if one does."""
    for output in filter(os.path.isfile, outputs):
        for source, reader in sources.items():
            if os.path.isfile(source) and os.path.samefile(source, output):
                hint = "name another file after -o" if reader is None else f"{reader} reads it"
                raise GauditError("this file is both an input and the output", Location(str(output)), hint)


def _sources(paths: Sequence[Path], options: Options) -> dict[Path, str | None]:
    """Each file, with the id of a case that reads it."""
    files = [file for file in find_files(paths, options).files if os.path.isfile(file)]  # A pipe is read only once.
    sources: dict[Path, str | None] = dict.fromkeys([*files, *options.inputs.values()])
    if options.known:
        sources[options.known.path] = None
    models: dict[Path, str] = {}
    for case in select_cases(files, options):
        if isinstance(case, Case):
            sources |= dict.fromkeys(_named_by(case), case.id)
            models |= dict.fromkeys(_models_of(case), case.id)
    for model, reader in models.items():
        sources |= dict.fromkeys([model, *_external_data(model)], reader)
    return sources


def _named_by(case: Case) -> Iterator[Path]:
    for tensors in (case.inputs, case.upstream, case.expect.output, case.expect.grad):
        yield from (each.file for each in tensors.values() if isinstance(each, TensorSpec) and each.file)
    for implementation in filter(None, (case.subject, case.reference)):
        yield from _code_of(implementation)
    if case.test_data:
        yield from case.test_data.glob("*.pb")


def _code_of(implementation: SubjectSpec) -> Iterator[Path]:
    yield from (implementation.folder / word for word in implementation.command)
    if implementation.file:
        yield implementation.folder / implementation.file
    if isinstance(implementation.target, str):
        yield implementation.folder / implementation.target.rpartition(":")[0]


def _models_of(case: Case) -> Iterator[Path]:
    if case.onnx:
        yield case.onnx
    if isinstance(case.same_as, Path):
        yield case.same_as
    if case.subject and case.subject.can.names_a_model:
        yield case.subject.folder / str(case.subject.target)


def _external_data(model: Path) -> Iterator[Path]:
    from onnx import ModelProto
    from onnx.external_data_helper import _get_all_tensors

    from gaudit.onnx_import.files import read_proto

    with suppress(GauditError):  # The case reports a model that cannot be read.
        for tensor in _get_all_tensors(read_proto(model, ModelProto(), "model")):
            yield from (model.parent / str(entry.value) for entry in tensor.external_data if entry.key == "location")
