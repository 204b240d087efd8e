"""gaudit beside two bounds that kernel authors use, given the same kernels and references."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.cases import load
from gaudit.checks.audit import audit
from gaudit.checks.examination import Examination
from gaudit.checks.preparation import prepared, working_on
from gaudit.records.case import Case
from gaudit.records.dtypes import PRECISIONS, Array, round_to
from gaudit.records.results import CaseResult

CORPUS = Path(__file__).parents[1] / "tests" / "corpus"
RMS_BOUND = 0.005

Bound = Callable[
    [Array, Array, Array], bool
]  # Of a kernel's gradient, the reference's in that dtype, and the true one.


def twice_the_references_error(own: Array, plain: Array, true: Array) -> bool:
    return bool(np.abs(own - true).max() <= 2 * np.abs(plain - true).max())


def within_the_rms_bound(own: Array, plain: Array, true: Array) -> bool:
    return bool(np.linalg.norm(own - true) <= RMS_BOUND * np.linalg.norm(true))


def rows(corpus: str, seed: int, keyword: str, *, as_black_boxes: bool) -> Iterator[Sequence[str]]:
    right, wrong = (
        [case for case in load(CORPUS / corpus / f"{name}.yaml", seed) if case.reference and keyword in case.id]
        for name in ("right", "wrong")
    )
    truths = {"gaudit, with the reference": {}} | ({"gaudit, with none": {"reference": None}} if as_black_boxes else {})
    for label, dtypes in (("float32", {"float32"}), ("bfloat16 and float16", {"bfloat16", "float16"})):
        good, bad = ([case for case in cases if case.dtype in dtypes] for cases in (right, wrong))
        for name, changes in truths.items():
            on_good, on_bad = ([audit(case._replace(**changes)) for case in cases] for cases in (good, bad))
            verdicts = ([result.verdict for result in results] for results in (on_good, on_bad))
            passes = [result for case, result in zip(good, on_good, strict=True) if case.dtype != "float16"]
            yield corpus, label, name, *_counts(*verdicts), _median_detected(passes)
        bounds: dict[str, Bound] = {"twice the reference's largest error": twice_the_references_error}
        bounds |= {} if label == "float32" else {f"an RMS error of {RMS_BOUND:.1%}": within_the_rms_bound}
        gradients = [[gradients_of(case) for case in cases] for cases in (good, bad)]
        for name, holds in bounds.items():
            verdicts = (
                ["pass" if all(holds(*each) for each in case) else "fail" for case in cases] for cases in gradients
            )
            yield corpus, label, name, *_counts(*verdicts), ""


def gradients_of(case: Case) -> list[tuple[Array, ...]]:
    """For each input, the three gradients that a `Bound` takes, under a normal upstream."""
    with working_on(case), prepared(case) as parts:
        examination = Examination(*parts)
        assert examination.subject
        true, dtype = examination.function, examination.problem.dtype
        upstream = round_to(np.random.default_rng(case.seed).standard_normal((1, true.codomain.size)), dtype)
        found = [each.gradients(upstream)[0] for each in (examination.subject, true.in_dtype(PRECISIONS[dtype]), true)]
        return [tuple(each[part] for each in found) for part in true.domain.slices.values()]


def _counts(on_right: Sequence[str], on_wrong: Sequence[str]) -> list[str]:
    right, wrong = Counter(on_right), Counter(on_wrong)
    undecided = len(on_right) + len(on_wrong) - sum((right + wrong)[verdict] for verdict in ("pass", "fail"))
    return [f"{right['fail']} of {len(on_right)}", f"{wrong['pass']} of {len(on_wrong)}", str(undecided)]


def _median_detected(results: Sequence[CaseResult]) -> str:
    weakest = [max(check.detectable_error or 0 for check in each.checks) for each in results if each.verdict == "pass"]
    return f"{100 * median(weakest):.2g}%" if weakest else ""
