"""The JSON Schema of the report, from the table of keys and the records' annotations."""

import types
from collections.abc import Mapping
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from gaudit.records.results import Report
from gaudit.report.keys import ABSENT_IN_OLDER_REPORTS, KEYS, VERSION

Schema = dict[str, Any]

_SCALARS: dict[Any, Schema] = {
    str: {"type": "string"},
    int: {"type": "integer"},
    bool: {"type": "boolean"},
    float: {"$ref": "#/$defs/Number"},
    complex: {"type": "array", "items": {"$ref": "#/$defs/Number"}, "minItems": 2, "maxItems": 2},
    types.NoneType: {"type": "null"},
    Any: {},
}


def schema() -> Schema:
    """Unknown keys are valid, so that today's schema accepts the reports of later releases."""
    definitions: Schema = {"Number": {"anyOf": [{"type": "number"}, {"enum": ["nan", "inf", "-inf"]}]}}
    report = _record(Report, definitions)
    version = {"const": VERSION, "description": "Keys are added within a version, and never renamed or dropped."}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "gaudit report",
        "type": "object",
        "required": ["version", *(key for key in report["required"] if key not in ABSENT_IN_OLDER_REPORTS)],
        "properties": {"version": version, **report["properties"]},
        "$defs": definitions,
    }


def _record(record: type, definitions: Schema) -> Schema:
    keys, hints = KEYS[record], get_type_hints(record)
    properties = {}
    for name, meaning in {**keys.always, **keys.when_known}.items():
        hint = hints[name] if name in hints else get_type_hints(getattr(record, name).fget)["return"]
        properties[name] = {"description": meaning, **_describe(hint, definitions, nullable=name in keys.always)}
    return {"type": "object", "required": list(keys.always), "properties": properties}


def _describe(hint: Any, definitions: Schema, nullable: bool = True) -> Schema:
    origin, arguments = get_origin(hint), get_args(hint)
    if hint in KEYS:
        definitions[hint.__name__] = _record(hint, definitions)
        return {"$ref": f"#/$defs/{hint.__name__}"}
    if origin in (Union, types.UnionType):
        options = [_describe(each, definitions) for each in arguments if nullable or each is not types.NoneType]
        return {"anyOf": options} if len(options) > 1 else options[0]
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin is tuple:
        return {"type": "array", "items": _describe(arguments[0], definitions)}
    if origin in (dict, Mapping):
        key, value = arguments
        required = {"required": list(get_args(key))} if get_origin(key) is Literal else {}
        return {"type": "object", **required, "additionalProperties": _describe(value, definitions)}
    return _SCALARS[hint]
