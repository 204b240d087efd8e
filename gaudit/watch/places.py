"""Where in the program's source a backward pass and its caller are, and which of its modules are safe to import."""

import ast
import inspect
import linecache
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from functools import cache
from types import FrameType
from typing import Any

from gaudit.records.errors import Location
from gaudit.watch import orders
from gaudit.watch.calls import Surroundings
from gaudit.watch.ways import innermost

_MACHINERY = ("gaudit", "torch", "jax", "jaxlib", "contextlib", "runpy")
_LIBRARIES = tuple(sysconfig.get_path(key) for key in ("stdlib", "purelib", "platlib"))
_MAIN_GUARDS = ("__name__ == '__main__'", "'__main__' == __name__")

_at_work: set[str] = set()  # The files whose import would make a watched call again.


def is_frameworks_own(function: Any) -> bool:
    """By the code's own globals, since a decorator may lend it another's `__module__`."""
    function = innermost(function)
    module = getattr(function, "__globals__", {}).get("__name__") or getattr(function, "__module__", "")
    return str(module).partition(".")[0] in _MACHINERY


def place_of(function: Any) -> Location:
    """The line of the `def`, below any decorators."""
    function = innermost(function)
    code = getattr(function if inspect.isroutine(function) else type(function).__call__, "__code__", None)
    if code is None:
        return Location("<built-in>")
    definitions = (node for node in ast.walk(_tree(code.co_filename)) if isinstance(node, ast.FunctionDef))
    decorated = (
        node for node in definitions if any(each.lineno == code.co_firstlineno for each in node.decorator_list)
    )
    return _location(code.co_filename, next((node.lineno for node in decorated), code.co_firstlineno))


def find_caller() -> Location | None:
    """The innermost line of the user's own code, or else of a package's. Notes which modules are running, too."""
    frames = list(_frames())
    for frame in frames:
        if frame.f_code.co_name == "<module>" and not _is_under_main_guard(frame):
            _at_work.add(frame.f_code.co_filename)
    own = (frame for frame in frames if not is_installed(frame.f_code.co_filename))
    caller = next(own, frames[0] if frames else None)
    return caller and _location(caller.f_code.co_filename, caller.f_lineno)


def is_installed(file: str) -> bool:
    return file.startswith((*_LIBRARIES, "<frozen")) or "site-packages" in file or "dist-packages" in file


def is_at_work(module: Any) -> bool:
    """Whether importing the module would run the program's work again: its own top level, or its package's."""
    package = getattr(module, "__package__", None)
    is_package_at_work = bool(package and package != module.__name__ and is_at_work(sys.modules.get(package)))
    return getattr(module, "__file__", None) in _at_work or is_package_at_work


def can_import(name: str) -> bool:
    """Whether another process with this import path gets the same module by this name, and does no work for it."""
    return name != "__main__" and name in sys.modules and not is_at_work(sys.modules[name]) and _is_on_path(name)


def main_guards(file: str) -> list[ast.If]:
    return [node for node in _tree(file).body if isinstance(node, ast.If) and ast.unparse(node.test) in _MAIN_GUARDS]


def surroundings() -> Surroundings:
    changed = {name: value for name, value in os.environ.items() if orders.environment.get(name) != value}
    path = tuple(map(os.path.abspath, sys.path))
    return Surroundings(os.getcwd(), path, changed, imported_for_effect(), dict(_plain_variables()))


def imported_for_effect() -> tuple[str, ...]:
    """The modules that the running files import and never name again, such as one that patches or loads a kernel."""
    conftests = [module for name, module in list(sys.modules.items()) if name.rpartition(".")[2] == "conftest"]
    files = [*(str(each.__file__) for each in conftests), *reversed([each.f_code.co_filename for each in _frames()])]
    names = (name for file in dict.fromkeys(files) if not is_installed(file) for name in _unused_imports(file))
    return tuple(name for name in dict.fromkeys(names) if name not in sys.stdlib_module_names and can_import(name))


def is_users_own(module: Any) -> bool:
    names = getattr(module, "__dict__", {})  # A lazy module would answer `getattr` with an import.
    is_ours = str(names.get("__name__")).partition(".")[0] in _MACHINERY
    return not is_ours and not is_installed(names.get("__file__") or "<frozen>")


def _plain_variables() -> Iterator[tuple[tuple[str, str], dict[str, Any]]]:
    """A flag that the program has set on a module or a class may choose the kernel, and a new import would lose it."""
    for name, module in list(sys.modules.items()):
        if name not in ("__main__", "__mp_main__") and is_users_own(module):
            classes = {key: each for key, each in vars(module).items() if isinstance(each, type)}
            owners = {"": module} | {key: each for key, each in classes.items() if each.__module__ == name}
            for key, owner in owners.items():
                plain = {each: value for each, value in vars(owner).items() if type(value) in (bool, int, float, str)}
                yield (name, key), {each: value for each, value in plain.items() if not each.startswith("__")}


def _is_on_path(name: str) -> bool:
    top = name.partition(".")[0]
    finders = (each for each in sys.meta_path if "pytest" not in type(each).__module__)  # Asking that one warns.
    found = next(filter(None, (finder.find_spec(top, None) for finder in finders)), None)
    loaded = getattr(sys.modules.get(top), "__file__", None)
    return found is not None and (not found.has_location or _is_same_file(found.origin, loaded))


def _is_same_file(first: str | None, second: str | None) -> bool:
    return bool(first and second and os.path.realpath(first) == os.path.realpath(second))


@cache
def _unused_imports(file: str) -> list[str]:
    nodes = list(ast.walk(_tree(file)))
    used = {node.id for node in nodes if isinstance(node, ast.Name)}
    aliases = (alias for node in nodes if isinstance(node, ast.Import) for alias in node.names)
    return [alias.name for alias in aliases if (alias.asname or alias.name.partition(".")[0]) not in used]


def _is_under_main_guard(frame: FrameType) -> bool:
    guards = main_guards(frame.f_code.co_filename)
    return any(node.lineno <= frame.f_lineno <= (node.body[-1].end_lineno or 0) for node in guards)


def _frames() -> Iterator[FrameType]:
    for frame, _ in traceback.walk_stack(sys._getframe()):
        is_ours = os.path.dirname(frame.f_code.co_filename) == os.path.dirname(__file__)
        if not is_ours and str(frame.f_globals.get("__name__")).partition(".")[0] not in _MACHINERY:
            yield frame


@cache
def _tree(file: str) -> ast.Module:
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):  # The file has changed since it was loaded.
        return ast.Module([], [])


def _location(file: str, line: int) -> Location:
    text = linecache.getline(file, line).rstrip()
    return Location(
        file if file.startswith("<") else os.path.abspath(file), line, len(text) - len(text.lstrip()) + 1, text
    )
