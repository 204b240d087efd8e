"""Specs as pytest's collectors, and their cases as its tests."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from gaudit.options.reading import options_from_python
from gaudit.options.spelling import repeat_words, reworded
from gaudit.options.table import OPTIONS
from gaudit.records.errors import GauditError
from gaudit.records.results import CaseResult, Report
from gaudit.report import render, render_error
from gaudit.run.discovery import SUFFIXES, discover
from gaudit.run.jobs import audit_case
from gaudit.run.local import LocalRunner, one_blas_thread
from gaudit.run.selection import Loaded, idle_known_entries, select_cases
from gaudit.run.task import Task

_OPTIONS = ("allow_code", "timeout", "known")  # Those that the plugin has, as `--gaudit-...`.


class Collection:
    """The plugin that `--gaudit` turns on. All cases share one runner, so PyTorch is loaded once."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._runner = LocalRunner()
        with _as_usage_error():
            options = options_from_python({name: config.getoption(f"gaudit_{name}") for name in _OPTIONS})
        self.options = options._replace(tracebacks=config.getoption("verbose") > 0)

    @cached_property
    def _files(self) -> dict[str, Path]:
        """The files that `gaudit check` would audit, by real path, and spelt as it would spell them."""
        paths = [Path(argument.partition("::")[0]) for argument in self._config.args]
        with _as_usage_error():
            found = discover([path for path in paths if os.path.isdir(path) or path.suffix.lower() in SUFFIXES])
        return {os.path.realpath(file): file for file in found.files}

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> "SpecFile | None":
        file = self._files.get(os.path.realpath(file_path))
        return None if file is None else SpecFile.from_parent(parent, path=file_path, collection=self, file=file)

    def pytest_collection_finish(self) -> None:
        for warning in idle_known_entries(list(self._files.values()), (), self.options):
            self._config.issue_config_time_warning(pytest.PytestConfigWarning(warning), stacklevel=1)

    def pytest_unconfigure(self) -> None:
        self._runner.close()

    def audit(self, case: Loaded) -> CaseResult:
        if isinstance(case, CaseResult):
            return case
        with one_blas_thread():
            return self._runner.run(Task(audit_case, self.options.timeout, self.options.tracebacks), [case])[0].result


class SpecFile(pytest.File):
    def __init__(self, *, collection: Collection, file: Path, **settings: Any) -> None:
        super().__init__(**settings)
        self._collection = collection
        self._file = file

    def collect(self) -> Iterator["CaseItem"]:
        for case in select_cases([self._file], self._collection.options):
            name = case.id.removeprefix(f"{case.file}::") if case.id != case.file else self._file.stem
            # pytest prints names as they are, and puts them in the environment.
            name = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in name)
            yield CaseItem.from_parent(self, name=name, collection=self._collection, case=case)


class CaseItem(pytest.Item):
    def __init__(self, *, collection: Collection, case: Loaded, **settings: Any) -> None:
        super().__init__(**settings)
        self._collection = collection
        self._case = case

    def runtest(self) -> None:
        result = reworded(self._collection.audit(self._case), _with_pytests_flags)
        if result.verdict == "skip":
            raise pytest.skip.Exception(result.reason or "", _use_item_location=True)
        if result.verdict == "xfail":
            pytest.xfail(result.reason or "")
        if result.verdict != "pass":
            report = Report(
                cases=(result,), seconds=result.seconds, repeat_options=repeat_words(self._collection.options)
            )
            pytest.fail(render(report, "text"), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, max(self._case.line - 1, 0), self.name


def _with_pytests_flags(text: str) -> str:
    for name in _OPTIONS:
        flag = OPTIONS[name].flags
        text = text.replace(f" {flag}", f" --gaudit{flag[1:]}")
    return text


@contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except GauditError as error:
        raise pytest.UsageError(render_error(error, False)) from None
