"""Writing a case back out as a spec."""

import hashlib
import io
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gaudit.records.case import Case, PerOutput, Source, Stated, SubjectSpec, TensorSpec
from gaudit.records.dtypes import INEXACT, Array, widen
from gaudit.run.files import write_atomically
from gaudit.run.shrinking.simplifications import COUNTING, counting, shortest_digits
from gaudit.spec.dump import dump_spec
from gaudit.subjects.on_torch.saved_programs import is_exported_program

_LONGEST_STEM = 60
_LARGEST_PATTERN_SPELT_OUT = 6
_LARGEST_SPELT_OUT = 400  # Larger tensors go into a file beside the spec.
# Keys that are written just as the case holds them.
_KEYS_OF_THE_CALL = ("args", "init", "allow", "compute", "device", "modes", "outputs", "loss", "wrt", "wide")
_KEYS_OF_THE_CHECKS = ("step", "threads", "seed", "xfail", "skip")


def write_spec(case: Case, path: Path, comment: str) -> None:
    writer = _Writer(case, path)
    text = dump_spec(writer.mapping())
    if writer.arrays:
        archive = io.BytesIO()
        np.savez(archive, **writer.arrays)  # type: ignore[arg-type]
        write_atomically(path.with_suffix(".npz"), archive.getvalue())
    printable = "".join(character if character.isprintable() else " " for character in comment)
    write_atomically(path, f"# {printable}\n{text}".encode())


def file_stem(case: Case) -> str:
    """A readable name that stays inside the folder and differs between cases, whatever they are called."""
    title = f"{Path(case.file).stem} {case.id.removeprefix(case.file)}"
    words = re.sub(r"[^A-Za-z0-9_=]+", "-", title).strip("-")
    digest = hashlib.sha256(case.id.encode(errors="replace")).hexdigest()
    return f"{words[:_LONGEST_STEM] or 'case'}-{digest[:6]}"


