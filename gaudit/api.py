"""gaudit from Python: `check` for files, and `assert_gradients` for live functions and tensors."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from gaudit.checks.audit import audit
from gaudit.records.dtypes import arithmetic_named, dtype_named
from gaudit.records.errors import GauditError
from gaudit.records.options import Options
from gaudit.records.results import Report
from gaudit.report import render
from gaudit.run import run
from gaudit.run.settings import code_is_allowed_by_environment, subject_named
from gaudit.subjects.live import cases_of_call

__all__ = ["GauditError", "assert_gradients", "check"]

PathLike: TypeAlias = str | os.PathLike[str]


def check(
    *paths: PathLike | Iterable[PathLike],
    keyword: str | None = None,
    seed: int | None = None,
    dtype: str | None = None,
    compute: str | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    subject: str | None = None,
    allow_code: bool = False,
    allow_inconclusive: bool = False,
    strict: bool = False,
    device: str | None = None,
    edges: bool = False,
    dims: Mapping[str, int] | None = None,
    inputs: Mapping[str, PathLike] | None = None,
    wrt: str | Iterable[str] = (),
    repro: PathLike | None = None,
    timeout: float = 300.0,
    max_memory: int | None = None,
    jobs: int | None = None,
    shard: tuple[int, int] | None = None,
    scheduler: str | None = None,
    fail_fast: bool = False,
) -> Report:
    """Audit specs, models and directories of them, as `gaudit check` does with the options of these names.

    A faulty case is a result with the verdict `error`. Only a wrong call, such as a path that does not exist,
    raises `GauditError`.
    """
    options = Options(
        keyword=keyword,
        seed=seed,
        dtype=None if dtype is None else dtype_named(str(dtype)),
        compute=None if compute is None else arithmetic_named(str(compute)),
        strict=strict,
        rtol=rtol,
        atol=atol,
        subject=None if subject is None else subject_named(subject),
        allow_code=allow_code or code_is_allowed_by_environment(),
        allow_inconclusive=allow_inconclusive,
        device=device,
        edges=edges,
        dims=dims or {},
        inputs={name: Path(file) for name, file in (inputs or {}).items()},
        wrt=(wrt,) if isinstance(wrt, str) else tuple(wrt),
        repro=None if repro is None else Path(repro),
        timeout=timeout,
        max_memory=max_memory,
        jobs=jobs,
        shard=shard,
        scheduler=scheduler,
        fail_fast=fail_fast,
    )
    groups = ([path] if isinstance(path, str | os.PathLike) else path for path in paths)
    return run([Path(path) for group in groups for path in group], options)


def assert_gradients(
    function: Callable[..., Any], /, *tensors: Any, inputs: Mapping[str, Any] | None = None, **keys: Any
) -> None:
    """Audit `function` at PyTorch, JAX or NumPy tensors, and raise `AssertionError` unless it passes.

    Tensors go by position, named as the function names them, or in `inputs`. The other keywords are the keys of a
    spec, such as `graph`, `edges` or `args`; `reference` takes a PyTorch function. A keyword that is no such key may
    name a parameter of the function. It all runs in this process.
    """
    __tracebackhide__ = True
    cases = cases_of_call(function, tensors, inputs or {}, keys)
    report = Report(cases=tuple(map(audit, cases)))
    # A skip that the caller did not ask for means that nothing was audited.
    accepted = ("pass", "xfail", "skip") if keys.get("skip") else ("pass", "xfail")
    if any(case.verdict not in accepted for case in report.cases):
        raise AssertionError(render(report, "text", verbosity=int(report.ok)))
