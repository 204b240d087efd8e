"""Strict JSON, for scripts."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gaudit.records.flow import Flow
from gaudit.records.results import CaseResult, Report
from gaudit.report.escaping import encodable
from gaudit.report.keys import KEYS, VERSION

_dump = json.JSONEncoder(allow_nan=False).encode


def report_json(report: Report) -> str:
    head = {name: getattr(report, name) for name in _names(report) if name != "cases"}
    return _document(head, report.cases)


def flows_json(flows: Sequence[Flow]) -> str:
    return _document({}, flows)


def plain(value: Any, text: Callable[[str], str] = encodable) -> Any:
    """Return records and what they hold as JSON's own types, with every string passed through `text`."""
    if isinstance(value, str):
        return text(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, complex):
        return plain([value.real, value.imag])
    if value is None or isinstance(value, int):
        return value
    if type(value) in KEYS:
        return {name: plain(getattr(value, name), text) for name in _names(value)}
    if isinstance(value, list | tuple):
        return [plain(item, text) for item in value]
    if isinstance(value, Mapping):
        return {text(str(key)): plain(item, text) for key, item in value.items()}
    if isinstance(value, np.generic | np.ndarray):
        return plain(value.tolist(), text)
    return text(str(value))


def _names(record: Any) -> list[str]:
    keys = KEYS[Report if isinstance(record, Report) else type(record)]
    return [*keys.always, *(name for name in keys.when_known if _is_known(name, getattr(record, name)))]


def _is_known(name: str, value: Any) -> bool:
    if name == "changes":  # That there is none is an answer too.
        return value is not None
    return bool(value) or (value == 0 and value is not False and name not in ("line", "column"))


def _document(head: Mapping[str, Any], cases: Sequence[CaseResult | Flow]) -> str:
    """Give each case a line: that suits `grep` and `diff`, and only one case at a time is held twice."""
    members = "".join(f'  "{key}": {_dump(plain(value))},\n' for key, value in {"version": VERSION, **head}.items())
    lines = ",".join(f"\n    {_dump(plain(case))}" for case in cases)
    return f'{{\n{members}  "cases": [{lines}\n  ]\n}}\n'
