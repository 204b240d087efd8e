"""The inputs of an ONNX model: given, read from its test data, or generated so that they make sense."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gaudit.build.indices import index_limits
from gaudit.build.problem import Input, Problem
from gaudit.build.recording import Recording, record
from gaudit.build.spec_inputs import is_left_to_chance, make_input
from gaudit.engine.rows import WrongKind
from gaudit.onnx_import import Model, ModelInput, load_model, read_test_data
from gaudit.records.case import Case, Source, TensorSpec
from gaudit.records.dtypes import INTEGERS, PRECISIONS, Array, Shape, round_to, widen
from gaudit.records.errors import GauditError, Location, Refusal, did_you_mean

# Sizes for (the first axis, other dynamic axes), tried in turn: strided layers need room.
_DYNAMIC_SIZES = ((2, 8), (2, 32), (1, 64), (1, 224), (1, 1))
_POSITIVE = (0.1, 0.9)  # For a model whose output is not finite at normal values.
_UNIFORM = Source("uniform")


def problem_with_model(case: Case) -> tuple[Problem, Recording]:
    assert case.onnx
    model = load_model(case.onnx)
    _check_names(case, model)
    refusal = None
    tried: list[dict[str, int]] = []
    for sizes in _DYNAMIC_SIZES:
        builder = _Builder(case, model, sizes)
        if builder.chosen_sizes in tried:
            continue
        tried.append(builder.chosen_sizes)
        try:
            return builder.build()
        except Refusal as error:
            refusal = refusal or error
    assert refusal
    if builder.generated and not refusal.hint:
        refusal.hint = "the inputs were generated: give sizes with --dim NAME=N, or values with --input NAME=FILE"
    raise refusal


class _Builder:
    def __init__(self, case: Case, model: Model, sizes: tuple[int, int]) -> None:
        self.case, self.model = case, model
        self.dtype = case.dtype or model.narrowest_float or "float64"
        self.declared = {each.name: each for each in model.inputs}
        self.specs = {name: spec for name, spec in case.inputs.items() if spec}
        self.known = {**model.initializers, **(read_test_data(case.test_data, model).inputs if case.test_data else {})}
        self.inputs = {name: self._stored(name, values) for name, values in self.known.items()}
        self.dims = dict(case.dims)
        self.chosen_sizes: dict[str, int] = {}
        self.chosen: dict[str, str] = {}

        for name, spec in self.specs.items():
            if spec.shape is not None or spec.file or (spec.value is not None and spec.value.ndim):
                self.inputs[name] = self._make(name, None)
                self._learn_dims(name, self.inputs[name].values.shape)
            elif name in self.known:
                self.inputs[name] = self._make(name, self.known[name].shape)
        self.shapes = {name: each.values.shape for name, each in self.inputs.items()}
        self.shapes |= {each.name: self._shape(each, sizes) for each in model.inputs if each.name not in self.inputs}
        self.generated = [
            name
            for name in {**self.declared, **self.specs}
            if (is_left_to_chance(self.specs[name]) if name in self.specs else name not in self.known)
        ]

    def build(self) -> tuple[Problem, Recording]:
        for name in {**self.declared, **self.specs}:
            if name in self.generated:
                self._generate(name)
            elif name not in self.inputs:
                self.inputs[name] = self._make(name, self.shapes.get(name))
        problem, recording = self._record()
        limits = {name: limit for name, limit in index_limits(recording.graph).items() if self._is_free_integer(name)}
        if limits:
            del problem, recording  # Two recordings of a large model need not be held at once.
            problem, recording = self._record_with_indices(limits)
        if not _is_finite(recording) and (floats := [name for name in self.generated if self.inputs[name].is_float]):
            before = dict(self.inputs), dict(self.chosen)
            for name in floats:
                self._generate(name, _POSITIVE)
            if _is_finite((positive := self._record())[1]):
                problem, recording = positive
            else:
                self.inputs, self.chosen = before
        problem.chosen = {axis: str(size) for axis, size in self.chosen_sizes.items()} | self.chosen
        return problem, recording

    def _record(self) -> tuple[Problem, Recording]:
        order = {**self.declared, **self.inputs}
        while True:
            problem = Problem(self.case, self.dtype, {name: self.inputs[name] for name in order}, self.model)
            try:
                return problem, record(problem)
            except WrongKind as error:  # The labels of a `loss`.
                extra = [name for name in error.inputs if name not in self.declared and name not in self.known]
                if not (untyped := [name for name in extra if self.specs[name].dtype is None]):
                    raise
                for name in untyped:
                    self.specs[name] = replace(self.specs[name], dtype=error.dtype)
                    if name in self.generated:
                        self._generate(name)
                    else:
                        self.inputs[name] = self._make(name, self.shapes.get(name))

    def _record_with_indices(self, limits: Mapping[str, int]) -> tuple[Problem, Recording]:
        for share in (1, 2, 4):  # An index that is shifted or scaled before its use needs a smaller range.
            for name, limit in limits.items():
                self._generate(name, (0, max(limit // share - 1, 0)))
            try:
                return self._record()
            except Refusal:
                continue
        for name in limits:
            self._generate(name)
        return self._record()

    def _generate(self, name: str, limits: tuple[float, float] | None = None) -> None:
        shape, dtype = self.shapes.get(name, ()), self._dtype_of(name)
        spec = self.specs.get(name, TensorSpec())
        if self._is_mask(name):
            values = np.ones(shape)
            if len(shape) > 1 and shape[0] > 1 and shape[-1] > 2:
                values[-1, ..., -1] = 0
            spec, how = (
                replace(spec, fill=None, value=values),
                "a mask of ones" + ("" if values.all() else ", with padding"),
            )
        elif limits:
            spec = replace(spec, fill=_UNIFORM, range=limits)
            how = f"{'indices' if dtype in INTEGERS else 'uniform'} from {limits[0]} to {limits[1]}"
        elif dtype in ("uint8", "int8") and len(shape) > 1:
            limits = (0, 255) if dtype == "uint8" else (-128, 127)
            spec, how = replace(spec, fill=_UNIFORM, range=limits), f"uniform from {limits[0]} to {limits[1]}"
        elif dtype in INTEGERS:
            spec, how = replace(spec, fill=None, value=np.ones(shape, np.int64)), "ones"
        else:
            how = "random" if dtype == "bool" else spec.fill.text if spec.fill else "normal"
        self.inputs[name] = make_input(self.case, name, spec, dtype, shape=shape)
        self.chosen[name] = f"{dtype} {list(shape)}, {how}"

    def _is_mask(self, name: str) -> bool:
        return "mask" in name.lower() and name not in self.specs

    def _is_free_integer(self, name: str) -> bool:
        return name in self.generated and not self._is_mask(name)

    def _dtype_of(self, name: str) -> str:
        if name in self.specs and (stated := self.specs[name].dtype):
            return stated
        own = self.declared[name].dtype if name in self.declared else None
        own = own or (self.known[name].dtype.name if name in self.known else self.dtype)
        return (self.case.dtype or own) if own in PRECISIONS else own

    def _make(self, name: str, shape: Shape | None) -> Input:
        spec = self.specs[name]
        if name in self.declared or name in self.known:
            spec = replace(spec, dtype=self._dtype_of(name))
        made = make_input(self.case, name, spec, self._dtype_of(name), shape=shape)
        return made._replace(is_weight=name in self.model.initializers)

    def _stored(self, name: str, values: Array) -> Input:
        dtype = self._dtype_of(name)
        if dtype in PRECISIONS and dtype != values.dtype.name:
            values = round_to(widen(values), dtype)
        return Input(values, dtype, is_weight=name in self.model.initializers)

    def _learn_dims(self, name: str, shape: Shape) -> None:
        dims = (
            self.declared[name].dims
            if name in self.declared
            else self.known[name].shape
            if name in self.known
            else None
        )
        if dims is None:
            return
        expected = [
            self.dims.setdefault(dim, size) if isinstance(dim, str) else dim
            for dim, size in zip(dims, shape, strict=False)
        ]
        if len(dims) != len(shape) or any(dim not in (None, size) for dim, size in zip(expected, shape, strict=True)):
            sizes = ", ".join(f"{dim}={self.dims[dim]}" if dim in self.dims else str(dim or "?") for dim in dims)
            place = self.specs[name].location or Location(str(self.case.onnx))
            raise GauditError(f"'{name}' has shape {list(shape)}, and the model takes [{sizes}]", place)

    def _shape(self, declared: ModelInput, sizes: tuple[int, int]) -> Shape:
        if declared.dims is None:
            message = f"the model does not state the shape of its input '{declared.name}'"
            raise GauditError(message, Location(str(self.case.onnx)), f"give it with --input {declared.name}=FILE")
        shape = []
        for axis, dim in enumerate(declared.dims):
            if not isinstance(dim, int):
                name = dim or f"{declared.name}[{axis}]"
                if name not in self.dims:
                    self.dims[name] = self.chosen_sizes[name] = sizes[axis > 0 and "batch" not in name.lower()]
                dim = self.dims[name]
            shape.append(dim)
        return tuple(shape)


def _is_finite(recording: Recording) -> bool:
    return all(np.isfinite(output.value).all() for output in recording.outputs.values())


def _check_names(case: Case, model: Model) -> None:
    place = Location(str(case.onnx))
    names = [*(each.name for each in model.inputs), *model.initializers]
    for name, spec in case.inputs.items():
        if name not in names and not case.loss:
            where = (spec and spec.location) or place
            raise GauditError(f"the model has no input or initializer '{name}'", where, did_you_mean(name, names))
    axes = [
        dim or f"{each.name}[{axis}]"
        for each in model.inputs
        for axis, dim in enumerate(each.dims or ())
        if not isinstance(dim, int)
    ]
    for name in case.dims:
        if name not in axes:
            where = case.places.get("dims", place)
            raise GauditError(f"the model has no dynamic axis '{name}'", where, did_you_mean(name, axes))
