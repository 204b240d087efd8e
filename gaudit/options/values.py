"""The values of options. A reader takes a command's text or a Python value, and raises `ValueError` if it is bad."""

import math
import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gaudit.records.errors import GauditError

if TYPE_CHECKING:
    from gaudit.records.case import SubjectSpec
    from gaudit.records.options import Known

_LONGEST_TIMEOUT = 1e9  # What 0 and `inf` stand for.
_BYTES = {"k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}


def switch(given: object) -> bool:
    if str(given) not in ("True", "False", "1", "0") or isinstance(given, str):  # The text "False" would be true.
        raise ValueError(f"{given!r} is not True or False")
    return bool(given)


def text(given: object) -> str:
    if not isinstance(given, str):
        raise ValueError(f"{given!r} is not text")
    return given


def path(given: object) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise ValueError(f"{given!r} is not a path")
    return Path(given)


def seed(given: object) -> int:
    if not str(given).strip().removeprefix("+").isdecimal():
        raise ValueError(f"'{given}' is not a whole number of 0 or more")
    return int(str(given))


def count(given: object) -> int:
    if not str(given).isdecimal() or int(str(given)) < 1:
        raise ValueError(f"'{given}' is not a whole number of 1 or more")
    return int(str(given))


def known(given: object) -> "Known":
    """A mistake inside the file is a `GauditError`, which can point at its line."""
    from gaudit.spec.known import read_known

    return read_known(path(given))


def dtype(given: object) -> str:
    from gaudit.records.dtypes import INEXACT, dtype_named

    wrong = f"'{given}' is not one of {', '.join(INEXACT)}"
    try:
        name = dtype_named(_name_of(given))
    except GauditError as error:
        raise ValueError(f"{wrong}; {error.hint}" if error.hint else wrong) from None
    if name not in INEXACT:
        raise ValueError(wrong)
    return name


def arithmetic(given: object) -> str:
    from gaudit.records.dtypes import arithmetic_named

    try:
        return arithmetic_named(_name_of(given))
    except GauditError as error:
        raise ValueError(f"{error.message}; {error.hint}") from None


def tolerance(given: object) -> float:
    if not 0 <= (value := _number(given)) < math.inf:
        raise ValueError(f"'{given}' is not a finite number of 0 or more")
    return value


def seconds(given: object) -> float:
    if not (value := _number(given)) >= 0:
        raise ValueError(f"'{given}' is not a number of seconds, or 0 for no limit")
    return min(value, _LONGEST_TIMEOUT) or _LONGEST_TIMEOUT


def size(given: object) -> int:
    match = re.fullmatch(r"(?P<number>\d{1,20}\.?\d*|\.\d+) ?(?:(?P<unit>[kmgt])i?)?b?", str(given).strip().lower())
    count = int(float(match["number"]) * _BYTES.get(match["unit"], 1)) if match else 0
    if count < 1:
        raise ValueError(f"'{given}' is not a size such as 512M or 4GiB")
    return count


def jobs(given: object) -> int | None:
    if (count := str(given)) == "auto":
        return None
    if not count.isdecimal() or int(count) < 1:
        raise ValueError(f"'{given}' is not a number of 1 or more, or auto")
    return int(count)


def shard(given: object) -> tuple[int, int]:
    spelt = "/".join(map(str, given)) if isinstance(given, tuple | list) else str(given)
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", spelt.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ValueError(f"'{spelt}' is not I/N with I from 1 to N, such as 1/4")
    return int(match[1]), int(match[2])


def dimension(given: str | tuple[Any, Any]) -> tuple[str, int]:
    name, count = _pair(given, str.rpartition)
    if not name or not count.isdecimal():
        raise ValueError(f"'{pair_text(given)}' is not NAME=N, such as batch=2")
    return name, int(count)


def input_file(given: str | tuple[Any, Any]) -> tuple[str, Path]:
    name, file = _pair(given if isinstance(given, str) else (given[0], path(given[1])), str.partition)
    if not name or not file:
        raise ValueError(f"'{pair_text(given)}' is not NAME=FILE, such as x=x.npy")
    if not os.path.isfile(expanded := os.path.expanduser(file)):
        raise ValueError(f"there is no file '{file}'")
    return name, Path(expanded)


def pair_text(pair: str | tuple[Any, Any]) -> str:
    return pair if isinstance(pair, str) else f"{pair[0]}={pair[1]}"


def subject(given: object) -> "SubjectSpec":
    """Read `torch`, `jax`, `framework:FILE.py` or `command:PROGRAM`, whose arguments are quoted as in a shell."""
    from gaudit.records.case import SubjectSpec

    match text(given).partition(":"):
        case ("torch" | "jax" as framework, "", ""):
            return SubjectSpec(framework, from_option=True)
        case ("framework", _, file) if file.strip():
            if not os.path.isfile(expanded := os.path.expanduser(file.strip())):
                raise ValueError(f"there is no file '{file}'")
            if not expanded.endswith(".py"):
                raise ValueError(f"'{file}' is not a .py file")
            return SubjectSpec("framework", file=expanded, from_option=True)
        case ("command", _, program) if program.strip():
            return SubjectSpec("command", command=_command(program), from_option=True)
    raise ValueError(f"the subject '{given}' is not torch, jax, framework:FILE.py or command:PROGRAM")


def subject_text(spec: "SubjectSpec") -> str:
    detail = spec.file or shlex.join(spec.command)
    return f"{spec.kind}:{detail}" if detail else spec.kind


def _command(program: str) -> tuple[str, ...]:
    if os.path.isfile(program):  # Its path may hold spaces.
        return (program,)
    words = shlex.shlex(program, posix=True)
    words.whitespace_split, words.commenters = True, ""
    words.escape = words.escape.replace(os.sep, "")  # On Windows a backslash belongs to a path.
    try:
        first, *rest = words
    except ValueError:
        raise ValueError(f"the quotes in '{program}' do not match") from None
    return (os.path.expanduser(first), *rest)


def _pair(given: str | tuple[Any, Any], split: Callable[[str, str], tuple[str, str, str]]) -> tuple[str, str]:
    name, value = split(given, "=")[::2] if isinstance(given, str) else given
    return str(name), str(value)


def _name_of(dtype: object) -> str:
    """NumPy's and JAX's scalar types are classes."""
    return dtype.__name__ if isinstance(dtype, type) else str(dtype)


def _number(given: object) -> float:
    try:
        return float(str(given))
    except ValueError:
        return math.nan
