"""Loading the user's Python code, and calling it so that its failures point at its own lines."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from gaudit.records.case import SubjectSpec
from gaudit.records.errors import GauditError, SubjectError, did_you_mean
from gaudit.records.places import is_installed

_MOST_FRAMES_SHOWN = 8
_FRAMEWORKS = {"gaudit", "torch", "jax", "jaxlib", "numpy"}  # A frame in any other package may be the kernel's.

_loaded: dict[Path, tuple[bytes, ModuleType]] = {}  # Each file's source when it was loaded, and its module.
_set_aside: dict[Path, dict[str, ModuleType]] = {}  # For each folder used, its modules whose names another took.
_appended: list[str] = []  # The folders added to the end of the import path, the latest one first.
_named_packages: set[str] = set()  # These are the user's own even where they are installed.


def load_target(spec: SubjectSpec) -> Any:
    """Return what `FILE.py:NAME` or `package.module:NAME` names, or a live callable as it is."""
    if not isinstance(spec.target, str):
        return spec.target
    place, _, name = spec.target.rpartition(":")
    if not place or not name:
        hint = "write FILE.py:NAME or package.module:NAME"
        raise GauditError(f"'{spec.target}' does not name a function", spec.location, hint)
    with _loading(place, spec):
        found: object = _load_file(spec.folder / place) if place.endswith(".py") else _import(place, spec.folder)
        for part in name.split("."):
            found = _attribute(found, part, place)
            place = part
    if not callable(found):
        raise GauditError(f"'{spec.target}' is of type {type(found).__name__}, which cannot be called", spec.location)
    return found


def load_module(spec: SubjectSpec) -> ModuleType:
    """Return the module of the subject's `file`."""
    with _loading(str(spec.file), spec):
        return _load_file(spec.folder / str(spec.file))


@contextmanager
def _loading(place: str, spec: SubjectSpec) -> Iterator[None]:
    try:
        yield
    except SubjectError as error:  # Not a refusal of the inputs, so it must not satisfy `expect.error`.
        raise GauditError(f"cannot load '{place}': {error.message}", spec.location, error.hint) from error
    except GauditError as error:
        error.location = error.location or spec.location
        raise


@contextmanager
def users_frames() -> Iterator[None]:
    """Turn an exception or an `exit` in the user's code into a SubjectError that shows only the user's frames."""
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True  # Leave no __pycache__ beside the specs.
    try:
        yield
    except GauditError:
        raise
    except SystemExit as error:
        raise SubjectError(f"the subject called exit({error.code!r})", hint=own_traceback(error)) from error
    except Exception as error:
        raise SubjectError(f"the subject raised {_summary(error)}", hint=own_traceback(error)) from error
    finally:
        sys.dont_write_bytecode = before


def last_own_line(error: BaseException) -> str | None:
    """Return `FILE:LINE` of the user's code that was running when the error arose."""
    frames = _own_frames(error)
    return f"{frames[-1].filename}:{frames[-1].lineno}" if frames else None


def _summary(error: Exception) -> str:
    try:
        text = " ".join(str(error).split())  # A message is one line.
    except Exception:  # Even its `__str__` is the user's.
        text = ""
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def own_traceback(error: BaseException) -> str | None:
    return "".join(traceback.format_list(_own_frames(error)[-_MOST_FRAMES_SHOWN:])).rstrip() or None


def _own_frames(error: BaseException) -> list[traceback.FrameSummary]:
    own, installed = [], []
    for frame, line in traceback.walk_tb(error.__traceback__):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        file = frame.f_code.co_filename
        summary = traceback.FrameSummary(file, line, frame.f_code.co_name)
        if package in _named_packages or not (package in _FRAMEWORKS or package in sys.stdlib_module_names):
            installed.append(summary)
        if not (package == "gaudit" or is_installed(file)):
            own.append(summary)
    return own or installed


def _attribute(owner: object, name: str, place: str) -> object:
    with users_frames():
        if hasattr(owner, name):
            return getattr(owner, name)
    public = [each for each in dir(owner) if not each.startswith("_")]
    raise GauditError(f"'{place}' has nothing named '{name}'", hint=did_you_mean(name, public))


def _import(name: str, folder: Path) -> ModuleType:
    if not all(part.isidentifier() for part in name.split(".")):
        raise GauditError(f"'{name}' is neither a .py file nor a module's name")
    _named_packages.add(name.partition(".")[0])
    _use(folder.resolve())
    with users_frames():
        return importlib.import_module(name)


def _load_file(given: Path) -> ModuleType:
    path = given.resolve()
    try:
        source = path.read_bytes()
    except OSError as error:
        hint = did_you_mean(path.name, (each.name for each in path.parent.glob("*.py")))
        raise GauditError(f"cannot read '{given}': {str(error.strerror).lower()}", hint=hint) from None
    root = path.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():  # In a package, relative imports work too.
        root = root.parent
    _use(root)
    _use(path.parent)
    if path not in _loaded or _loaded[path][0] != source:
        name = ".".join(path.relative_to(root).with_suffix("").parts)
        if _is_importable_from(root, name):  # Then it is one module with what its siblings import.
            imported = None if path in _loaded else sys.modules.get(name)
            with _first_on_path(path.parent):
                _loaded[path] = source, imported or _execute(name, path, source)
        else:  # A file called torch.py must still be able to import PyTorch.
            _loaded[path] = source, _execute(f"gaudit_subject_{len(_loaded)}", path, source)
    return _loaded[path][1]


def _is_importable_from(folder: Path, name: str) -> bool:
    top = name.partition(".")[0]
    if top in sys.modules:
        return _comes_from(sys.modules[top], folder)
    spec = importlib.util.find_spec(top) if top.isidentifier() else None
    return spec is not None and spec.origin in (str(folder / f"{name}.py"), str(folder / top / "__init__.py"))


def _execute(name: str, path: Path, source: bytes) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        with users_frames():
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except BaseException:
        sys.modules.pop(name, None)
        raise
    return module


@contextmanager
def _first_on_path(folder: Path) -> Iterator[None]:
    """While a file loads, its siblings come before installed packages, as they do for a script."""
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        with suppress(ValueError):
            sys.path.remove(str(folder))


def _use(folder: Path) -> None:
    """Make a folder's modules importable: after the installed ones, and before those of folders used earlier."""
    importlib.invalidate_caches()
    if next(reversed(_set_aside), None) != folder:
        _take_names_for(folder)
    entry = str(folder)
    if entry in _appended or entry not in sys.path:
        others = [each for each in sys.path if each not in _appended]
        _appended[:] = [entry, *(each for each in _appended if each != entry)]
        sys.path[:] = [*others, *_appended]


def _take_names_for(folder: Path) -> None:
    """Two folders may each have a `helpers.py`: let such names mean this folder's, and set the others aside."""
    own = _set_aside.pop(folder, {})
    offered = {path.stem for path in folder.glob("*") if path.suffix in ("", ".py")}
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in offered:
            for other, modules in _set_aside.items():
                if _comes_from(module, other):
                    modules[name] = sys.modules.pop(name)
                    break
    sys.modules.update(own)
    _set_aside[folder] = {}


def _comes_from(module: ModuleType, folder: Path) -> bool:
    """Whether `folder`, as an entry of the import path, is what provided the module."""
    file = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), None)
    start = folder / module.__name__.partition(".")[0]
    return file is not None and (Path(file) == start.with_suffix(".py") or Path(file).is_relative_to(start))
