"""A call as Python text that imports its function, for `--save`."""

import enum
import os
import sys
from collections.abc import Iterable
from typing import Any

from gaudit.records.places import innermost, is_installed
from gaudit.watch.inside import places
from gaudit.watch.inside.arguments import Arguments, Slot, Whole
from gaudit.watch.inside.calls import Obstacle
from gaudit.watch.messages import Source


def source_of(
    function: Any, arguments: Arguments, stack: places.Stack, *, form: str = "{}", authors: Iterable[Any] = ()
) -> Source:
    """`function` is an object or the text for it, and `form` makes of that what is called.

    The modules of `authors`, who wrote its parts, are imported too.
    """
    writer = _Writer(stack)
    try:
        for name in places.imported_for_effect(stack):
            writer.module(name)
        homes = [innermost(author).__module__ for author in authors]
        for name in homes:
            writer.module(name)
        callee = function if isinstance(function, str) else writer.named(function, homes)
        keywords = (f"{name}={writer.value(each)}" for name, each in arguments.keywords.items())
        listed = ", ".join([*map(writer.value, arguments.positional), *keywords])
    except Obstacle as obstacle:
        return Source(obstacle=str(obstacle))
    return Source(f"{form.format(callee)}({listed})", tuple(writer.imports), tuple(writer.folders))


class _Writer:
    def __init__(self, stack: places.Stack) -> None:
        self.stack = stack
        self.imports: dict[str, None] = {}
        self.folders: dict[str, None] = {}

    def value(self, value: Any) -> str:
        kind = type(value)
        if kind is Slot:
            return str(value.name)
        if kind is Whole:
            return self.value(value.argument)
        if isinstance(value, enum.Enum):
            return f"{self.named(kind)}[{value.name!r}]"
        if isinstance(value, float):
            return (
                repr(float(value))
                if abs(value) < float("inf")
                else {"inf": "1e999", "-inf": "-1e999"}.get(str(value), "1e999 * 0")
            )
        if kind in (type(None), bool, int, str, bytes, slice, range):
            return repr(value)
        if kind is dict:
            return f"{{{', '.join(f'{self.value(key)}: {self.value(item)}' for key, item in value.items())}}}"
        if isinstance(value, tuple | list):
            items = ", ".join(map(self.value, value))
            if hasattr(value, "_fields"):
                return f"{self.named(kind)}({items})"
            return f"[{items}]" if kind is list else f"({items}{',' * (len(value) == 1)})"
        if kind.__module__ == "torch" and kind.__name__ in ("dtype", "device"):
            return f"_{value}" if kind.__name__ == "dtype" else f"_torch.{value!r}"
        if callable(value) and hasattr(value, "__qualname__"):
            return self.named(value)
        raise Obstacle(f"one of its arguments is a {kind.__name__}, which a spec cannot state")

    def named(self, value: Any, homes: Iterable[str] = ()) -> str:
        path = getattr(value, "__qualname__", type(value).__name__)
        for home in (getattr(value, "__module__", ""), *homes):
            found = module = sys.modules.get(home)
            for part in path.split("."):
                found = getattr(found, part, None)
            aliases = (name for name, each in getattr(module, "__dict__", {}).items() if each is value)
            # A factory's product may have a name too, unless the work itself gave it one.
            if name := path if found is value else None if home == "__main__" else next(aliases, None):
                return f"{self.module(home)}.{name}"
        raise Obstacle(f"{path} cannot be imported again, as it is not defined at the top of a module")

    def module(self, name: str) -> str:
        module = sys.modules.get(name)
        file = getattr(module, "__file__", None) or "<frozen>"
        if places.is_at_work(module, self.stack) or (name == "__main__" and not places.main_guards(file)):
            raise Obstacle(f"{os.path.basename(file)} cannot be imported again, as that would rerun the program")
        if name == "__main__":
            spec = getattr(module, "__spec__", None)
            name = spec.name if spec else os.path.basename(file).removesuffix(".py")
            is_taken = name in (*sys.stdlib_module_names, "__main__") or (not spec and "." in name)
            if is_taken or not file.endswith(".py"):
                raise Obstacle(f"{os.path.basename(file)} cannot be imported again under its name")
        if not is_installed(file):
            depth = name.count(".") + file.endswith("__init__.py")
            self.folders[os.path.abspath(os.path.join(os.path.dirname(file), *[os.pardir] * depth))] = None
        self.imports[name] = None
        return f"_modules[{name!r}]"
