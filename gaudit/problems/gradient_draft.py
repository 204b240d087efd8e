"""The gradient of a problem as a draft of a model, in which each axis that can stays dynamic."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from gaudit.engine.memory import reserve
from gaudit.onnx_export import Port, lower
from gaudit.onnx_export.assumptions import Assumptions, breaches
from gaudit.onnx_export.dynamic import DependsOnSize, merged
from gaudit.onnx_export.formulas import Fitter
from gaudit.onnx_export.wires import Draft
from gaudit.problems.gradient_ports import gradient_ports
from gaudit.problems.model_axes import Axes, dynamic_axes
from gaudit.problems.problem import Problem
from gaudit.problems.recording import record
from gaudit.records.dtypes import Array, Shape
from gaudit.records.errors import GauditError, LimitExceeded, Refusal
from gaudit.records.findings import Finding

Place: TypeAlias = tuple[str, int]  # An input, and the position of one of its axes.

# The least size at which each axis is recorded. They differ, so that no two axes agree by chance.
_FIRST_SIZES = (3, 13, 19, 22, 25, 28)
_SMALL_SIZE = 5  # For a model with a short table of positions.


class GradientDraft(NamedTuple):
    draft: Draft
    inputs: list[Port]
    weights: list[Port]
    outputs: list[Port]


class _Axis(NamedTuple):
    """Axes that have one size, and the least size at which they are recorded."""

    names: tuple[str, ...]
    first: int


class _Sample(NamedTuple):
    draft: Draft
    assumptions: Assumptions
    shapes: dict[str, Shape]  # Of the ports.


def gradient_draft(problem: Problem) -> tuple[GradientDraft, list[Finding]]:
    """Also return a warning for each of the model's dynamic axes that is fixed."""
    graph, inputs, weights, outputs = gradient_ports(problem)
    fixed = GradientDraft(lower(graph, inputs, weights, outputs), inputs, weights, outputs)
    return _Search(problem, fixed).run() if problem.model else (fixed, [])


