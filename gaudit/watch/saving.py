"""`--save DIR`: each case as a spec, beside its tensors and a short Python file that makes its call."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from gaudit.records.case import Case, SubjectSpec
from gaudit.records.results import CaseResult
from gaudit.run.files import write_atomically
from gaudit.run.shrinking.spec_writer import file_stem, write_spec
from gaudit.watch.messages import Source, Specimen, Way

_CALL = '''\
"""The call that `gaudit watch` saw, as a function of its tensors."""

import importlib as _importlib
import sys as _sys
from pathlib import Path as _Path

import {framework} as _{framework}

_sys.path[:0] = [str(_Path(__file__).resolve().parent / folder) for folder in {folders!r}]
_modules = {{name: _importlib.import_module(name) for name in {imports!r}}}


def _tensors(result):
    return [leaf for leaf in _{leaves}(result) if isinstance(leaf, _{tensor})]


def call({parameters}):
    {statement}
    return {outputs}
'''
_NO_CALL = '''\
"""This case failed under `gaudit watch`, so its spec is an error until it can be run."""

raise ImportError({obstacle!r})
'''
_LEAVES_AND_TENSORS = {
    "torch": ("torch.utils._pytree.tree_leaves", "torch.Tensor"),
    "jax": ("jax.tree.leaves", "jax.Array"),
}
_SEAL = "# gaudit watch --save replaces these files only while they have this digest: "


def save(case: Case, way: Way, specimen: Specimen | None, result: CaseResult, folder: Path) -> Iterator[str]:
    """Yield a warning if `gaudit check` may not give the case's verdict."""
    path, framework = folder / f"{file_stem(case)}.yaml", way.function.framework
    if specimen is None or framework is None:
        yield f"{case.id} is not saved, as it was not audited"
        return
    if _is_edited(path):
        yield f"{case.id} is not saved, as {path} may have been edited; delete that to save it anew"
        return
    source, has_failed = specimen.source, result.verdict == "fail"
    case = specimen.case._replace(
        name=case.name, xfail=case.xfail, subject=SubjectSpec(framework, f"{path.stem}.py:call", folder=folder)
    )
    if not source.obstacle:
        python = _python_of(case, framework, source, folder)
        if has_failed:
            yield f"{result.id} fails, and {path} has none of the program's patches and flags: see that it fails too"
    else:
        # Neither kind imports anything. They keep the tensors for when the function has been moved.
        python, case = (
            _NO_CALL.format(obstacle=source.obstacle),
            case._replace(skip=None if has_failed else source.obstacle),
        )
        yield f"{result.id} is saved as {'an error' if has_failed else 'a skip'}: {source.obstacle}"
    write_atomically(path.with_suffix(".py"), python.encode())
    write_spec(case, path, f"{result.id}, called at {result.caller}" if result.caller else result.id)
    text = path.read_bytes()
    write_atomically(path, text + f"{_SEAL}{_digest(text, path)}\n".encode())


def _is_edited(path: Path) -> bool:
    if not path.exists():
        return False
    text, _, digest = path.read_bytes().replace(b"\r\n", b"\n").rpartition(_SEAL.encode())
    return digest.strip() != _digest(text, path).encode()


def _digest(spec: bytes, path: Path) -> str:
    python = path.with_suffix(".py").read_bytes() if path.with_suffix(".py").exists() else b""
    return hashlib.sha256(spec + python.replace(b"\r\n", b"\n")).hexdigest()[:16]


def _python_of(case: Case, framework: str, source: Source, folder: Path) -> str:
    statement = f"_outputs = _tensors({source.expression})"
    if source.autocast:
        statement = f"with _torch.autocast({source.autocast[0]!r}, _torch.{source.autocast[1]}):\n        {statement}"
    leaves, tensor = _LEAVES_AND_TENSORS[framework]
    return _CALL.format(
        framework=framework,
        folders=[_from(folder.resolve(), Path(each).resolve()) for each in source.folders],
        imports=list(source.imports),
        parameters=", ".join(case.inputs),
        statement=statement,
        leaves=leaves,
        tensor=tensor,
        outputs=", ".join(f"_outputs[{position}]" for position in source.outputs),
    )


def _from(folder: Path, target: Path) -> str:
    """Relative within one project, so that the file can be committed; otherwise absolute."""
    is_in_project = all(each.is_relative_to(Path.cwd()) for each in (folder, target))
    return Path(os.path.relpath(target, folder)).as_posix() if is_in_project else str(target)
