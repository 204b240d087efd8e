"""The JSON Schema of a spec, from the loader's own tables of keys."""

import copy
from typing import Any

from gaudit.spec import keys
from gaudit.spec.case_keys import CASE_KEYS
from gaudit.spec.keys import any_of, defined, list_of, object_of
from gaudit.spec.tensors import TENSOR_KEYS


def spec_schema() -> dict[str, Any]:
    case = object_of(CASE_KEYS)
    cases = {"description": "Several cases. The file's other keys are their defaults.", **list_of(defined("case"))}
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "gaudit spec",
        "description": "One case, or a list of cases and their defaults.",
        **case,
        "properties": {**case["properties"], "cases": {**cases, "minItems": 1}},
        "$defs": {
            "case": case,
            "tensor": any_of(defined("numbers"), object_of(TENSOR_KEYS)),
            "numbers": any_of(keys.NUMBER, keys.COMPLEX, keys.BOOLEAN, list_of(defined("numbers"))),
        },
    }
    return copy.deepcopy(schema)
