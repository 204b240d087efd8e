"""What flows along the edges of an ONNX graph, and what an operator may ask of the recorder."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np

from gaudit.engine import Tensor, as_tensor
from gaudit.onnx_import.program import Body
from gaudit.records.dtypes import Array


@dataclass(frozen=True, slots=True)
class Typed:
    """A tensor, with the element type that the model gives it."""

    tensor: Tensor
    dtype: str


Value: TypeAlias = Typed | list[Typed] | None  # A tensor, a sequence, or an optional that is empty.
Ints: TypeAlias = Sequence[int]
Floats: TypeAlias = Sequence[float]


def constant(values: Array) -> Typed:
    return Typed(as_tensor(values), values.dtype.name)


class Context(Protocol):
    """The node that is being recorded. An operator gets it by having a keyword parameter `context`."""

    @property
    def outputs(self) -> int:
        """How many outputs the node has."""

    def random(self) -> np.random.Generator:
        """Return a generator that depends on the case's seed and the node's name alone."""

    def run(self, body: Body, inputs: Sequence[Value], trip: int | None = None) -> list[Value]:
        """Record a subgraph of the node."""
