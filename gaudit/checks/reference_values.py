"""The verified values of a case, for other projects' tests."""

import numpy as np

from gaudit.checks.audit import audit
from gaudit.checks.examination import Examination
from gaudit.checks.witness import Witness
from gaudit.records.case import Case
from gaudit.records.dtypes import Array, numpy_dtype
from gaudit.records.results import CaseResult


def reference_values(case: Case) -> tuple[CaseResult, dict[str, Array] | None]:
    """Return the case's result and, if it passes, its values: inputs in their own dtypes, results in float64."""
    values: dict[str, Array] = {}

    def collect(examination: Examination, witness: Witness) -> None:
        problem, function, upstream = witness.problem, witness.function, witness.upstreams.stated
        for name, each in problem.inputs.items():
            if not (each.is_weight and problem.model) or name in case.inputs:
                values[f"input.{name}"] = each.values.astype(numpy_dtype(each.dtype))
        upstreams = function.codomain.unpack(upstream.astype(numpy_dtype(problem.dtype)))
        is_single = len(examination.outputs) == 1
        outputs = {
            name: each for name, each in examination.outputs.items() if name in upstreams or each.dtype.kind != "f"
        }
        for prefix, tensors in (
            ("upstream", upstreams),
            ("output", outputs | function.codomain.unpack(function.value)),
        ):
            values.update(
                {prefix if is_single else f"{prefix}.{name}": np.array(each) for name, each in tensors.items()}
            )
        values.update({f"grad.{name}": np.array(each + 0.0) for name, each in witness.stated_gradients.items()})

    result = audit(case._replace(require=None), collect)
    return result, values if result.verdict == "pass" and values else None
