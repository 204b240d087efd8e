"""Whole audits of the examples, of a deep model, and of the frameworks themselves."""

import random
from contextlib import nullcontext
from pathlib import Path

import pytest

from gaudit.checks.audit import audit
from gaudit.records.case import SubjectSpec
from gaudit.records.dtypes import PRECISIONS
from gaudit.records.options import Options
from gaudit.spec import load_spec
from gaudit.spec.known import read_known, with_known
from tests.subjects.frameworks.support import quick_jax_compiler

HERE = Path(__file__).parent
ROOT = HERE.parents[2]


def cases_in(folder, **options):
    paths = sorted(folder.glob("*.yaml"))
    return [case for path in paths for case in load_spec(path, Options(allow_code=True, **options))]


def name_of(case):
    return case.id.partition("::")[2]


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, marks=[] if case.dtype == "bfloat16" else [pytest.mark.slow])
        for folder in ("examples/torch_function", "examples/jax_custom_vjp")
        for case in cases_in(ROOT / folder)
    ],
    ids=name_of,
)
def test_the_examples(case):
    assert audit(case._replace(xfail=None)).verdict == ("fail" if case.xfail else "pass")


@pytest.mark.parametrize("case", cases_in(ROOT / "specs/frameworks"), ids=name_of)
def test_the_engine_is_right_where_a_framework_is_wrong(case):
    assert audit(case._replace(xfail=None)).verdict == "fail"
    assert audit(case._replace(xfail=None, subject=None)).verdict == "pass"


@pytest.mark.parametrize(
    "case",
    [pytest.param(case, marks=[pytest.mark.slow] if case.reference else []) for case in cases_in(HERE / "transformer")],
    ids=name_of,
)
def test_two_transformer_layers_in_bfloat16(case):
    result = audit(case)
    assert result.verdict == ("fail" if case.args["wrong"] else "pass")
    assert not [finding for finding in result.findings if finding.code == "forward-mismatch"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "dtype"), [*(("torch", dtype) for dtype in PRECISIONS), ("jax", "float64"), ("jax", "float32")]
)
def test_the_frameworks_raise_no_false_alarm(kind, dtype):
    options = {"dtype": dtype, "subject": SubjectSpec(kind, from_option=True)}
    cases = cases_in(ROOT / "specs/functions", **options)
    if (kind, dtype) != ("torch", "float64"):  # That one tries every function. The others take a sample of all.
        count = 250 if kind == "torch" else 42 if dtype == "float64" else 14  # JAX compiles for every shape.
        cases = random.Random(dtype).sample(cases + cases_in(ROOT / "specs/sweeps", **options), count)
    known = Options(known=read_known(ROOT / f"examples/frameworks/known/{kind}.yaml"))
    cases = [with_known(case, known) for case in cases]
    with quick_jax_compiler() if dtype == "float64" else nullcontext():  # float32 gets the code that users get.
        verdicts = {case.id: audit(case).verdict for case in cases}
    alarms = {name for name, verdict in verdicts.items() if verdict not in ("pass", "skip", "xfail")}
    assert not alarms
    is_half = dtype.endswith("float16")  # Those have no complex numbers, and no decompositions.
    assert list(verdicts.values()).count("skip") <= len(verdicts) / (3 if is_half else 10)


def test_what_jax_lacks_in_a_half_type_is_a_skip():
    options = Options(dtype="bfloat16", subject=SubjectSpec("jax", from_option=True))
    cases = load_spec(ROOT / "specs/functions/decompositions.yaml", options)
    assert audit(next(case for case in cases if case.name == "matrix_exp")).verdict == "skip"
