"""The inputs of an ONNX model: given, read from its test data, or generated so that they make sense."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import TypeAlias

import numpy as np

from gaudit.engine import Graph
from gaudit.engine.memory import OutOfMemory, fits
from gaudit.onnx_import import Model, load_model, read_test_data
from gaudit.onnx_import.validation import UnsupportedOperators
from gaudit.onnx_import.widths import is_named
from gaudit.problems import model_guesses as guesses
from gaudit.problems.indices import compared_values, index_limits, index_ranges, settling_inputs, with_inferred_types
from gaudit.problems.model_axes import SIZES, Axes, Sizes, dynamic_axes
from gaudit.problems.model_guesses import Guess
from gaudit.problems.model_memory import footprint_of, footprint_of_tensors, inferred_footprint, refusal_to_read
from gaudit.problems.problem import Input, Problem
from gaudit.problems.recording import Recording, output_named, record
from gaudit.problems.spec_inputs import is_left_to_chance, make_input
from gaudit.records.case import Case, TensorSpec
from gaudit.records.dtypes import INTEGERS, PRECISIONS, Array, Shape, round_to, widen
from gaudit.records.errors import GauditError, LimitExceeded, Location, Refusal, did_you_mean

_POSITIVE = (0.1, 0.9)

Recorded: TypeAlias = tuple[Problem, Recording]
Guesses: TypeAlias = dict[str, Guess]


def problem_with_model(case: Case) -> Recorded:
    """Record a model: the whole of it, or if that fails, the part that the audited outputs need."""
    nodes = None
    try:
        model = _read(case)
        nodes = len(model.main.body.nodes)
        return _at_accepted_inputs(_Inputs(case, model))
    except (UnsupportedOperators, Refusal):
        chosen: list[str] = []

        def choose(names: list[str]) -> list[str]:
            chosen.extend(output_named(key, names, case.places.get("outputs")) for key in case.outputs or ())
            return chosen or names

        part = _read(case, choose)
        if len(part.main.body.nodes) == nodes:
            raise
    return _at_accepted_inputs(_Inputs(case._replace(outputs=tuple(chosen) or None), part))


def _at_accepted_inputs(inputs: "_Inputs") -> Recorded:
    """Record a model at the first sizes and values that it accepts."""
    refusal = None
    for sizes in SIZES:
        try:
            if recorded := _within_memory(inputs, sizes):
                return recorded
        except Refusal as error:
            refusal = refusal or error
        except LimitExceeded:  # At sizes that are only a fallback, that is not the user's problem.
            if not refusal:
                raise
    assert refusal
    if inputs.generated and not refusal.hint:
        names = ", ".join(inputs.generated)
        refusal.hint = f"gaudit generated {names}: give sizes with --dim NAME=N, or values with --input NAME=FILE"
    raise refusal


def _within_memory(inputs: "_Inputs", sizes: Sizes) -> Recorded | None:
    """A refusal names all that the audit needs at the smallest sizes that the model is not known to refuse."""
    needed, shapes = 0, dict[str, Shape]()
    for each in (sizes, *sizes.smaller()):
        try:
            if recorded := _at_sizes(inputs, each):
                return recorded
            if not needed:
                return None
        except OutOfMemory as error:
            needed, shapes = error.needed, inputs.shapes
            if not fits(footprint_of_tensors(inputs.case, inputs.model, {}).bytes):
                break  # No sizes make room for the weights.
        except Refusal:
            if not needed:
                raise
    raise inferred_footprint(inputs.case, inputs.model, shapes).refusal(needed)


def _at_sizes(inputs: "_Inputs", sizes: Sizes) -> Recorded | None:
    """Return None if these sizes give only inputs that have been tried."""
    refusal = None
    for integer in (1, 0):  # 1 suits a size or a divisor, and 0 an index into a single row.
        first = inputs.first_guesses(sizes, integer)
        if (attempt := (inputs.shapes, [guess.words for guess in first.values()])) in inputs.tried:
            continue
        inputs.tried.append(attempt)
        try:
            return _with_finite_outputs(inputs, *_with_indices(inputs, first))
        except Refusal as error:
            refusal = refusal or error
    if refusal:
        raise refusal
    return None


def _read(case: Case, choose: Callable[[list[str]], list[str]] | None = None) -> Model:
    assert case.onnx
    try:
        return load_model(case.onnx, choose)
    except OutOfMemory as error:
        raise refusal_to_read(case, error) from None


class _Inputs:
    """What is fixed about a model's inputs, and the recording of the model at guesses for the rest."""

    def __init__(self, case: Case, model: Model) -> None:
        _check_names(case, model)
        self.case, self.model, self.place = case, model, Location(str(case.onnx))
        self.dtype = case.dtype or model.narrowest_float or "float64"
        self.declared = {each.name: each for each in model.inputs}
        self.specs = {name: spec for name, spec in case.inputs.items() if spec}
        self.known = {**model.initializers, **(read_test_data(case.test_data, model).inputs if case.test_data else {})}
        self.fixed = {name: self._stored(name, values) for name, values in self.known.items() if name not in self.specs}
        self.axes = Axes(case.dims)
        for name, spec in self.specs.items():
            if spec.shape is not None or spec.file or (spec.value is not None and spec.value.ndim):
                self.fixed[name] = self._made(name, spec, None)
                self._learn_sizes(name)
            elif name in self.known:
                self.fixed[name] = self._made(name, spec, self.known[name].shape)
        self.learnt = self.axes.sizes
        self.shapes: dict[str, Shape] = {}
        self.last: Problem | None = None
        self.tried: list[tuple[dict[str, Shape], list[str]]] = []  # Shapes, and the words for the guesses.
        self.generated = [
            name
            for name in self.declared | self.specs
            if (is_left_to_chance(self.specs[name]) if name in self.specs else name not in self.known)
        ]
        self.masks = [name for name in self.generated if guesses.is_mask(name) and name not in self.specs]

    def first_guesses(self, sizes: Sizes, integer: int) -> Guesses:
        """Settle the shapes, and guess at each input that is generated."""
        unshaped = [each for each in self.model.inputs if each.name not in self.fixed]
        if name := next((each.name for each in unshaped if each.dims is None), None):
            message = f"the model does not state the shape of its input '{name}'"
            raise GauditError(message, self.place, f"give it with --input {name}=FILE")
        self.axes = Axes(self.learnt)
        self.shapes = {name: each.values.shape for name, each in self.fixed.items()} | self.axes.shapes(unshaped, sizes)
        footprint_of_tensors(self.case, self.model, self.shapes).require()
        return {name: self._first_guess(name, integer) for name in self.generated}

    def record(self, guessed: Guesses) -> Recorded:
        """An input of the `loss` that turns out to be an index has its entry in `guessed` changed to suit."""

        def attempt() -> Recorded:
            names = self.declared | self.known | self.specs
            inputs = {name: self._input(name, guessed.get(name)) for name in names}
            problem = self.last = Problem(self.case, self.dtype, inputs, self.model, like=self.last)
            # The next attempt then needs no second copy of the weights.
            self.fixed |= {name: problem.inputs[name] for name in self.fixed}
            problem.chosen = self._choices(problem, guessed)
            recording = record(problem)
            footprint_of(problem, recording).require()
            return problem, recording

        def remake(name: str) -> None:
            self.fixed.pop(name, None)
            if name in guessed:
                guessed[name] = self._first_guess(name, 0)

        return with_inferred_types(attempt, self.specs, remake, typed=self.model.dtypes)

    def dtype_of(self, name: str) -> str:
        if name in self.specs and (stated := self.specs[name].dtype):
            return stated
        own = self.known[name].dtype.name if name in self.known else self.dtype
        own = self.declared[name].dtype if name in self.declared else own
        return (self.case.dtype or own) if own in PRECISIONS else own

    def shape_of(self, name: str) -> Shape:
        return self.shapes.get(name, ())

    def is_length(self, name: str) -> bool:
        return guesses.is_length(name, self.dtype_of(name), self.shape_of(name))

    def _first_guess(self, name: str, integer: int) -> Guess:
        dtype, shape = self.dtype_of(name), self.shape_of(name)
        if name in self.masks:
            return guesses.mask(shape, inverted=guesses.marks_padding(name, dtype))
        if dtype not in INTEGERS and name in self.specs and (fill := self.specs[name].fill):
            return Guess(self.specs[name], fill.text)
        return guesses.by_dtype(dtype, shape, integer)

    def _input(self, name: str, guess: Guess | None) -> Input:
        if guess is None:
            return self.fixed.get(name) or self._made(name, self.specs[name], self.shapes.get(name))
        stated = self.specs.get(name, TensorSpec())
        spec = stated._replace(value=guess.spec.value, fill=guess.spec.fill, range=guess.spec.range)
        made = self._made(name, spec, self.shapes.get(name))
        return self._as_literal(name, made) if name in self.masks else made

    def _as_literal(self, name: str, plain: Input) -> Input:
        """One that the user asks about is an input like any other."""
        is_asked_for = bool(self.case.wrt) or name in self.case.expect.grad
        return plain if is_asked_for or not plain.is_float else plain._replace(grad=False, is_literal=True)

    def _made(self, name: str, spec: TensorSpec, shape: Shape | None) -> Input:
        dtype = self.dtype_of(name)
        if name in self.declared or name in self.known:
            spec = spec._replace(dtype=dtype)
        made = make_input(self.case, name, spec, dtype, shape=shape)
        return made._replace(is_weight=name in self.model.initializers)

    def _stored(self, name: str, values: Array) -> Input:
        dtype = self.dtype_of(name)
        if dtype in PRECISIONS and dtype != values.dtype.name:
            values = _rounded_within_range(widen(values), dtype)
        stored = Input(values, dtype, is_weight=name in self.model.initializers)
        return self._as_literal(name, stored) if name in self.model.literals else stored

    def _learn_sizes(self, name: str) -> None:
        dims = self.known[name].shape if name in self.known else None
        if (dims := self.declared[name].dims if name in self.declared else dims) is not None:
            self.axes.learn(name, self.fixed[name].values.shape, dims, self.specs[name].location or self.place)

    def _choices(self, problem: Problem, guessed: Mapping[str, Guess]) -> dict[str, str]:
        chosen = {axis: str(size) for axis, size in self.axes.chosen.items()}
        for name, guess in guessed.items():
            chosen[name] = f"{problem.inputs[name].dtype} {list(problem.inputs[name].values.shape)}, {guess.words}"
        return chosen


