"""The cases of a run, one at a time: loaded from their files, then narrowed by `-k` and `--shard`."""

import os
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TypeAlias

from gaudit.records.case import Case
from gaudit.records.options import Options
from gaudit.records.results import CaseResult
from gaudit.run.discovery import Found, discover, is_model, refuse_other_kinds
from gaudit.run.shards import shard_of
from gaudit.run.task import explain
from gaudit.spec import load_model_cases, load_spec
from gaudit.spec.known import idle_entries, with_known
from gaudit.spec.library import label_of, library_files
from gaudit.subjects.on_torch.saved_programs import case_of_program, is_exported_program

Loaded: TypeAlias = Case | CaseResult  # What could not be loaded is a result already.


def find_files(paths: Sequence[Path], options: Options) -> Found:
    """The library comes first. A file of it that is named as well runs once."""
    found = discover(paths)
    if not options.library:
        return found
    shipped = {os.path.realpath(file): file for file in library_files()}
    others = (file for file in found.files if os.path.realpath(file) not in shipped)
    return found._replace(files=(*shipped.values(), *others))


def select_cases(files: Sequence[Path], options: Options) -> Iterator[Loaded]:
    cases = _matching(files, options.keyword, options) if options.keyword else _load(files, options)
    return cases if options.shard is None else shard_of(cases, *options.shard)


def idle_known_entries(files: Sequence[Path], results: Iterable[CaseResult], options: Options) -> tuple[str, ...]:
    """An entry for a case that `-k`, `--shard` or `-x` has left out is not idle."""
    again = [file for file in files if os.path.isfile(file)]  # A pipe can be read only once.
    return idle_entries(options.known, chain(results, _load(again, options)))


def idle_keywords(results: Sequence[CaseResult], options: Options) -> tuple[str, ...]:
    """A `-k` with a typing error must not hide beside one that matches."""
    if not results or options.shard or options.fail_fast:
        return ()
    idle = (each for each in options.keyword or () if not any(each in result.id for result in results))
    return tuple(f"no case has an id that holds '{keyword}'" for keyword in idle if len(options.keyword) > 1)


def is_selected(id: str, keywords: Sequence[str], ids: Container[str]) -> bool:
    """Whether `-k` selects an id, among all the `ids` of a run. A full id selects that case alone."""
    return not keywords or any(id == keyword if keyword in ids else keyword in id for keyword in keywords)


def in_quotes(keywords: Sequence[str]) -> str:
    return " or ".join(f"'{keyword}'" for keyword in keywords)


def _matching(files: Sequence[Path], keywords: Sequence[str], options: Options) -> Iterator[Loaded]:
    homes = [file for file in files if any(keyword.startswith(f"{label_of(file)}::") for keyword in keywords)]
    named: dict[str, Loaded] = {}
    for case in _load(homes, options):
        if case.id in keywords:
            named[case.id] = case
        if named.keys() == set(keywords):
            yield from named.values()  # Without expanding the rest of what may be a huge sweep.
            return
    for case in _load(files, options):
        is_hiding = isinstance(case, CaseResult) and any(_may_hide(case, keyword) for keyword in keywords)
        if is_hiding or is_selected(case.id, keywords, named):
            yield case


def _may_hide(unloaded: CaseResult, keyword: str) -> bool:
    """Whether a mistake stands for cases that might have matched: those of a whole file, or of this sweep."""
    return unloaded.id == unloaded.file or keyword.startswith(f"{unloaded.id}[")


def _cases_in(file: Path, options: Options) -> Iterable[Loaded]:
    if is_exported_program(file):
        return [case_of_program(file, options)]
    refuse_other_kinds(file)
    return load_model_cases(file, options) if is_model(file) else load_spec(file, options)


def _load(files: Sequence[Path], options: Options) -> Iterator[Loaded]:
    for file in files:
        try:
            for case in _cases_in(file, options):
                yield with_known(case, options) if isinstance(case, Case) else case
        except Exception as error:
            finding, label = explain(error, options.tracebacks), label_of(file)
            yield CaseResult(id=label, file=label, name=file.stem, verdict="error", findings=(finding,))