class _Writer:
    def __init__(self, case: Case, path: Path) -> None:
        self.case, self.path = case, path
        self.arrays: dict[str, Array] = {}

    def mapping(self) -> dict[str, Any]:
        case = self.case
        keys = {
            "name": case.name,
            "onnx": case.onnx and self._relative(case.onnx),
            "dims": case.dims,
            "dtype": case.dtype,
            "inputs": {name: spec and self._tensor(spec) for name, spec in case.inputs.items()},
            "graph": case.graph,
            "reference": case.reference and self._subject(case.reference),
            "subject": case.subject and self._subject(case.subject),
            **{key: getattr(case, key) for key in _KEYS_OF_THE_CALL},
            "upstream": self._per_output(case.upstream),
            "expect": self._expect(),
            "same_as": {"onnx": self._relative(case.same_as)} if isinstance(case.same_as, Path) else case.same_as,
            "tolerance": case.tolerance and case.tolerance._asdict(),
            "edges": case.edges and (_without_empty(case.edges._asdict()) or True),
            **{key: getattr(case, key) or None for key in _KEYS_OF_THE_CHECKS},
            "order": None if case.order == 1 else case.order,
            "sweep": self._sweep(),
        }
        return _without_empty(keys)

    def _expect(self) -> dict[str, Any]:
        expect = self.case.expect
        output = self._per_output(expect.output or self._test_outputs())
        grad = {name: "none" if each is None else self._stated(each) for name, each in expect.grad.items()}
        return _without_empty({"output": output, "grad": grad, "error": expect.error})

    def _sweep(self) -> list[dict[str, Any]] | None:
        """A sweep of one point, for the variables that the case's expressions still name."""
        words = {word for source in _expressions(self.case) for word in re.findall(r"\w+", source.text)}
        point = {name: value for name, value in self.case.params.items() if name in words}
        return [point] if point else None

    def _test_outputs(self) -> PerOutput:
        if not (self.case.test_data and self.case.onnx):
            return {}
        from gaudit.onnx_import import load_model, read_test_data

        outputs = read_test_data(self.case.test_data, load_model(self.case.onnx)).outputs
        return {name: TensorSpec(widen(values)) for name, values in outputs.items()}

    def _per_output(self, stated: PerOutput) -> Any:
        if None in stated:
            return self._stated(stated[None])
        return {key: self._stated(each) for key, each in stated.items()}

    def _stated(self, stated: Stated) -> Any:
        return stated if isinstance(stated, Source) else self._tensor(stated)

    def _tensor(self, spec: TensorSpec) -> Any:
        keys = {
            "shape": spec.shape,
            "file": spec.file and self._relative(spec.file),
            "key": spec.key,
            "fill": spec.fill,
            **({} if spec.value is None else self._values(spec.value, spec)),
            "range": spec.range,
            "structure": spec.structure,
            "dtype": None if self._is_dtype_implied(spec) else spec.dtype,
            "layout": None if spec.layout == "contiguous" else spec.layout,
            "grad": None if spec.grad else False,
        }
        keys = {key: value for key, value in keys.items() if value is not None}
        return keys["value"] if list(keys) == ["value"] else keys

    def _values(self, values: Array, spec: TensorSpec) -> dict[str, Any]:
        """The keys that give these values most briefly."""
        keys: dict[str, Any] = {}
        if values.size > _LARGEST_PATTERN_SPELT_OUT and spec.shape is None and spec.decimals is None:
            first = np.asarray(values.flat[0])
            if values.tobytes() == first.tobytes() * values.size:
                keys, values = {"shape": values.shape}, first
            elif values.dtype.kind == "f" and not spec.structure and (values == counting(values.shape)).all():
                return {"shape": values.shape, "fill": COUNTING}
        if values.size > _LARGEST_SPELT_OUT:
            key = f"tensor{len(self.arrays)}"
            self.arrays[key] = values
            return {"file": self.path.with_suffix(".npz").name, "key": key}
        return keys | {"value": shortest_digits(values, spec.dtype) if spec.dtype in INEXACT else values}

    def _is_dtype_implied(self, spec: TensorSpec) -> bool:
        if self.case.onnx and not self.case.loss:  # The model states it.
            return True
        return spec.dtype == (self.case.dtype or "float64")

    def _subject(self, spec: SubjectSpec) -> Any:
        if spec.formulas:
            return {"formula": spec.formulas}
        if spec.command:  # It starts in the spec's folder, so words that name files there must follow.
            return {"command": [self._command_word(word, spec.folder) for word in spec.command]}
        if spec.file:
            return {spec.kind: self._relative(spec.folder / spec.file)}
        if not isinstance(spec.target, str):
            return spec.kind
        if spec.can.names_a_model or is_exported_program(Path(spec.target)):
            return {spec.kind: self._relative(spec.folder / spec.target)}
        file, _, name = spec.target.rpartition(":")
        return {spec.kind: f"{self._relative(spec.folder / file)}:{name}" if file.endswith(".py") else spec.target}

    def _command_word(self, word: str, folder: Path) -> str:
        return os.path.abspath(folder / word) if word and os.path.exists(folder / word) else word

    def _relative(self, path: Path) -> str:
        """Relative within one project, so that the spec can be committed; otherwise absolute."""
        target, folder = path.resolve(), self.path.parent.resolve()
        is_in_project = all(each.is_relative_to(Path.cwd()) for each in (target, folder))
        is_near = is_in_project or target.is_relative_to(folder)
        return Path(os.path.relpath(target, folder)).as_posix() if is_near else str(target)


def _expressions(case: Case) -> list[Source]:
    formulas = case.subject.formulas.values() if case.subject else ()
    sources = [case.graph, case.loss, case.second_graph, *formulas]
    for tensors in (case.inputs, case.upstream, case.expect.output, case.expect.grad):
        sources += [each.fill if isinstance(each, TensorSpec) else each for each in tensors.values()]
    return [source for source in sources if source]


def _without_empty(keys: Mapping[str, Any]) -> dict[str, Any]:
    def is_empty(value: Any) -> bool:
        return value is None or (isinstance(value, dict | tuple | frozenset) and not value)

    return {key: value for key, value in keys.items() if not is_empty(value)}
