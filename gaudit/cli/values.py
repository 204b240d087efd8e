"""Reading the values of options. Each reader raises `ValueError`, whose sentence click puts after the option's name."""

import math
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from gaudit.records.errors import GauditError

if TYPE_CHECKING:
    from gaudit.records.case import SubjectSpec

_LONGEST_TIMEOUT = 1e9  # What 0 and `inf` stand for.
_BYTES = {"k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}


def dtype(text: str) -> str:
    from gaudit.records.dtypes import PRECISIONS, dtype_named

    wrong = f"'{text}' is not one of {', '.join(PRECISIONS)}"
    try:
        name = dtype_named(text)
    except GauditError as error:
        raise ValueError(f"{wrong}; {error.hint}" if error.hint else wrong) from None
    if name not in PRECISIONS:
        raise ValueError(wrong)
    return name


def arithmetic(text: str) -> str:
    from gaudit.records.dtypes import arithmetic_named

    try:
        return arithmetic_named(text)
    except GauditError as error:
        raise ValueError(f"{error.message}; {error.hint}") from None


def tolerance(text: str) -> float:
    if not 0 <= (value := _number(text)) < math.inf:
        raise ValueError(f"'{text}' is not a finite number of 0 or more")
    return value


def seconds(text: str) -> float:
    if not (value := _number(text)) >= 0:
        raise ValueError(f"'{text}' is not a number of seconds, or 0 for no limit")
    return min(value, _LONGEST_TIMEOUT) or _LONGEST_TIMEOUT


def size(text: str) -> int:
    match = re.fullmatch(r"(?P<number>\d{1,20}\.?\d*|\.\d+) ?(?:(?P<unit>[kmgt])i?)?b?", text.strip().lower())
    count = int(float(match["number"]) * _BYTES.get(match["unit"], 1)) if match else 0
    if count < 1:
        raise ValueError(f"'{text}' is not a size such as 512M or 4GiB")
    return count


def jobs(text: str) -> int | None:
    if text == "auto":
        return None
    if not text.isdecimal() or int(text) < 1:
        raise ValueError(f"'{text}' is not a number of 1 or more, or auto")
    return int(text)


def shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ValueError(f"'{text}' is not I/N with I from 1 to N, such as 1/4")
    return int(match[1]), int(match[2])


def dimension(text: str) -> tuple[str, int]:
    name, _, count = text.rpartition("=")
    if not name or not count.isdecimal():
        raise ValueError(f"'{text}' is not NAME=N, such as batch=2")
    return name, int(count)


def input_file(text: str) -> tuple[str, Path]:
    name, _, file = text.partition("=")
    if not name or not file:
        raise ValueError(f"'{text}' is not NAME=FILE, such as x=x.npy")
    if not os.path.isfile(path := os.path.expanduser(file)):
        raise ValueError(f"there is no file '{file}'")
    return name, Path(path)


def subject(text: str) -> "SubjectSpec":
    from gaudit.run.settings import subject_named

    try:
        return subject_named(text)
    except GauditError as error:
        raise ValueError(error.message) from None


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
