"""What is left to ask of a subject whose outputs hang on the signs that a decomposition leaves open."""

from copy import copy

from gaudit.checks.examination import Examination
from gaudit.checks.ledger import Ledger
from gaudit.checks.truth.truth import Truth
from gaudit.checks.truth.widest import widest_black_box
from gaudit.records.findings import Finding
from gaudit.records.results import Check
from gaudit.subjects.aligned import Anchored


def check_open_signs(ledger: Ledger, examination: Examination, truth: Truth) -> None:
    _remark_on_other_signs(ledger, examination)
    _difference_mixed_signs(ledger, examination, truth)


def _remark_on_other_signs(ledger: Ledger, examination: Examination) -> None:
    subject, factors = examination.implementations.subject, examination.factors
    if not (factors and examination.case.reference and isinstance(subject, Anchored)):
        return
    if not subject.has_other_signs(examination.problem):
        return
    message = "the subject's orthonormal vectors have other signs than the reference's"
    if factors.values is None and factors.rows is None:  # They may be a rotation, whose signs are not open.
        doubt = f"{message}: if they come from a decomposition, return all of its factors, or give a 'graph'"
        ledger.add(Check("forward", "inconclusive"), doubt=doubt)
    else:
        ledger.note(Finding("unchecked", "note", f"{message}, which a decomposition leaves open"))


def _difference_mixed_signs(ledger: Ledger, examination: Examination, truth: Truth) -> None:
    """The graph cannot say what such outputs should be, but the subject's gradient must be their slope."""
    if not (examination.subject and any(each.mixes_signs for each in truth.ambiguities)):
        return
    alone, own = copy(examination), ledger.fresh()
    alone.source, alone.function = "subject", widest_black_box(examination.subject)
    for each in truth.ambiguities:
        if not each.mixes_signs:
            alone.upstreams = alone.upstreams.only_at(~each.slopes)
    alone.verify(own)
    ledger.merge(own, "without-graph")
