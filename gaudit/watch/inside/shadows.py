"""Keeping an audit's many calls away from the files that a function writes, such as a dump of its inputs."""

import builtins
import hashlib
import io
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from gaudit.records.places import is_installed

_PASSING_ON = ("numpy", "torch.serialization", "gaudit")  # They open what their caller names.


@contextmanager
def writes_shadowed() -> Iterator[None]:
    """A file that the user's own code opens to write is a temporary copy, from which it is then read too."""
    with ExitStack() as stack:
        folder: list[str] = []

        def shadow_of(file: Any, mode: str) -> Any:
            if not isinstance(file, str | bytes | os.PathLike):
                return file
            is_written = bool(set(mode) & set("wax+")) and _is_called_by_the_user()
            if is_written and not folder:
                folder.append(stack.enter_context(tempfile.TemporaryDirectory(prefix="gaudit-")))
            if not folder:
                return file
            shadow = os.path.join(folder[0], hashlib.sha256(os.fsencode(os.path.abspath(file))).hexdigest())
            if is_written and "w" not in mode and os.path.isfile(file) and not os.path.exists(shadow):
                shutil.copyfile(file, shadow)
            return shadow if is_written or os.path.exists(shadow) else file

        def replace(owner: Any, name: str, wrap: Callable[[Any], Any]) -> None:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, wrap(getattr(owner, name)))

        for owner in builtins, io:
            replace(
                owner,
                "open",
                lambda real: lambda file, mode="r", *rest, **named: real(shadow_of(file, mode), mode, *rest, **named),
            )
        if torch := sys.modules.get("torch"):  # It opens a file by name in C++.
            replace(
                torch, "save", lambda real: lambda obj, f, *rest, **named: real(obj, shadow_of(f, "w"), *rest, **named)
            )
        yield


def _is_called_by_the_user() -> bool:
    """Compilers write their caches, and other programs must find those."""
    frame = sys._getframe().f_back
    while frame:
        module = str(frame.f_globals.get("__name__"))
        if module == "shutil":
            return False
        if not (module.startswith(_PASSING_ON) or module.partition(".")[0] in sys.stdlib_module_names - {"__main__"}):
            return not is_installed(frame.f_code.co_filename)
        frame = frame.f_back
    return False
