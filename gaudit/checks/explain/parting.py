"""The node at which a second model parts from the first. This explains a verdict, and has no say in it."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from gaudit.checks.comparison import finite, length
from gaudit.checks.truth.truth import Truth
from gaudit.engine import Origin, Tensor, as_tensor
from gaudit.engine.backward import backward, differentiable
from gaudit.onnx_import import Model
from gaudit.onnx_import.program import Node
from gaudit.onnx_import.recorder import Watch
from gaudit.problems.recording import Recording, record
from gaudit.problems.second_model import Pairing, record_second
from gaudit.records.dtypes import Array, Precision

_ROUNDINGS = 8  # Two values count as the same if they are no further apart than this, in the norm.


class Trace(NamedTuple):
    """The values of a model's main graph, and their gradients, by name."""

    values: dict[str, Array]
    gradients: dict[str, Array]


def parting_node(truth: Truth, second: Model, pairing: Pairing, precision: Precision) -> Origin | None:
    """Return the first node whose result differs, or if the outputs agree, the last whose gradient does."""
    problem = truth.problem
    ours = _trace(truth, lambda watch: record(problem, watch=watch))
    theirs = _trace(truth, lambda watch: record_second(problem, second, pairing, watch))

    def is_close(a: Array, b: Array) -> bool:
        if a.shape != b.shape or (np.isfinite(a) != np.isfinite(b)).any():
            return False
        return length(finite(a) - finite(b)) <= _ROUNDINGS * precision.roundoff * length(finite(a))

    node = _in_the_values(second, ours.values, theirs.values, is_close)
    node = node or _in_the_gradients(second, ours.gradients, theirs.gradients, is_close)
    return Origin(node.op_type, node.name) if node else None


def _trace(truth: Truth, run: Callable[[Watch], Recording]) -> Trace:
    seen: dict[str, Tensor] = {}
    recording = run(lambda name, tensor, _: seen.__setitem__(name, tensor))
    outputs = [each for each in recording.outputs.values() if each.is_float]
    seeds = [(each, as_tensor(np.random.default_rng(0).normal(size=each.shape))) for each in outputs]
    wrt = [recording.inputs[name] for name in truth.function.domain.shapes]
    active = differentiable(recording.graph, (each.index for each in wrt))
    cotangents = backward(recording.graph, seeds, wrt)
    gradients = {
        name: cotangents[each.index].value if each.index in cotangents else np.zeros(each.shape)
        for name, each in (recording.inputs | seen).items()
        if each.index in active
    }
    return Trace({name: each.value for name, each in seen.items()}, gradients)


def _in_the_values(
    model: Model, ours: Mapping[str, Array], theirs: Mapping[str, Array], is_close: Callable[[Array, Array], bool]
) -> Node | None:
    """Go back from the outputs through the values that the first model does not have, under any name."""
    suspects, differing = set(model.outputs), list[Node]()
    for node in reversed(model.main.body.nodes):
        for name in suspects.intersection(node.outputs, theirs):
            partners = [ours[name]] if name in ours else ours.values()
            if not any(is_close(each, theirs[name]) for each in partners):
                differing.append(node)
                suspects |= node.reads
    # A value with no namesake may be a harmless step that only the second model takes.
    named = [node for node in differing if ours.keys() & node.outputs]
    if not named:
        return differing[-1] if differing else None
    node, shared = named[-1], {*ours, *model.dtypes}
    while earlier := [each for each in differing if node.reads.intersection(each.outputs) - shared]:
        node = earlier[0]
    return node


def _in_the_gradients(
    model: Model, ours: Mapping[str, Array], theirs: Mapping[str, Array], is_close: Callable[[Array, Array], bool]
) -> Node | None:
    differing = {name for name in ours.keys() & theirs.keys() if not is_close(ours[name], theirs[name])}
    readers = defaultdict[str, list[Node]](list)
    for node in model.main.body.nodes:
        for name in node.reads:
            readers[name].append(node)
    last = next((name for name in reversed(list(theirs)) if name in differing), None)
    # All that read it get the right gradient, as far as can be told. The first model lacks those that are new.
    return min(readers[last], key=lambda node: bool(ours.keys() & node.outputs), default=None) if last else None
