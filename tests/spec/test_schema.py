import json
import re

import pytest
import yaml
from jsonschema import Draft202012Validator

from gaudit.spec.case_keys import CASE_KEYS
from gaudit.spec.recognition import is_plainly_not_a_spec
from gaudit.spec.schema import spec_schema
from gaudit.spec.tensors import TENSOR_KEYS
from tests.spec.support import REPOSITORY

VALIDATOR = Draft202012Validator(spec_schema())
MANUAL = (REPOSITORY / "docs/spec-format.md").read_text(encoding="utf-8")
FILES = [path for folder in ("specs", "examples", "benchmarks") for path in (REPOSITORY / folder).rglob("*.y*ml")]


def violations(text):
    # Through JSON, which makes every key a string, as editors do.
    documents = [json.loads(json.dumps(document)) for document in yaml.load_all(text, yaml.CSafeLoader)]
    return [error.message for document in documents for error in VALIDATOR.iter_errors(document)]


def test_the_schema_is_valid():
    Draft202012Validator.check_schema(json.loads(json.dumps(spec_schema())))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.relative_to(REPOSITORY).as_posix())
def test_every_spec_in_the_repository_validates(path):
    assert is_plainly_not_a_spec(path) or violations(path.read_bytes()) == []


@pytest.mark.parametrize(
    "line",
    [
        "grpah: x",
        "cases: [{edge: true}]",
        "inputs: {x: {shap: [2]}}",
        "inputs: {x: [one, two]}",
        "order: 3",
        "subject: pytorch",
        "subject: {numpy: a, jax: b}",
        "allow: [everything]",
        "expect: {grads: {}}",
        "tolerance: 0.1",
    ],
)
def test_the_schema_rejects_what_the_loader_does(specs, line):
    assert violations(f"graph: x\n{line}")
    assert specs.mistake(f"graph: x\n{line}")


@pytest.mark.parametrize("text", re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL))
def test_the_manuals_examples_load_and_validate(specs, text):
    assert specs.cases(text)
    assert violations(text) == []


def test_the_manual_has_every_key():
    assert [key for key in (*CASE_KEYS, *TENSOR_KEYS) if f"`{key}`" not in MANUAL] == []
