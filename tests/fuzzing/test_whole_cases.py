"""Any case ends in a verdict or a clear error that every report can show, and never in an exception."""

import json
from contextlib import suppress
from typing import get_args

import jsonschema
import pytest
from hypothesis import given, note
from hypothesis import strategies as st

from gaudit.records.errors import GauditError
from gaudit.records.options import Options
from gaudit.records.results import Report, Verdict
from gaudit.report import render, render_flow, report_schema
from gaudit.report.values import encode_values
from gaudit.run import jobs
from gaudit.spec import case_from_mapping
from tests.fuzzing.random_specs import random_spec
from tests.fuzzing.support import fuzz

pytestmark = pytest.mark.filterwarnings("error")
SCHEMA = jsonschema.Draft202012Validator(report_schema())
specs = st.randoms(use_true_random=True).map(random_spec)


def cases_of(spec):
    note(json.dumps(spec))
    with suppress(GauditError):
        yield from case_from_mapping(spec, Options(max_memory=1 << 24))


@fuzz(200)
@given(specs)
def test_check(spec):
    for case in cases_of(spec):
        result, _ = jobs.audit_case(case)
        assert result.verdict in get_args(Verdict)
        if result.verdict in ("fail", "error"):
            assert any(finding.severity == "error" and finding.message for finding in result.findings)
        report = Report(cases=(result,))
        assert all(render(report, format, verbosity=1) for format in ("text", "junit", "html"))
        SCHEMA.validate(json.loads(render(report, "json"), parse_constant=pytest.fail))


@fuzz(80)
@given(specs)
def test_grad_and_flow(spec):
    for case in cases_of(spec):
        result, values = jobs.compute_reference(case)
        if values is not None:
            assert result.verdict == "pass"
            assert all(encode_values(values, format) for format in ("text", "json", "npz", "safetensors"))
        with suppress(GauditError):
            _, flow = jobs.trace_flow(case)
            assert all(render_flow([flow], format) for format in ("text", "json"))
