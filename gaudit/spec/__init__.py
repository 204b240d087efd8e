"""Spec files to cases. Nothing here computes a tensor or runs a user's code."""

from gaudit.spec.dump import dump_spec
from gaudit.spec.loader import case_from_mapping, load_model_cases, load_spec
from gaudit.spec.recognition import is_plainly_not_a_spec, models_named_by
from gaudit.spec.schema import spec_schema

__all__ = [
    "case_from_mapping",
    "dump_spec",
    "is_plainly_not_a_spec",
    "load_model_cases",
    "load_spec",
    "models_named_by",
    "spec_schema",
]
