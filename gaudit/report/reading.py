"""A JSON report back into records, by the table of keys and the records' annotations. Unknown keys are passed over."""

import json
import types
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from gaudit.options.spelling import words_of_run
from gaudit.records.errors import GauditError, Location
from gaudit.records.results import Report
from gaudit.report.keys import ABSENT_IN_OLDER_REPORTS, KEYS, VERSION

_HINT = "write one with: gaudit check ... -o report.json"
_NOUNS = {str: "text", int: "a whole number", bool: "true or false", list: "a list", dict: "an object"}
_LONGEST_TIME = 1e12
_hints_of = cache(get_type_hints)


class _Misfit(Exception):
    def __init__(self, place: str, problem: str) -> None:
        super().__init__(f"{place.removeprefix('.') or 'it'} {problem}")


def read_report(path: Path) -> Report:
    data, place = _load(path), Location(str(path))
    if not isinstance(data, dict) or not {"version", "summary", "cases"} <= data.keys():
        raise GauditError("this is not a report of gaudit", place, _HINT)
    if data["version"] != VERSION:
        raise GauditError(f"this gaudit reads only reports of version {VERSION}", place, "install a newer gaudit")
    if "changes" in data:
        raise GauditError("this report holds only what changed", place, "give the report that it was made from")
    try:
        report: Report = _read(data, Report, "")
    except _Misfit as misfit:
        raise GauditError(f"this report is damaged: {misfit}", place) from None
    if {verdict: number for verdict, number in report.summary.items() if number} != _counts(data["summary"]):
        raise GauditError("this report is damaged: its summary does not count its cases", place)
    if untimed := [at for at, case in enumerate(report.cases) if not 0 <= case.seconds < _LONGEST_TIME]:
        raise GauditError(f"this report is damaged: cases[{untimed[0]}].seconds is not a time", place)
    options = report.run.options if report.run else {}
    # The first release did not record its options, and then only `ok` shows that it let such cases through.
    was_lenient = options.get("allow_inconclusive") is True or data["ok"] is True
    return report._replace(
        seconds=sum(case.seconds for case in report.cases),
        allow_inconclusive=was_lenient,
        repeat_options=words_of_run(report.run) if report.run else None,
    )


def _counts(summary: Any) -> dict[str, Any]:
    return {verdict: number for verdict, number in summary.items() if number} if isinstance(summary, dict) else {}


def _load(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise GauditError(f"cannot read the file: {str(error.strerror).lower()}", Location(str(path))) from None
    except json.JSONDecodeError as error:
        place = Location(str(path), error.lineno, error.colno)
        raise GauditError(f"this is not valid JSON: {error.msg.lower()}", place, _HINT) from None
    except (ValueError, RecursionError):
        raise GauditError("this is not a JSON report", Location(str(path)), _HINT) from None


def _read(value: Any, hint: Any, place: str) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if hint in KEYS:
        return _record(_typed(value, dict, place), hint, place)
    if origin in (Union, types.UnionType):
        if value is None and types.NoneType in arguments:
            return None
        if complex in arguments and isinstance(value, list) and len(value) == 2:
            return complex(*(_number(part, place) for part in value))
        return _read(value, arguments[0], place)
    if origin is Literal:
        if value not in arguments:
            raise _Misfit(place, f"is not one of {', '.join(arguments)}")
        return value
    if origin is tuple:
        return tuple(_read(item, arguments[0], f"{place}[{at}]") for at, item in enumerate(_typed(value, list, place)))
    if origin is Mapping:
        return {key: _read(item, arguments[1], f"{place}.{key}") for key, item in _typed(value, dict, place).items()}
    return value if hint is Any else _number(value, place) if hint is float else _typed(value, hint, place)


def _record(members: dict[str, Any], record: Any, place: str) -> Any:
    keys, hints = KEYS[record], _hints_of(record)
    for name in keys.always:
        if name not in members and name not in ABSENT_IN_OLDER_REPORTS:
            raise _Misfit(place, f"has no '{name}'")
    names = (name for name in (*keys.always, *keys.when_known) if name in members and name in record._fields)
    return record(**{name: _read(members[name], hints[name], f"{place}.{name}") for name in names})


def _typed(value: Any, kind: type, place: str) -> Any:
    if type(value) is not kind:
        raise _Misfit(place, f"is not {_NOUNS[kind]}")
    return value


def _number(value: Any, place: str) -> float:
    if type(value) not in (int, float) and value not in ("nan", "inf", "-inf"):
        raise _Misfit(place, "is not a number")
    return float(str(value))  # A huge integer becomes infinite, where float() would raise.
