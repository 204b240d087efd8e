"""The search for a simpler case that fails alike."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np

from gaudit.checks.audit import audit
from gaudit.checks.edges.edge import Edge
from gaudit.checks.edges.kinds import KINDS, edges_of
from gaudit.checks.edges.site import Site
from gaudit.checks.examination import Examination
from gaudit.checks.truth.truth import Truth
from gaudit.problems.problem import Problem
from gaudit.records.case import Case, Edges, Expect, PerOutput, TensorSpec
from gaudit.records.findings import Finding
from gaudit.records.results import CaseResult
from gaudit.run.shrinking.simplifications import SIMPLIFICATIONS
from gaudit.run.shrinking.spec_writer import file_stem, write_spec
from gaudit.subjects.on_torch.saved_programs import with_example_inputs

_MOST_AUDITS = 600
_MOST_SECONDS = 60


def write_repro(case: Case, result: CaseResult, folder: Path) -> CaseResult:
    path = folder / f"{file_stem(case)}.yaml"
    try:
        _shrink_into(path, with_example_inputs(case), result.findings[0])
    except BaseException:
        if not os.path.isfile(path):  # Tensors and a model are of no use without their spec.
            for suffix in (".npz", ".onnx"):
                with suppress(OSError):
                    path.with_suffix(suffix).unlink()
        raise
    return result._replace(repro=str(path))


def _shrink_into(path: Path, case: Case, finding: Finding) -> None:
    shrinker = Shrinker(finding)
    if finding.code != "unexpected-pass":
        case = case._replace(xfail=None)
        if case.expect.error is None:
            case = _smallest(case, shrinker, path)
    write_spec(case, path, f"{finding.code}: {shrinker.message}")


class Shrinker:
    """Keeps the candidates that fail with one finding, within a budget. `message` is that of the last it kept."""

    def __init__(self, finding: Finding) -> None:
        self.finding = finding
        self.message = finding.message
        self.audits_left = _MOST_AUDITS
        self.deadline = time.monotonic() + _MOST_SECONDS

    def still_fails(self, case: Case) -> bool:
        self.audits_left -= 1
        result = audit(case)
        if result.verdict != "fail":
            return False
        first = result.findings[0]
        # Cutting a model renames what is differentiated, so there it is the node that must stay.
        is_same_place = first.node == self.finding.node if case.onnx else first.input == self.finding.input
        if first.code != self.finding.code or not is_same_place:
            return False
        self.message = first.message
        return True

    def shrink(self, case: Case) -> Case:
        """Take each kind of simplification as far as it goes, and start again until none helps."""
        while True:
            before = case
            for simplify in SIMPLIFICATIONS:
                while smaller := next(filter(self.still_fails, self._within_budget(simplify(case))), None):
                    case = smaller
            if case is before:
                return case

    def _within_budget(self, cases: Iterator[Case]) -> Iterator[Case]:
        for case in cases:
            if self.audits_left <= 0 or time.monotonic() > self.deadline:
                return
            yield case


def _smallest(case: Case, shrinker: Shrinker, path: Path) -> Case:
    case = next(filter(shrinker.still_fails, _with_values_spelt_out(case, shrinker.finding.edge)), case)
    if case.onnx:
        from gaudit.run.shrinking.models import cut_down

        case = cut_down(case, shrinker.finding, shrinker.still_fails, path.with_suffix(".onnx"))
    return shrinker.shrink(case)


def _with_values_spelt_out(case: Case, edge_words: str | None) -> list[Case]:
    """Return the case with its inputs as plain values: first those of the edge that broke it, then its own."""
    found: list[Case] = []

    def collect(examination: Examination, truth: Truth | None, *_: object) -> None:
        problem, edges = examination.problem, None
        if edge_words and truth:
            examination.case = case  # With the edges that it asks for.
            site, edges = Site(examination, truth), case.edges or Edges()
            for kind, edge in islice((each for each in edges_of(site) if each[1].words == edge_words), 1):
                edges = edges._replace(skip=tuple(other for other in KINDS if other != kind))
                if _can_be_stated(edge):
                    found.append(_at_edge(case, site.problem_at(edge), edge))
        found.append(case._replace(inputs=_as_specs(case, problem, with_ranges=bool(edges)), edges=edges))

    audit(case._replace(edges=None), collect)
    return found


def _can_be_stated(edge: Edge) -> bool:
    """A spec cannot state zero or far strides, aliases or other calls, so its own `edges` must bring those."""
    is_other_call = bool(edge.setting.keys() - {"frozen"})
    return not (
        edge.layouts & {"broadcast", "far-strided"}
        or is_other_call
        or any(each.same_as for each in edge.changes.values())
    )


def _at_edge(case: Case, problem: Problem, edge: Edge) -> Case:
    inputs = _as_specs(case, problem, with_ranges=False)
    inputs |= {name: spec._replace(grad=False) for name in edge.setting.get("frozen", ()) if (spec := inputs.get(name))}
    upstream: PerOutput = {None: TensorSpec(np.ones(()), layout=edge.upstream_layout)} if edge.upstream_layout else {}
    return case._replace(inputs=inputs, upstream=upstream, edges=None, expect=Expect(), test_data=None, **edge.keys)


def _as_specs(case: Case, problem: Problem, *, with_ranges: bool) -> dict[str, TensorSpec | None]:
    """The weights that the case leaves to its model or module stay there."""
    specs: dict[str, TensorSpec | None] = {}
    for name in problem.order:
        if (each := problem.inputs.get(name)) is None:
            specs[name] = None
        elif name in case.inputs or not each.is_weight:
            specs[name] = TensorSpec(
                np.array(each.natural),
                range=each.range if with_ranges else None,
                structure=each.structure,
                dtype=each.natural_dtype,
                grad=each.grad,
                layout=each.layout,
            )
    return specs
