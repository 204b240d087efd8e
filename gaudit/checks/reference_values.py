"""The verified values of a case, for other projects' tests."""

from collections.abc import Iterator

import numpy as np

from gaudit.checks.audit import audit
from gaudit.checks.examination import Examination
from gaudit.checks.truth.truth import Truth
from gaudit.records.case import Case
from gaudit.records.dtypes import Array, complex_dtype, numpy_dtype
from gaudit.records.pairs import natural
from gaudit.records.results import CaseResult


def reference_values(case: Case) -> tuple[CaseResult, dict[str, Array] | None]:
    """Return the case's result and, if it passes, its values: inputs in their own dtypes, results in float64."""
    values: dict[str, Array] = {}
    result = audit(case._replace(require=None), lambda *finished: values.update(_values(*finished)))
    return result, values if result.verdict == "pass" and values else None


def _values(
    examination: Examination, truth: Truth | None, of_literals: dict[str, Array]
) -> Iterator[tuple[str, Array]]:
    if truth is None:
        return
    problem, codomain = truth.problem, truth.function.codomain
    for name, each in problem.inputs.items():
        if not (each.is_weight and problem.model) or name in problem.case.inputs:  # The model holds its own weights.
            yield f"input.{name}", each.natural.astype(numpy_dtype(each.natural_dtype))
    upstreams = {
        name: each.astype(numpy_dtype(complex_dtype(problem.dtype) if each.dtype.kind == "c" else problem.dtype))
        for name, each in codomain.natural(truth.upstreams.stated).items()
    }
    outputs = {
        name: each for name, each in examination.outputs.items() if name in upstreams or each.dtype.kind not in "fc"
    }
    outputs |= codomain.natural(truth.function.value)
    for prefix, tensors in (("upstream", upstreams), ("output", outputs)):
        for name, tensor in tensors.items():
            yield prefix if len(examination.outputs) == 1 else f"{prefix}.{name}", np.array(tensor)
    for name, gradient in (truth.stated_gradients | of_literals).items():
        yield (
            f"grad.{name}",
            natural(np.array(gradient + 0.0), problem.inputs[name].shape),
        )  # Adding zero turns -0 into 0.
