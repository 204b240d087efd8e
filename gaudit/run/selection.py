"""The cases of a run, one at a time: loaded from their files, then narrowed by `-k` and `--shard`."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import TypeAlias

from gaudit.records.case import Case
from gaudit.records.options import Options
from gaudit.records.results import CaseResult
from gaudit.run.discovery import is_model, refuse_other_kinds
from gaudit.run.exported_programs import is_exported_program, load_program_cases
from gaudit.run.task import explain
from gaudit.spec import load_model_cases, load_spec
from gaudit.spec.known import idle_entries, with_known

Loaded: TypeAlias = Case | CaseResult  # What could not be loaded is a result already.


def select_cases(files: Sequence[Path], options: Options) -> Iterator[Loaded]:
    cases = _matching(files, options.keyword, options) if options.keyword else _load(files, options)
    if options.shard is None:
        return cases
    # Dealt like cards, so that each shard gets its share of every sweep.
    number, count = options.shard
    return islice(cases, number - 1, None, count)


def idle_known_entries(files: Sequence[Path], results: Iterable[CaseResult], options: Options) -> tuple[str, ...]:
    """An entry for a case that `-k`, `--shard` or `-x` has left out is not idle."""
    again = [file for file in files if os.path.isfile(file)]  # A pipe can be read only once.
    return idle_entries(options.known, chain(results, _load(again, options)))


def _matching(files: Sequence[Path], keyword: str, options: Options) -> Iterator[Loaded]:
    homes = [file for file in files if keyword.startswith(f"{file}::")]
    if named := next((case for case in _load(homes, options) if case.id == keyword), None):
        yield named  # Without expanding the rest of what may be a huge sweep.
        return
    for case in _load(files, options):
        if keyword in case.id or (isinstance(case, CaseResult) and _may_hide(case, keyword)):
            yield case


def _may_hide(unloaded: CaseResult, keyword: str) -> bool:
    """Whether a mistake stands for cases that might have matched: those of a whole file, or of this sweep."""
    return unloaded.id == unloaded.file or keyword.startswith(f"{unloaded.id}[")


def _cases_in(file: Path, options: Options) -> Iterator[Loaded]:
    if is_exported_program(file):
        return load_program_cases(file, options)
    refuse_other_kinds(file)
    return load_model_cases(file, options) if is_model(file) else load_spec(file, options)


def _load(files: Sequence[Path], options: Options) -> Iterator[Loaded]:
    for file in files:
        try:
            for case in _cases_in(file, options):
                yield with_known(case, options) if isinstance(case, Case) else case
        except Exception as error:
            finding = explain(error, options.tracebacks)
            yield CaseResult(id=str(file), file=str(file), name=file.stem, verdict="error", findings=(finding,))