def _with_indices(inputs: _Inputs, guessed: Guesses) -> tuple[Guesses, Recorded]:
    """Record once to see how the integer inputs are used, and again with values that exercise the model."""
    recorded = inputs.record(guessed)
    if not (attempts := list(_integer_guesses(inputs, recorded[1].graph))):
        return guessed, recorded
    was_finite = _is_finite(recorded)
    del recorded  # Two recordings of a large model need not be held at once.
    for better, must_stay_finite in attempts:
        with suppress(Refusal):
            recorded = inputs.record(guessed | better)
            if not (must_stay_finite and was_finite) or _is_finite(recorded):
                return guessed | better, recorded
    return guessed, inputs.record(guessed)


def _integer_guesses(inputs: _Inputs, graph: Graph) -> Iterator[tuple[Guesses, bool]]:
    """Yield guesses to try in turn, each with whether it varies integers whose range is not known."""
    free, limits = [name for name in inputs.generated if name not in inputs.masks], index_limits(graph)
    others = _other_integers(inputs, graph, [name for name in free if name not in limits])
    sequences = (shape for name in inputs.declared if len(shape := inputs.shape_of(name)) > 1)
    steps = next(sequences, (1, 1))[1]
    for ranges in index_ranges(limits):
        better = {name: guesses.uniform(ranges[name], "indices") for name in free if name in ranges}
        for name in filter(inputs.is_length, free):  # A short sequence would leave recurrent weights idle.
            better[name] = guesses.full(inputs.shape_of(name), ranges[name][1] if name in ranges else steps)
        if others:
            yield better | others, True
        if better:
            yield better, False


