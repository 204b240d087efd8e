"""What is left to ask of a subject whose outputs hang on the signs that a decomposition leaves open."""

from gaudit.checks.examination import Examination
from gaudit.checks.ledger import Ledger
from gaudit.checks.preparation import Implementations
from gaudit.checks.truth.truth import Truth
from gaudit.records.results import Check
from gaudit.subjects.protocol import Request
from gaudit.subjects.wrappers.factors import differ_by_phases, holds_vectors


def examined_apart_from_open_signs(ledger: Ledger, examination: Examination, code: Implementations) -> Examination:
    """Leave out a reference whose vectors have other signs or phases. Only a graph can say that those are open."""
    problem, true = examination.problem, list(examination.outputs.values())
    if not (examination.source == "reference" and code.subject and code.subject.has_forward and holds_vectors(true)):
        return examination
    if not differ_by_phases(code.subject.run(Request.for_outputs(problem)).natural_outputs, true):
        return examination
    doubt = (
        "the subject's vectors have other signs or phases than the reference's, so the two are not compared: "
        "give both one convention, or give a 'graph'"
    )
    ledger.add(Check("forward", "inconclusive"), doubt=doubt)
    return Examination(problem, None, Implementations(code.subject))


def check_mixed_signs(ledger: Ledger, examination: Examination, truth: Truth) -> None:
    """The graph cannot say what such outputs should be, but the subject's gradient must be their slope."""
    if not (examination.subject and any(each.mixes_signs for each in truth.ambiguities)):
        return
    alone, own = (
        Examination(examination.problem, None, Implementations(examination.implementations.subject)),
        ledger.fresh(),
    )
    for each in truth.ambiguities:
        if not each.mixes_signs:
            alone.upstreams = alone.upstreams.only_at(~each.slopes)
    alone.verify(own)
    ledger.merge(own, "without-graph")
