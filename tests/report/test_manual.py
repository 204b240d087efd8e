"""docs/reports.md, against the product."""

import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema

from gaudit.report import report_schema
from gaudit.report.keys import KEYS

MANUAL = (Path(__file__).parents[2] / "docs" / "reports.md").read_text(encoding="utf-8")


def block(language):
    return re.search(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)[1]


def test_its_example_is_what_a_run_prints_and_that_run_fits_the_schema(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("masked.yaml").write_text(block("yaml"))
    command = [sys.executable, "-m", "gaudit", "check", "masked.yaml", "-o", "report.json"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.stdout.startswith(block("text"))
    jsonschema.validate(json.loads(Path("report.json").read_text()), report_schema())


def test_it_names_every_json_key():
    names = {name for keys in KEYS.values() for name in (*keys.always, *keys.when_known)}
    assert names <= set(re.findall(r"`(\w+)`", MANUAL))
