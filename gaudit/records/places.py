"""Where a Python function is written. A watched program loads this, so it needs only the standard library."""

import inspect
import linecache
import os
import re
import sysconfig
from functools import partial
from typing import Any

from gaudit.records.errors import Location

_LINES_OF_DECORATORS = 20
_LIBRARIES = tuple(sysconfig.get_path(key) for key in ("stdlib", "purelib", "platlib"))


def is_installed(file: str) -> bool:
    """Whether the file is Python's or a package's, and so not the user's own."""
    return file.startswith((*_LIBRARIES, "<frozen")) or "site-packages" in file or "dist-packages" in file


def innermost(function: Any) -> Any:
    """The function that someone wrote, behind its decorators and partial applications."""
    function = inspect.unwrap(function)
    return innermost(function.func) if isinstance(function, partial) else function


def place_of(function: Any) -> Location:
    """The line of the `def`, below any decorators."""
    function = innermost(function)
    code = getattr(function if inspect.isroutine(function) else type(function).__call__, "__code__", None)
    if code is None:
        return Location("<built-in>")
    file, first = code.co_filename, code.co_firstlineno
    definition = re.compile(rf"\s*def {re.escape(code.co_name)}\b")
    below = range(first, first + _LINES_OF_DECORATORS)
    return line_at(file, next((line for line in below if definition.match(linecache.getline(file, line))), first))


def line_at(file: str, line: int) -> Location:
    text = linecache.getline(file, line).rstrip()
    return Location(
        file if file.startswith("<") else os.path.abspath(file), line, len(text) - len(text.lstrip()) + 1, text
    )
