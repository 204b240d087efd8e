"""What it costs to find one wrong component in a million, beside a pass of the same audit."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import gaudit
from benchmarks.cases import load
from benchmarks.measure import Comparison, warm_seconds
from gaudit.checks.audit import audit
from gaudit.engine import as_tensor
from gaudit.engine.graph import PRIMITIVES
from gaudit.records.dtypes import Array
from gaudit.records.results import CaseResult

SIZE = 10**6


def refutation(repeats: int) -> Iterator[Comparison]:
    """The slope of `sin` is made 1% too large in one component."""
    import torch

    right, wrong = np.ones((2, SIZE))
    wrong[765_432] = 1.01
    x = np.random.default_rng(0).standard_normal(SIZE)
    narrow = x.astype(np.float32)
    audits: dict[str, Callable[[Array], CaseResult]] = {
        "a black box in float64": partial(_kernel, x),
        "a graph in float64": partial(_kernel, x, graph="sin(x)"),
        "a graph in float32": partial(_kernel, narrow, graph="sin(x)"),
        "a reference in float32": partial(_torch_kernel, torch.from_numpy(narrow)),
        "a rule of gaudit's own engine": _engine,
    }
    for name, run in audits.items():
        runs = [partial(_expect, "fail", run, wrong), partial(_expect, "pass", run, right)]
        ours, theirs = warm_seconds(runs, repeats)
        yield Comparison(f"one wrong component in a million: {name}", ours, "a pass", theirs)


def _kernel(x: Array, gains: Array, **truth: Any) -> CaseResult:
    def sine(x: Array) -> tuple[Array, Callable[[Array], list[Array]]]:
        return np.sin(x), lambda upstream: [(upstream * np.cos(x) * gains).astype(x.dtype)]

    return gaudit.audit(sine, x, **truth).cases[0]


def _torch_kernel(x: Any, gains: Array) -> CaseResult:
    import torch

    def sine(x: torch.Tensor) -> torch.Tensor:
        return (x.detach() + (x - x.detach()) * torch.from_numpy(gains).to(x.dtype)).sin()

    return gaudit.audit(sine, x, reference=torch.sin).cases[0]


def _engine(gains: Array) -> CaseResult:
    (rule,) = PRIMITIVES["sin"].rules
    with mock.patch.object(PRIMITIVES["sin"], "rules", [lambda *args: rule(*args) * as_tensor(gains)]):
        return audit(*load(Path(__file__).with_name("workloads") / "sine.yaml"))


def _expect(verdict: str, run: Callable[[Array], CaseResult], gains: Array) -> None:
    if (found := run(gains).verdict) != verdict:
        raise SystemExit(f"the audit is {found} and should be {verdict}, so its time means nothing")
