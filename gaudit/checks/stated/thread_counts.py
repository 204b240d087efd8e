"""Are the output and the gradients the same, bit for bit, at each thread count that the case names?"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gaudit.checks.comparison import Comparison
from gaudit.checks.differentiable.base import Differentiable
from gaudit.checks.differentiable.graph import GraphFunction
from gaudit.checks.differentiable.runs import Runs
from gaudit.checks.differentiable.tensors import Tensors
from gaudit.checks.ledger import Ledger
from gaudit.checks.truth.truth import Truth
from gaudit.checks.verdicts.flaws import check_unsupported
from gaudit.engine import threads
from gaudit.engine.replay import Replay
from gaudit.records.dtypes import Array
from gaudit.records.findings import Finding
from gaudit.records.pairs import as_pairs, held_shape
from gaudit.records.results import Check

_HINT = "split the work by output, not by input, so that each sum keeps its order"


class _Result(NamedTuple):
    label: str
    input: str | None  # For a gradient.
    values: Array


def check_threads(ledger: Ledger, truth: Truth, runs: Runs | None) -> None:
    """Ask the subject if it computes on its own, and else the engine."""
    counts, function = truth.problem.case.threads, truth.function
    if runs and not runs.function.subject.sets_threads:
        why = "'threads' is unchecked: this subject fixes its number of threads when it starts"
        check_unsupported(ledger, truth, "threads", why)
        return
    if runs and runs.function.subject.has_forward:
        found = {count: _of_subject(runs, count) for count in counts}
    elif isinstance(function, GraphFunction):
        found = {count: _of_engine(function, count) for count in counts}
    else:
        return
    (first, expected), *others = found.items()
    findings: dict[str, Finding] = {}
    for count, results in others:
        for old, new in zip(expected, results, strict=True):
            if new.label not in findings and (finding := _difference(old, new, f"{first} and {count} threads")):
                findings[new.label] = finding
    method = f"{', '.join(map(str, found))} threads"
    ledger.add(Check("threads", "fail" if findings else "pass", method=method), *findings.values())


def _of_subject(runs: Runs, count: int) -> list[_Result]:
    function = runs.function
    answer = function.with_setting(threads=count).ask(function.point, runs.upstreams.rows[-1])
    return list(_results(function, answer.value, Tensors(function.domain, [answer.gradients]).flat[0]))


def _of_engine(function: GraphFunction, count: int) -> list[_Result]:
    with threads.exactly(count):
        arrays = Replay.of_everything(function.graph, [*function.outputs, *function.gradient_nodes], hold=())({})
    outputs, gradients = arrays[: len(function.outputs)], arrays[len(function.outputs) :]
    return list(_results(function, function.codomain.vector(outputs), np.ravel(function.pack_gradients(gradients))))


def _results(function: Differentiable, value: Array, gradient: Array) -> Iterator[_Result]:
    for name, values in function.codomain.natural(value).items():
        yield _Result("output" if name == "output" else f"output {name}", None, values)
    for name, values in function.domain.natural(gradient).items():
        yield _Result(f"gradient of {name}", name, values)


def _difference(old: _Result, new: _Result, between: str) -> Finding | None:
    before, after = as_pairs(old.values).ravel(), as_pairs(new.values).ravel()
    differs = (before.view(np.int64) != after.view(np.int64)) & ~(np.isnan(before) & np.isnan(after))
    if not differs.any():
        return None
    message = f"the {new.label} differs between {between}, at {differs.sum():,} of {differs.size:,} components"
    worst = Comparison.of(after, before, 0.0).worst(held_shape(new.values))
    return Finding("nondeterministic", "error", message, new.input, hint=_HINT, worst=worst)
