from pathlib import Path

import yaml

from gaudit.checks.audit import audit
from gaudit.checks.edges.kinds import KINDS
from gaudit.records.case import SubjectSpec
from gaudit.records.options import Options
from gaudit.spec import case_from_mapping, load_spec

ROOT = Path(__file__).parents[2]
CORPUS = ROOT / "tests" / "corpus"


def case_of(graph=None, inputs=None, **keys):
    keys = {"graph": graph, "inputs": yaml.safe_load(inputs) if isinstance(inputs, str) else inputs, **keys}
    (case,) = case_from_mapping(
        {key: value for key, value in keys.items() if value is not None}, Options(allow_code=True)
    )
    return case


def audited(graph=None, inputs=None, **keys):
    return audit(case_of(graph, inputs, **keys))


def only(*kinds, **keys):
    """A value of `edges` that tries just these kinds."""
    return {"skip": [kind for kind in KINDS if kind not in kinds], **keys}


def numpy_subject(function):
    return SubjectSpec("numpy", function)


def torch_subject(function):
    return SubjectSpec("torch", function)


def cases_in(path, **options):
    return list(load_spec(path, Options(allow_code=True, **options)))


def codes(result, severity="error"):
    return [finding.code for finding in result.findings if finding.severity == severity]


def check_of(result, kind):
    return next(check for check in result.checks if check.kind == kind)
