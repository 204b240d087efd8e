"""Whose code a function is, which line called it, and which of the program's modules a saved spec may import."""

import ast
import linecache
import sys
from functools import cache
from types import FrameType
from typing import Any, NamedTuple, TypeAlias

from gaudit.records.errors import Location
from gaudit.records.places import innermost, is_installed, line_at

_MACHINERY = ("gaudit", "torch", "jax", "jaxlib", "contextlib", "runpy", "sitecustomize")
_MAIN_GUARDS = ("__name__ == '__main__'", "'__main__' == __name__")


class Frame(NamedTuple):
    file: str
    line: int
    is_top_level: bool


Stack: TypeAlias = tuple[Frame, ...]  # The innermost first, without the frameworks' frames.


def is_frameworks_own(function: Any) -> bool:
    """By the code's own globals, since a decorator may lend it another's `__module__`."""
    function = innermost(function)
    module = str(getattr(function, "__globals__", {}).get("__name__") or getattr(function, "__module__", ""))
    return module.partition(".")[0] in _MACHINERY and not module.startswith("jax.experimental.")


def current_stack(start: FrameType | None = None) -> Stack:
    frames, frame = [], start or sys._getframe().f_back
    while frame:
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _MACHINERY:
            frames.append(Frame(frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name == "<module>"))
        frame = frame.f_back
    return tuple(frames)


def find_caller(stack: Stack | None = None) -> Location | None:
    """The innermost line of the user's own code, or else of a package's."""
    stack = current_stack() if stack is None else stack
    caller = next((frame for frame in stack if not is_installed(frame.file)), stack[0] if stack else None)
    return caller and line_at(caller.file, caller.line)


def is_at_work(module: Any, stack: Stack) -> bool:
    """Whether importing the module would make the call again: by its own top level, or by its package's."""
    package = getattr(module, "__package__", None)
    if package and package != module.__name__ and is_at_work(sys.modules.get(package), stack):
        return True
    frames = (each for each in stack if each.is_top_level and each.file == getattr(module, "__file__", None))
    return any(not _is_under_main_guard(frame) for frame in frames)


def main_guards(file: str) -> list[ast.If]:
    return [node for node in _tree(file).body if isinstance(node, ast.If) and ast.unparse(node.test) in _MAIN_GUARDS]


def imported_for_effect(stack: Stack) -> list[str]:
    """The modules that the calling files import and never name again, such as one that patches or loads a kernel."""
    conftests = [module for name, module in list(sys.modules.items()) if name.rpartition(".")[2] == "conftest"]
    files = [*(str(each.__file__) for each in conftests), *(frame.file for frame in reversed(stack))]
    names = (name for file in dict.fromkeys(files) if not is_installed(file) for name in _unused_imports(file))
    loaded = (name for name in dict.fromkeys(names) if name in sys.modules and name not in sys.stdlib_module_names)
    return [name for name in loaded if not is_at_work(sys.modules[name], stack)]


def _unused_imports(file: str) -> list[str]:
    nodes = list(ast.walk(_tree(file)))
    used = {node.id for node in nodes if isinstance(node, ast.Name)}
    aliases = (alias for node in nodes if isinstance(node, ast.Import) for alias in node.names)
    return [alias.name for alias in aliases if (alias.asname or alias.name.partition(".")[0]) not in used]


def _is_under_main_guard(frame: Frame) -> bool:
    return any(node.lineno <= frame.line <= (node.body[-1].end_lineno or 0) for node in main_guards(frame.file))


@cache
def _tree(file: str) -> ast.Module:
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):  # The file has changed since it was loaded.
        return ast.Module([], [])
