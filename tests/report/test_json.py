import json
import math
from typing import get_type_hints

import jsonschema
import numpy as np
import pytest

from gaudit.report import render, report_schema
from gaudit.report.keys import KEYS
from tests.report.support import awkward_everywhere, every_kind, failing, passing, report_of, result


def document(report):
    return json.loads(render(report, "json"), parse_constant=pytest.fail)


def test_the_least_keys_are_always_present():
    report = document(report_of(result("bare")))
    assert report["version"] == 1
    assert report["summary"] == {"pass": 1, "fail": 0, "inconclusive": 0, "error": 0, "xfail": 0, "skip": 0}
    identity = {"id": "a.yaml::bare", "file": "a.yaml", "name": "bare", "params": {}}
    assert report["cases"] == [{**identity, "verdict": "pass", "seconds": 0, "checks": [], "findings": []}]
    (mistake,) = document(every_kind())["cases"][3]["findings"]
    assert (mistake["input"], mistake["node"]) == (None, None)


def test_the_evidence_is_there_and_strict():
    (finding,) = document(report_of(failing("a")))["cases"][0]["findings"]
    assert finding["location"] == {"file": "a.yaml", "line": 4, "column": 10}
    assert finding["worst"][1] == {"position": [0, 0], "actual": "nan", "reference": "-inf", "bound": 1e-15}
    assert "edge" not in finding


def test_a_count_of_zero_is_kept_and_pictures_are_not():
    cases = document(every_kind())["cases"]
    assert cases[0]["checks"][0]["wrong"] == 0
    assert cases[1]["checks"] == [{"kind": "numeric", "input": "x", "verdict": "fail"}]


def test_the_run_describes_itself():
    report = document(every_kind())
    assert (report["ok"], report["complete"], report["passed_over"]) == (False, True, 2)
    assert report["patterns"][0]["rule"] == "m even and n > 4"
    assert document(report_of(passing("a"), complete=False))["complete"] is False


def test_sweep_values_of_any_type():
    params = {"a": (np.int64(2), 3), "b": np.float64(math.inf), "c": None, "d": {1: np.float32(0.5)}, "e": True}
    (case,) = document(report_of(result("a", params=params)))["cases"]
    assert case["params"] == {"a": [2, 3], "b": "inf", "c": None, "d": {"1": 0.5}, "e": True}


def test_text_survives_except_for_lone_surrogates():
    assert render(awkward_everywhere(), "json").isascii()
    assert document(report_of(result("\x1b\n\U0001f600\udc80")))["cases"][0]["name"] == "\x1b\n\U0001f600\\udc80"


@pytest.mark.parametrize("report", [every_kind(), awkward_everywhere(), report_of()])
def test_reports_fit_the_schema(report):
    jsonschema.validate(document(report), report_schema())


@pytest.mark.parametrize(
    "damage",
    [
        lambda report: report.update(version=2),
        lambda report: report["summary"].pop("xfail"),
        lambda report: report["cases"][0].update(verdict="fine"),
        lambda report: report["cases"][0]["checks"][0].pop("input"),
        lambda report: report["cases"][0]["findings"][0]["worst"][0].update(actual="NaN"),
    ],
)
def test_the_schema_rejects_damage(damage):
    report = document(report_of(failing("a")))
    damage(report)
    assert not jsonschema.Draft202012Validator(report_schema()).is_valid(report)


def test_each_field_of_a_record_is_a_key_or_left_out_on_purpose():
    left_out = {
        f"{record.__name__}.{name}"
        for record, keys in KEYS.items()
        for name in get_type_hints(record)
        if name not in {*keys.always, *keys.when_known}
    }
    figures = {"Check.picture", "Check.error_by_step", "CaseResult.profile", "Location.source"}
    for_text = {
        "Report.seconds",
        "Report.absent_shards",
        "Report.allow_inconclusive",
        "Report.repeat_options",
        "Report.json_specs",
        "Report.from_python",
        "Report.program",
        "Report.command",
    }
    assert left_out == figures | for_text
