"""The benchmark's cases, and their inputs for the peers."""

from pathlib import Path

from gaudit.checks.reference_values import reference_values
from gaudit.records.case import Case
from gaudit.records.dtypes import Array, numpy_dtype
from gaudit.records.options import Options
from gaudit.spec import load_spec


def load(path: Path, seed: int = 0) -> list[Case]:
    cases = []
    for found in load_spec(path, Options(seed=seed, allow_code=True)):
        if not isinstance(found, Case):
            raise SystemExit(f"{found.id}: {found.findings[0].message}")
        cases.append(found)
    return cases


def inputs_of(case: Case) -> tuple[dict[str, Array], list[str]]:
    """Return the inputs at which gaudit audits a case, each in its dtype, and the names of those it differentiates."""
    result, values = reference_values(case._replace(subject=None, args={}))
    if values is None:
        raise SystemExit(f"the graph of {case.id} is {result.verdict}")
    inputs = {name: values[f"input.{name}"] for name in case.inputs}
    dtype = numpy_dtype(case.dtype or "float64")
    typed = {name: each if each.dtype.kind in "iub" else each.astype(dtype) for name, each in inputs.items()}
    return typed, [name for name in inputs if f"grad.{name}" in values]