class _Search:
    def __init__(self, problem: Problem, fixed: GradientDraft) -> None:
        assert problem.model
        self.problem, self.fixed = problem, fixed
        self.places: dict[str, list[Place]] = {}
        for declared in problem.model.inputs:
            for position, name in dynamic_axes(declared).items():
                self.places.setdefault(name, []).append((declared.name, position))
        sizes = {name: problem.inputs[at].values.shape[position] for name, ((at, position), *_) in self.places.items()}
        self.derived = [name for name in sizes if Axes(_without(sizes, name)).by_formula(name) == sizes[name]]
        self.free = [name for name in sizes if name not in self.derived]
        # What only a loss reads states no axes. Those may have to follow one of the model's.
        for name in sorted(problem.inputs.keys() - problem.model.dtypes.keys()):
            for position, size in enumerate(problem.inputs[name].values.shape):
                self.places[f"{name}[{position}]"], sizes[f"{name}[{position}]"] = [(name, position)], size
        self.sizes = sizes

    def run(self) -> tuple[GradientDraft, list[Finding]]:
        if 1 < len(self.free) <= len(_FIRST_SIZES):
            found = self._attempt([_Axis((name,), size) for name, size in zip(self.free, _FIRST_SIZES, strict=False)])
            if isinstance(found, GradientDraft):
                return found, []
        best, axes, reasons = self.fixed, list[_Axis](), dict[str, Exception]()
        for name in self.free:
            for tried in () if any(name in each.names for each in axes) else self._ways(axes, name):
                if isinstance(found := self._attempt(tried), GradientDraft):
                    best, axes = found, tried
                    break
                if not isinstance(reasons.get(name), DependsOnSize):  # That tells more than a refusal does.
                    reasons[name] = found
        still = [name for name in reasons if not any(name in each.names for each in axes)]
        return best, [self._warning(name, reasons[name]) for name in still]

    def _warning(self, name: str, reason: Exception) -> Finding:
        why = reason if isinstance(reason, DependsOnSize) else f"at other sizes, {reason}"
        message = f"the axis {name} is fixed at {self.sizes[name]} in the written model: {why}"
        return Finding("fixed-axis", "warning", message, hint="--dim sets its size")

    def _ways(self, axes: list[_Axis], name: str) -> Iterator[list[_Axis]]:
        """An axis may vary alone, or only with others that have its size and no name in common."""
        size, (_, position) = self.sizes[name], self.places[name][0]
        taken = {*self.derived, *(other for each in axes for other in each.names)}
        unnamed = [other for other, ((at, own), *_) in self.places.items() if other == f"{at}[{own}]"]
        alike = [other for other in unnamed if (self.sizes[other], self.places[other][0][1]) == (size, position)]
        together = tuple(dict.fromkeys((name, *(other for other in alike if other not in taken))))
        for first in dict.fromkeys((_FIRST_SIZES[len(axes) % len(_FIRST_SIZES)], _SMALL_SIZE, max(size, 2) + 1)):
            for names in dict.fromkeys(((name,), together)):
                yield [*axes, _Axis(names, first)]
        for at, each in enumerate(axes):
            if self.sizes[each.names[0]] == size:
                yield [*axes[:at], each._replace(names=(*each.names, *together)), *axes[at + 1 :]]

    def _attempt(self, axes: Sequence[_Axis]) -> GradientDraft | Exception:
        try:
            return self._with_dynamic(axes)
        except (DependsOnSize, GauditError) as error:
            return error.with_traceback(None)

    def _with_dynamic(self, axes: Sequence[_Axis]) -> GradientDraft:
        """Record with each axis larger by 1, and over twice as large, and with all of them changed."""
        base = [each.first for each in axes]
        sizes = [base]
        for grown in ([size + 1 for size in base], [2 * size + 1 for size in base]):
            sizes += [[*base[:at], grown[at], *base[at + 1 :]] for at in range(len(axes))]
        sizes.append([2 * size - at % 2 for at, size in enumerate(base)])
        samples = [self._sample(axes, each) for each in sizes]

        first = samples[0]
        # Where the drafts take different steps, a name may stand for any constant or none. Merging says so.
        vectors = (name for name, each in first.draft.constants.items() if each.dtype.kind == "i" and each.ndim == 1)
        shapes = ([np.ravel(each.draft.constants.get(name, []))[:8].tolist() for each in samples] for name in vectors)
        fitter = Fitter(sizes, (lengths for each in shapes for lengths in zip(*each, strict=False)))
        draft = merged([each.draft for each in samples], fitter, [self.places[each.names[0]][0] for each in axes])
        for breach in breaches([each.assumptions for each in samples], fitter):
            if self._is_accepted(axes, breach.sizes):
                at = ", ".join(f"{each.names[0]}={size}" for each, size in zip(axes, breach.sizes, strict=True))
                raise DependsOnSize(f"{breach.origin} takes another path or shape at {at}")

        named = [self._all_sizes(axes, each) for each in sizes]
        labels = {tuple(each[name] for each in named): name for name in reversed([*self.free, *self.derived])}

        def declared(port: Port) -> Port:
            lengths = zip(*(each.shapes[port.name] for each in samples), strict=True)
            return port._replace(dims=[each[0] if len(set(each)) == 1 else labels.get(each) for each in lengths])

        _, inputs, weights, outputs = self.fixed
        return GradientDraft(draft, list(map(declared, inputs)), weights, list(map(declared, outputs)))

    def _is_accepted(self, axes: Sequence[_Axis], sizes: Sequence[int]) -> bool:
        """Beyond a size that the model itself refuses, as past its last position, nothing is asked of the gradient."""
        try:
            record(self._resized(axes, sizes))
        except Refusal:
            return False
        except LimitExceeded:
            pass
        return True

    def _sample(self, axes: Sequence[_Axis], sizes: Sequence[int]) -> _Sample:
        graph, inputs, weights, outputs = gradient_ports(self._resized(axes, sizes), folds=False)
        shapes = {port.name: port.tensor.shape for port in (*inputs, *outputs)}
        return _Sample(lower(graph, inputs, weights, outputs), Assumptions.of(graph), shapes)

    def _all_sizes(self, axes: Sequence[_Axis], sizes: Sequence[int]) -> dict[str, int]:
        found = self.sizes | {name: size for each, size in zip(axes, sizes, strict=True) for name in each.names}
        return found | {name: Axes(_without(found, name)).by_formula(name) or 0 for name in self.derived}

    def _resized(self, axes: Sequence[_Axis], sizes: Sequence[int]) -> Problem:
        inputs = self.problem.inputs
        shapes = {name: list(inputs[name].values.shape) for places in self.places.values() for name, _ in places}
        for axis, size in self._all_sizes(axes, sizes).items():
            for name, position in self.places[axis]:
                shapes[name][position] = size
        changes = {
            name: inputs[name]._replace(values=_tiled(inputs[name].values, each)) for name, each in shapes.items()
        }
        return self.problem.changed(changes)


def _without(sizes: Mapping[str, int], name: str) -> dict[str, int]:
    return {other: size for other, size in sizes.items() if other != name}


def _tiled(values: Array, shape: Sequence[int]) -> Array:
    """Repeating its values keeps indices and labels in range."""
    reserve(shape)
    if not values.size:
        return np.zeros(shape, values.dtype)
    return values[np.ix_(*(np.arange(new) % old for new, old in zip(shape, values.shape, strict=True)))]
