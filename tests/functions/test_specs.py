"""The audits in specs/functions cover the library, and honest kernels pass where the reference has digits to spare."""

import re
from pathlib import Path

import pytest

from gaudit.checks.audit import audit
from gaudit.functions.registry import all_functions, find
from gaudit.records.options import Options
from gaudit.spec import case_from_mapping, load_spec
from tests.functions.support import case_of

SPECS = sorted((Path(__file__).parents[2] / "specs" / "functions").glob("*.yaml"))


@pytest.mark.parametrize("path", SPECS, ids=lambda path: path.stem)
def test_the_specs_pass(path):
    verdicts = {case.name: audit(case).verdict for case in load_spec(path, Options())}
    assert verdicts == dict.fromkeys(verdicts, "pass")


def functions_without_a_spec():
    text = "".join(path.read_text() for path in SPECS)
    named = {*re.findall(r"name: (\w+)", text), *re.findall(r"(\w+)\(", text)}
    return [name for name in all_functions() if name not in named]


@pytest.mark.parametrize("name", functions_without_a_spec())
def test_a_function_without_a_spec_passes_an_audit_of_its_first_sample(name):
    assert audit(case_of(find(name).samples[0])).verdict == "pass"


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("subject", "graph", "x"),
    [
        ("torch", "std(x, axis=1)", {"shape": [20, 2]}),
        ("torch", "var(x, axis=1)", {"shape": [4, 8], "fill": "normal * 0.1 + 20"}),
        ("torch", "log_softmax(x, axis=1)", {"shape": [1, 2000], "fill": "normal * 0.01"}),
        ("torch", "gelu(x) + gelu(x, 'tanh') + elu(x)", {"shape": [50], "range": [-12, 2]}),
        ("jax", "erfc(x)", {"shape": [50], "range": [4, 9]}),
    ],
)
def test_honest_float32_kernels_pass(subject, graph, x):
    (case,) = case_from_mapping({"graph": graph, "inputs": {"x": x}, "subject": subject, "dtype": "float32"}, Options())
    assert audit(case).verdict == "pass"


@pytest.mark.parametrize(
    ("output", "verdict"),
    [
        ("mean((x - cast(mean(x), 'float32')) ** 2)", "pass"),
        ("cast(mean(x * x), 'float32') - cast(mean(x) ** 2, 'float32')", "fail"),
    ],
)
def test_the_bound_still_rejects_a_variance_that_cancels(output, verdict):
    spec = {
        "graph": "var(x)",
        "inputs": {"x": {"shape": [8], "fill": "normal * 0.01 + 20"}},
        "dtype": "float32",
        "expect": {"output": output},
    }
    (case,) = case_from_mapping(spec, Options())
    assert audit(case).verdict == verdict
