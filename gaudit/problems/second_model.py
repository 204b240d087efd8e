"""The model of `same_as`, recorded at the inputs of the first."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from gaudit.engine import Graph, Tensor, as_tensor
from gaudit.onnx_import import Model
from gaudit.onnx_import.numbers import in_type
from gaudit.onnx_import.recorder import Watch
from gaudit.problems.problem import Problem
from gaudit.problems.recording import Recording, run_model
from gaudit.records.dtypes import PRECISIONS, Array, widen
from gaudit.records.errors import GauditError, Location, did_you_mean


class Pairing(NamedTuple):
    """The inputs and floating-point weights of two models, by name."""

    paired: list[str]
    only_first: list[str]
    only_second: list[str]


def pair_up(problem: Problem, second: Model) -> Pairing:
    """Two weights of one name are not the same weight if they differ in shape, or in how many nodes read them.

    An optimizer that folds or merges some uses of a weight leaves the others under its name, with another gradient.
    """
    first, given = problem.model, problem.inputs
    for name, _, dims in second.inputs:
        place = Location(str(second.path))
        if name not in given:
            message = f"the second model takes '{name}', which is not an input of the case"
            raise GauditError(message, place, did_you_mean(name, [own for own in given if not given[own].is_weight]))
        shape = given[name].values.shape
        sizes = zip(dims or (), shape, strict=False)
        if dims is not None and (len(dims) != len(shape) or any(isinstance(a, int) and a != b for a, b in sizes)):
            message = f"the second model takes '{name}' with shape {list(dims)}, but the case's is {list(shape)}"
            raise GauditError(message, place, "size the first model's dynamic axes with --dim NAME=N")
    readers, other_readers = _readers(first or second), _readers(second)
    weights = [name for name, dtype in second.dtypes.items() if dtype in PRECISIONS and name in second.initializers]
    paired = [each.name for each in second.inputs] + [
        name
        for name in weights
        if name in given
        and given[name].is_float
        and given[name].values.shape == second.initializers[name].shape
        and readers[name] == other_readers[name]
    ]
    # What only a `loss` reads belongs to both.
    paired += [name for name in given if first and name not in first.dtypes and name not in paired]
    only_first = [name for name, each in given.items() if name in problem.wrt or not each.is_weight]
    only_second = [name for name in weights if name not in second.literals]
    return Pairing(paired, *([name for name in names if name not in paired] for names in (only_first, only_second)))


def _readers(model: Model) -> Counter[str]:
    return Counter(name for _, node in model.main.body.walk() for name in node.inputs)


def record_second(problem: Problem, second: Model, pairing: Pairing, watch: Watch | None = None) -> Recording:
    """The model keeps its own weights. Each moves with its partner, so that the two are one function's input."""
    graph, inputs = Graph(lean=True), dict[str, Tensor]()
    for name, each in problem.inputs.items():
        is_constant = each.is_weight and name not in problem.wrt
        inputs[name] = as_tensor(each.values) if is_constant else graph.input(name, each.values)
    tensors = dict(inputs)
    for name, stored in second.initializers.items():
        if name not in pairing.paired:
            tensors[name] = as_tensor(stored)
        elif not (problem.model and name in problem.case.inputs):  # Else the case gives it to both.
            tensors[name] = _beside(inputs[name], stored)
    return run_model(problem, second, tensors, graph, watch)._replace(inputs=inputs)


def _beside(partner: Tensor, stored: Array) -> Tensor:
    """Where a weight is its partner rounded to a narrower type, it is that partner: nothing else is rounded either."""
    own = widen(stored)
    is_same = (own == partner.value) | (np.isfinite(own) & (own == in_type(partner.value, stored.dtype.name)))
    if is_same.all():
        return partner
    apart = np.where(is_same, 0.0, own - partner.value)
    return partner + apart if np.isfinite(apart).all() else as_tensor(own)
