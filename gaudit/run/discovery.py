"""Which files a list of paths stands for."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from gaudit.records.errors import GauditError, Location, did_you_mean

SUFFIXES = (".yaml", ".yml", ".onnx")
_FOREIGN_FOLDERS = ("node_modules", "site-packages", "__pycache__")
_MARKS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
_USES_OF_OTHER_FILES = {
    (".py",): "name a function of it in a spec, as in subject: {torch: FILE.py:NAME}",
    (".pt", ".pth", ".ckpt"): "export the model with torch.onnx.export, and give the .onnx file",
    (".npy", ".npz", ".safetensors", ".pb"): "read an input from it with --input NAME=FILE, or with 'file' in a spec",
}


class Found(NamedTuple):
    files: tuple[Path, ...]
    passed_over: int  # YAML files in searched directories that are plainly not specs.


def is_model(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def refuse_other_kinds(path: Path) -> None:
    """Say what to do with a file that people give in place of a spec. Any other is read as YAML."""
    for suffixes, use in _USES_OF_OTHER_FILES.items():
        if path.suffix.lower() in suffixes:
            raise GauditError("this is not a spec or an ONNX model", Location(str(path)), use)


def discover(paths: Sequence[Path]) -> Found:
    """Return each spec and model once: in the order of `paths`, and sorted within a directory."""
    files: dict[str, Path] = {}  # By real path.
    named: set[str] = set()
    visited: set[str] = set()
    for path in paths:
        if os.path.isdir(path):
            for file in _search(path, visited):
                files.setdefault(os.path.realpath(file), file)
        else:
            _require(path)
            named.add(os.path.realpath(path))
            files.setdefault(os.path.realpath(path), path)
    if files.keys() == named:
        return Found(tuple(files.values()), passed_over=0)
    return _sift(files, named)


def _sift(files: Mapping[str, Path], named: set[str]) -> Found:
    """Leave out other tools' YAML, and the models of specs. A file that the user names is always audited."""
    from gaudit.spec.recognition import is_plainly_not_a_spec, models_named_by

    models = {real for real, file in files.items() if is_model(file)}
    not_specs = {real for real in files.keys() - models - named if is_plainly_not_a_spec(files[real])}
    left_out = set(not_specs)
    if models - named:
        for real in files.keys() - models - not_specs:
            left_out |= {os.path.realpath(model) for model in models_named_by(files[real])} & (models - named)
    return Found(tuple(file for real, file in files.items() if real not in left_out), len(not_specs))


def _require(path: Path) -> None:
    if os.path.exists(path):
        return
    if "::" in str(path):
        hint: str | None = f"to select one case, give its file, and its id after -k: -k '{path}'"
    else:
        readable = os.path.isdir(path.parent) and os.access(path.parent, os.R_OK)
        hint = did_you_mean(path.name, os.listdir(path.parent) if readable else ())
    raise GauditError("there is no such file or directory", Location(str(path)), hint)


def _search(root: Path, visited: set[str]) -> Iterator[Path]:
    pending = [root]
    while pending:
        path = pending.pop()
        if not os.path.isdir(path):
            # A broken link is kept, to be reported. A pipe or a device could block for ever.
            if path.suffix.lower() in SUFFIXES and not _is_special(path):
                yield path
        elif (real := os.path.realpath(path)) not in visited and (path is root or not _is_foreign(path)):
            visited.add(real)
            pending += [path / name for name in reversed(_visible_names(path))]


def _visible_names(folder: Path) -> list[str]:
    try:
        return sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except OSError as error:
        raise GauditError(f"cannot search this directory: {error.strerror}".lower(), Location(str(folder))) from None


def _is_foreign(folder: Path) -> bool:
    return folder.name in _FOREIGN_FOLDERS or any(os.path.exists(folder / mark) for mark in _MARKS_OF_AN_ENVIRONMENT)


def _is_special(path: Path) -> bool:
    return os.path.exists(path) and not os.path.isfile(path)