def _other_integers(inputs: _Inputs, graph: Graph, names: Iterable[str]) -> Guesses:
    """Vary the integers that are data: not a single setting, a length, an image, or what decides a shape."""
    names = [
        name
        for name in names
        if guesses.is_plain_integer(inputs.dtype_of(name), inputs.shape_of(name))
        and math.prod(inputs.shape_of(name)) > 1
        and not inputs.is_length(name)
    ]
    if not names:
        return {}
    compared, settling = compared_values(graph), settling_inputs(graph)
    return {
        name: guesses.around(compared.get(name, []), inputs.dtype_of(name)) for name in names if name not in settling
    }


def _with_finite_outputs(inputs: _Inputs, guessed: Guesses, recorded: Recorded) -> Recorded:
    """Where the output is not finite, a mask may have the opposite sense, or an input may have to be positive."""
    if _is_finite(recorded):
        return recorded
    opposite = {
        name: guesses.mask(inputs.shape_of(name), inverted=not guesses.marks_padding(name, inputs.dtype_of(name)))
        for name in inputs.masks
    }
    floats = [name for name in inputs.generated if inputs.dtype_of(name) in PRECISIONS and name not in inputs.masks]
    for changes in filter(None, (opposite, dict.fromkeys(floats, guesses.uniform(_POSITIVE)))):
        explained = {
            name: guess._replace(words=f"{guess.words}, as the output is not finite otherwise")
            for name, guess in changes.items()
        }
        with suppress(Refusal):
            if _is_finite(other := inputs.record(guessed | explained)):
                return other
    return recorded


def _is_finite(recorded: Recorded) -> bool:
    return all(np.isfinite(output.value).all() for output in recorded[1].outputs.values())


def _rounded_within_range(values: Array, dtype: str) -> Array:
    """Keep what the dtype cannot hold, a huge value or a lone epsilon: its loss is for the audit to find."""
    rounded = round_to(values, dtype)
    is_lost = np.isinf(rounded) | (values.size == 1 and rounded == 0)
    return np.where(is_lost, values, rounded) if is_lost.any() else rounded


def _check_names(case: Case, model: Model) -> None:
    place = Location(str(case.onnx))
    names = list(model.dtypes)
    for name, spec in case.inputs.items():
        if name not in names and not case.loss:
            where = (spec and spec.location) or place
            raise GauditError(f"the model has no input or initializer '{name}'", where, did_you_mean(name, names))
    nodes = [name for name, _ in model.main.body.walk()]
    for pattern in case.wide:
        # The nodes of a function or of a loop's trips have names only once they run, after that of the outer node.
        if not any(is_named(name, [pattern, re.split(r"(\[\d+\])? > ", pattern)[0]]) for name in nodes):
            where = case.places.get("wide", place)
            raise GauditError(f"wide: '{pattern}' matches no node of the model", where, did_you_mean(pattern, nodes))
    axes = [name for each in model.inputs for name in dynamic_axes(each).values()]
    for name in case.dims:
        if name not in axes:
            where = case.places.get("dims", place)
            raise GauditError(f"the model has no dynamic axis '{name}'", where, did_you_mean(name, axes))
