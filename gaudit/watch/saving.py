"""`--save DIR`: each case as a spec, beside its tensors and a short Python file that makes its call."""

import os
from pathlib import Path

from gaudit.records.case import SubjectSpec
from gaudit.run.files import write_atomically
from gaudit.run.shrinking.spec_writer import file_stem, write_spec
from gaudit.watch.calls import Call
from gaudit.watch.cases import Watched, audited_outputs, shown

_CALL = '''\
"""The call that `gaudit watch` saw, as a function of its tensors."""

import importlib
import sys
from pathlib import Path

import {framework}

sys.path[:0] = [str(Path(__file__).resolve().parent / folder) for folder in {folders!r}]
modules = {{name: importlib.import_module(name) for name in {imports!r}}}


def call({parameters}):
    {statement}
    outputs = [leaf for leaf in {leaves}(result) if isinstance(leaf, {tensor})]
    return {outputs}
'''
_LEAVES_AND_TENSORS = {
    "torch": ("torch.utils._pytree.tree_leaves", "torch.Tensor"),
    "jax": ("jax.tree.leaves", "jax.Array"),
}


def save(watched: Watched, folder: Path) -> str | None:
    """Return a warning if `gaudit check` will not be able to run the case."""
    call, case = watched
    if call.obstacle:
        return f"{case.id} is not saved, as it was not recorded"
    path = folder / f"{file_stem(case)}.yaml"
    if obstacle := call.source.obstacle:
        # A skipped spec imports nothing. It keeps the tensors for when the function has been moved.
        subject = SubjectSpec(call.function.framework, f"{call.function.backward.file}:{case.name.rpartition(':')[2]}")
        case = case._replace(skip=obstacle)
    else:
        write_atomically(path.with_suffix(".py"), _python_of(call, folder).encode())
        subject = SubjectSpec(call.function.framework, f"{path.stem}.py:call", folder=folder)
    caller = f", called at {shown(call.caller).file}:{call.caller.line}" if call.caller else ""
    write_spec(case._replace(subject=subject), path, f"{case.id}{caller}")
    return obstacle and f"{case.id} is saved as a skip: {obstacle}"


def _python_of(call: Call, folder: Path) -> str:
    statement = f"result = {call.source.expression}"
    if call.autocast:
        statement = f"with torch.autocast({call.autocast[0]!r}, torch.{call.autocast[1]}):\n        {statement}"
    leaves, tensor = _LEAVES_AND_TENSORS[call.function.framework]
    positions = audited_outputs(call)
    return _CALL.format(
        framework=call.function.framework,
        folders=[_from(folder.resolve(), Path(each).resolve()) for each in call.source.folders],
        imports=list(call.source.imports),
        parameters=", ".join(call.inputs),
        statement=statement,
        leaves=leaves,
        tensor=tensor,
        outputs="outputs" if positions is None else ", ".join(f"outputs[{position}]" for position in positions),
    )


def _from(folder: Path, target: Path) -> str:
    """Relative within one project, so that the file can be committed; otherwise absolute."""
    is_in_project = all(each.is_relative_to(Path.cwd()) for each in (folder, target))
    return Path(os.path.relpath(target, folder)).as_posix() if is_in_project else str(target)
