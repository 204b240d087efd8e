"""gaudit and the rule of thumb of kernel authors, given the same PyTorch kernels and references."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import torch

from benchmarks.cases import load
from gaudit.checks.audit import audit
from gaudit.checks.preparation import build
from gaudit.records.case import Case
from gaudit.records.results import CaseResult
from gaudit.subjects.user_code import load_target

CORPUS = Path(__file__).parents[1] / "tests" / "corpus" / "kernels"


def rows(seed: int, keyword: str) -> Iterator[Sequence[str]]:
    right, wrong = (
        [case for case in load(CORPUS / f"{name}.yaml", seed) if keyword in case.id] for name in ("right", "wrong")
    )
    for label, dtypes in (("float32", {"float32"}), ("bfloat16 and float16", {"bfloat16", "float16"})):
        good, bad = ([case for case in cases if case.dtype in dtypes] for cases in (right, wrong))
        for name, changes in (("gaudit, with the reference", {}), ("gaudit, with no reference", {"reference": None})):
            on_good, on_bad = ([audit(case._replace(**changes)) for case in cases] for cases in (good, bad))
            verdicts = ([result.verdict for result in results] for results in (on_good, on_bad))
            passes = [result for case, result in zip(good, on_good, strict=True) if case.dtype != "float16"]
            yield label, name, *_counts(*verdicts), _median_detected(passes)
        verdicts = (["pass" if by_rule_of_thumb(case) else "fail" for case in cases] for cases in (good, bad))
        yield label, "twice PyTorch's own error", *_counts(*verdicts), ""


def by_rule_of_thumb(case: Case) -> bool:
    """The largest error of each gradient may be twice that of the reference in the same dtype, against float64."""
    assert case.subject
    assert case.reference
    kernel, reference = load_target(case.subject).apply, load_target(case.reference)
    inputs, dtype = build(case, {})[0].inputs, getattr(torch, case.dtype or "float64")

    def gradients(function: Any, dtype_of_run: torch.dtype, *settings: Any) -> list[torch.Tensor]:
        tensors = [torch.tensor(each.values).to(dtype_of_run).requires_grad_() for each in inputs.values()]
        output = function(*tensors, *settings)
        upstream = torch.randn(output.shape, generator=torch.Generator().manual_seed(case.seed)).to(dtype)
        return [each.double() for each in torch.autograd.grad(output, tensors, upstream.to(output.dtype))]

    runs = (
        gradients(kernel, dtype, case.args.get("fault")),
        gradients(reference, dtype),
        gradients(reference, torch.float64),
    )
    return all(
        (own - true).abs().max() <= 2 * (plain - true).abs().max() for own, plain, true in zip(*runs, strict=True)
    )


def _counts(on_right: Sequence[str], on_wrong: Sequence[str]) -> list[str]:
    right, wrong = Counter(on_right), Counter(on_wrong)
    undecided = len(on_right) + len(on_wrong) - sum((right + wrong)[verdict] for verdict in ("pass", "fail"))
    return [f"{right['fail']} of {len(on_right)}", f"{wrong['pass']} of {len(on_wrong)}", str(undecided)]


def _median_detected(results: Sequence[CaseResult]) -> str:
    weakest = [max(check.detectable_error or 0 for check in each.checks) for each in results if each.verdict == "pass"]
    return f"{100 * median(weakest):.2g}%" if weakest else ""
