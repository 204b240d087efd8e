"""gaudit from Python: `check` for files, and `assert_gradients` for live functions and tensors."""

import os
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from gaudit.checks.audit import audit as audit_case
from gaudit.options import values
from gaudit.options.reading import options_from_python
from gaudit.options.spelling import repeat_keywords, reworded, with_keywords
from gaudit.records import results as records
from gaudit.records.errors import GauditError
from gaudit.report import render
from gaudit.run import run
from gaudit.spec.case_keys import CASE_KEYS
from gaudit.subjects.generators import generators_put_back
from gaudit.subjects.live.cases import cases_of_call
from gaudit.terminal.progress import progress_for

__all__ = ["GauditError", "GradientWarning", "assert_gradients", "audit", "check"]

PathLike: TypeAlias = str | os.PathLike[str]

_LIVE_OPTIONS = CASE_KEYS.keys() - {"subject"}
# A call changes settings of the whole process, and two that overlap would put back each other's.
_one_call_at_a_time = threading.RLock()


class GradientWarning(UserWarning):
    """A warning of a case that passes, such as a parameter that no gradient reaches."""


class Report(records.Report):
    def __str__(self) -> str:
        return render(self, "text")


def check(
    *paths: PathLike | Iterable[PathLike],
    library: bool = False,
    keyword: str | Iterable[str] | None = None,
    seed: int | None = None,
    dtype: str | None = None,
    compute: str | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    subject: str | None = None,
    allow_code: bool = False,
    allow_inconclusive: bool = False,
    strict: bool = False,
    known: PathLike | None = None,
    device: str | None = None,
    edges: bool = False,
    dims: Mapping[str, int] | None = None,
    inputs: Mapping[str, PathLike] | None = None,
    wrt: str | Iterable[str] = (),
    wide: str | Iterable[str] = (),
    same_as: PathLike | None = None,
    repro: PathLike | None = None,
    timeout: float = 300.0,
    max_memory: int | str | None = None,
    jobs: int | None = None,
    shard: tuple[int, int] | None = None,
    scheduler: str | None = None,
    fail_fast: bool = False,
) -> Report:
    """Audit specs, models and directories of them, as `gaudit check` does with the options of these names.

    A faulty case is a result with the verdict `error`. Only a wrong call, such as a path that does not exist,
    raises `GauditError`.
    """
    keywords = {name: value for name, value in locals().items() if name != "paths"}
    options = options_from_python(keywords)._replace(tracebacks=True)  # There is no -v to ask for them.
    try:
        with _one_call_at_a_time:
            report = run(_listed(paths), options)
    except GauditError as error:
        error.message, error.hint = with_keywords(error.message), error.hint and with_keywords(error.hint)
        error.args = (error.message,)
        raise
    cases = tuple(reworded(case, with_keywords) for case in report.cases)
    return Report(*report)._replace(cases=cases, repeat_options=repeat_keywords(options), from_python=True)


def _listed(paths: Iterable[Any]) -> list[Path]:
    groups = (path if isinstance(path, Iterable) and not isinstance(path, str) else [path] for path in paths)
    try:
        return [values.path(path) for group in groups for path in group]
    except ValueError as error:
        raise GauditError(str(error), hint="to audit a function, call gaudit.assert_gradients") from None


def audit(
    function: Callable[..., Any], /, *tensors: Any, inputs: Mapping[str, Any] | None = None, **keys: Any
) -> Report:
    """Audit a function or a module at PyTorch, JAX or NumPy tensors, and return the report whatever its verdict.

    Arguments go by position, named as the function names them, or in `inputs`, and may be nested. The other keywords
    are `strict` and the keys of a spec, such as `graph`, `edges` or `args`; `reference` takes a PyTorch or JAX function
    or a module. A keyword that is no such key may name a parameter of the function. It all runs in this process.
    """
    with _one_call_at_a_time, generators_put_back(), progress_for(verbosity=0) as progress:
        started, results = time.perf_counter(), []
        stated = list(cases_of_call(function, tensors, inputs or {}, keys))
        progress.begin(partial(len, stated))
        for case in stated:
            results.append(audit_case(case))
            progress.finished(results[-1])
    cases = tuple(reworded(result, partial(with_keywords, keywords=_LIVE_OPTIONS)) for result in results)
    return Report(cases, time.perf_counter() - started, from_python=True)


def assert_gradients(
    function: Callable[..., Any], /, *tensors: Any, inputs: Mapping[str, Any] | None = None, **keys: Any
) -> Report:
    """Do as `audit`, and raise `AssertionError` unless it passes. Each warning is issued as a `GradientWarning`."""
    __tracebackhide__ = True
    report = audit(function, *tensors, inputs=inputs, **keys)
    # A skip that the caller did not ask for means that nothing was audited.
    accepted = ("pass", "xfail", "skip") if keys.get("skip") else ("pass", "xfail")
    if any(case.verdict not in accepted for case in report.cases):
        raise AssertionError(render(report, "text", verbosity=int(report.ok)))
    for finding in (each for case in report.cases for each in case.findings if each.severity == "warning"):
        warnings.warn(f"{finding.message} [{finding.code}]", GradientWarning, stacklevel=2)
    return report
