"""A case's `loss` on the engine, at outputs that a subject computed."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

import numpy as np

from gaudit.engine import Graph, Tensor
from gaudit.engine.backward import gradients
from gaudit.expressions import evaluate
from gaudit.functions.complex_tensor import marked
from gaudit.problems.recording import Recording, names_for_loss, with_identifiers
from gaudit.records.case import Case
from gaudit.records.dtypes import Array
from gaudit.records.pairs import as_pairs, held_shape
from gaudit.subjects.protocol import Given

Key = TypeVar("Key")


class Loss:
    """The outputs are leaves of its graph, beside the inputs, so the gradient of an input is the direct one alone."""

    def __init__(self, case: Case, inputs: Mapping[str, Given | None], outputs: Mapping[str, Array]) -> None:
        assert case.loss
        self.graph = graph = Graph()
        self.inputs = {
            name: marked(graph.input(name, given.values), given.shape) for name, given in inputs.items() if given
        }
        self.outputs = {
            name: marked(graph.input(f"the output {name}", as_pairs(values)), held_shape(values))
            for name, values in outputs.items()
        }
        scope = {**case.constants, **dict.fromkeys(inputs), **self.inputs, **names_for_loss(case, self.outputs)}
        self.results = evaluate(case.loss, with_identifiers(scope), graph, case.real_dtype).outputs

    @property
    def recording(self) -> Recording:
        return Recording(self.graph, self.inputs, self.results, self.outputs, None)

    def pull_back(self, seeds: Iterable[tuple[Tensor, Tensor]], leaves: Iterable[Tensor]) -> dict[Tensor, Tensor]:
        """Return the gradient of each leaf that the seeds reach."""
        floats = [leaf for leaf in leaves if leaf.is_float]
        found = zip(floats, gradients(self.graph, seeds, floats), strict=True)
        return {leaf: gradient for leaf, gradient in found if gradient is not None}

    def values(self, tensors: Mapping[Key, Tensor]) -> dict[Key, Array]:
        return {key: np.array(tensor.batched[0], order="C") for key, tensor in tensors.items()}
