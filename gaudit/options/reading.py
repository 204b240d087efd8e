"""From what a caller gave to `Options`."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from gaudit.options.table import OPTIONS, Option
from gaudit.records.errors import GauditError
from gaudit.records.options import Options

_YES = ("1", "true", "yes", "on")
_NO = ("", "0", "false", "no", "off")


def options_from_python(given: Mapping[str, Any]) -> Options:
    """Validate Python values as the command does its words. None stands for the default."""
    read = {}
    for name, value in given.items():
        try:
            read[name] = None if value is None else _read(OPTIONS[name], value)
        except ValueError as error:
            raise GauditError(f"invalid value for '{name}': {error}") from None
    return options_of(read)


def options_of(read: Mapping[str, Any]) -> Options:
    """Put together values that their readers have accepted."""
    fields: dict[str, Any] = {
        name: gather(value) if (gather := OPTIONS[name].gathers) else value
        for name, value in read.items()
        if value is not None
    }
    options = Options(**fields)
    return options._replace(allow_code=options.allow_code or _code_is_allowed_by_environment())


def _read(option: Option, value: Any) -> Any:
    if option.gathers is dict:
        if not isinstance(value, Mapping):
            raise ValueError(f"{value!r} is not a mapping")
        return list(map(option.read, value.items()))
    if option.gathers is tuple:
        is_several = isinstance(value, Iterable) and not isinstance(value, str)
        return list(map(option.read, value if is_several else [value]))
    return option.read(value)


def _code_is_allowed_by_environment() -> bool:
    setting = os.environ.get("GAUDIT_ALLOW_CODE", "").strip().lower()
    if setting not in (*_YES, *_NO):
        raise GauditError(f"GAUDIT_ALLOW_CODE is '{setting}'", hint="set it to 1 or 0")
    return setting in _YES
