"""Which files a list of paths stands for."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from gaudit.records.errors import GauditError, Location, did_you_mean
from gaudit.records.other_models import is_saved_model, refuse_other_models
from gaudit.spec.recognition import is_model_in_json, is_plainly_not_a_spec, is_spec_in_json, models_named_by

SUFFIXES = (".yaml", ".yml", ".onnx")
# Other tools use some of these suffixes too, so a model in one of ONNX's text formats is read only when it is named.
_TEXT_MODELS = (".onnxtxt", ".onnxtext", ".onnxjson", ".textproto", ".txtpb", ".prototxt", ".pbtxt")
_FOREIGN_FOLDERS = ("node_modules", "site-packages", "__pycache__")
_MARKS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
_USES_OF_OTHER_FILES = {
    (".py",): "name a function of it in a spec, as in subject: {torch: FILE.py:NAME}",
    (".npy", ".npz", ".safetensors", ".pb"): "read an input from it with --input NAME=FILE, or with 'file' in a spec",
}


class Found(NamedTuple):
    files: tuple[Path, ...]
    passed_over: int  # Files in searched directories: YAML that is plainly not a spec, and specs in JSON.
    json_specs: int = 0  # How many of those are specs in JSON.


def is_model(path: Path) -> bool:
    if _is_json(path):
        return os.path.isfile(path) and is_model_in_json(path)
    return path.suffix.lower() in (".onnx", *_TEXT_MODELS)


def _is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def refuse_other_kinds(path: Path) -> None:
    """Say what to do with a file that people give in place of a spec. Any other is read as YAML."""
    refuse_other_models(path)
    for suffixes, use in _USES_OF_OTHER_FILES.items():
        if path.suffix.lower() in suffixes:
            raise GauditError("this is not a spec or an ONNX model", Location(str(path)), use)


def discover(paths: Sequence[Path]) -> Found:
    """Return each spec and model once: in the order of `paths`, and sorted within a directory."""
    files: dict[str, Path] = {}  # By real path.
    named: set[str] = set()
    in_json: dict[str, Path] = {}
    visited: set[str] = set()
    for path in paths:
        found = list(_search(path, visited)) if os.path.isdir(path) else []
        for file in found:
            (in_json if _is_json(file) else files).setdefault(os.path.realpath(file), file)
        if not os.path.isdir(path) or (is_saved_model(path) and all(map(_is_json, found))):  # To be told what it is.
            _require(path)
            named.add(os.path.realpath(path))
            files.setdefault(os.path.realpath(path), path)
    if files.keys() == named and not in_json:
        return Found(tuple(files.values()), passed_over=0)
    return _sift(files, named, [file for real, file in in_json.items() if real not in files])


def _sift(files: Mapping[str, Path], named: set[str], in_json: Sequence[Path]) -> Found:
    """Leave out other tools' YAML, and the models of specs. A file that the user names is always audited."""
    models = {real for real, file in files.items() if is_model(file)}
    not_specs = {real for real in files.keys() - models - named if is_plainly_not_a_spec(files[real])}
    left_out = set(not_specs)
    if models - named:
        for real in files.keys() - models - not_specs:
            left_out |= {os.path.realpath(model) for model in models_named_by(files[real])} & (models - named)
    kept = tuple(file for real, file in files.items() if real not in left_out)
    json_specs = sum(map(is_spec_in_json, in_json))
    return Found(kept, len(not_specs) + json_specs, json_specs)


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
            if path.suffix.lower() in (*SUFFIXES, ".json") and not _is_special(path):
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
