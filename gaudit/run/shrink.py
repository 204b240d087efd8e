"""`--repro`: a failure as the smallest spec that still gives the same finding."""

import hashlib
import re
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from gaudit.checks.audit import audit
from gaudit.checks.examination import Examination
from gaudit.checks.hunt import edges_for
from gaudit.checks.witness import Witness
from gaudit.records.case import Case, Expect, TensorSpec
from gaudit.records.findings import Finding
from gaudit.records.results import CaseResult
from gaudit.run.repro_spec import write_spec
from gaudit.run.simplifications import SIMPLIFICATIONS

_MOST_AUDITS, _MOST_SECONDS = 600, 60


def write_repro(case: Case, result: CaseResult, folder: Path) -> CaseResult:
    finding = result.findings[0]
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{_file_stem(case)}.yaml"
    shrinker = Shrinker(finding)
    smallest = replace(case, xfail=None) if finding.code != "unexpected-pass" else case
    if finding.code != "unexpected-pass" and case.expect.error is None:
        smallest = next(filter(shrinker.still_fails, _with_values_spelt_out(smallest, finding)), smallest)
        if smallest.onnx:
            from gaudit.run.shrink_model import cut_down

            smallest = cut_down(smallest, finding, shrinker.still_fails, path.with_suffix(".onnx"))
        smallest = shrinker.shrink(smallest)
    write_spec(smallest, path, f"{finding.code}: {shrinker.message}")
    return replace(result, repro=str(path))


class Shrinker:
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


def _with_values_spelt_out(case: Case, finding: Finding) -> Iterator[Case]:
    """Yield the case with its inputs as plain values: first those of the edge that broke it, then its own."""
    found: list[Case] = []

    def collect(examination: Examination, witness: Witness) -> None:
        problem = examination.problem
        edges = edges_for(witness, examination.recording, examination.parties) if finding.edge else iter(())
        for edge in [*(edge for edge in edges if edge.words == finding.edge), None]:
            inputs = problem.inputs | dict(edge.changes if edge else {})
            if any(each.layout == "broadcast" for each in inputs.values()) or (
                edge and edge.upstream_layout == "broadcast"
            ):
                continue  # A spec cannot state zero strides, so its own `edges` must bring them.
            specs = {
                name: each
                and TensorSpec(
                    np.array(each.values),
                    structure=each.structure,
                    dtype=each.dtype,
                    grad=each.grad,
                    layout=each.layout,
                    range=None if edge or not finding.edge else each.range,
                )
                for name in problem.order
                if not ((each := inputs.get(name)) and each.is_weight and name not in case.inputs)
            }
            spelt = replace(case, inputs=specs, edges=bool(finding.edge) and not edge)
            if edge and edge.upstream_layout:
                spelt = replace(spelt, upstream={None: TensorSpec(np.ones(()), layout=edge.upstream_layout)})
            found.append(replace(spelt, expect=Expect(), test_data=None) if edge else spelt)

    audit(replace(case, edges=False), collect)
    return iter(found)


def _file_stem(case: Case) -> str:
    """A readable name that stays inside the folder and differs between cases, whatever they are called."""
    words = re.sub(r"[^A-Za-z0-9_=]+", "-", f"{Path(case.file).stem} {case.id[len(case.file) :]}").strip("-")
    return f"{words[:60] or 'case'}-{hashlib.sha256(case.id.encode(errors='replace')).hexdigest()[:6]}"
