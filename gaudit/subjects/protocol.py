"""What the checks ask of a subject, and what it answers."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gaudit.records.case import Layout, Mode
from gaudit.records.dtypes import Array, Precision


class Given(NamedTuple):
    """Values that the subject must receive, in a fresh copy, with this dtype and memory layout."""

    values: Array  # float64, int64 or bool, already rounded to the dtype.
    dtype: str
    layout: Layout = "contiguous"  # "broadcast" gives stride 0 to each axis along which the values are constant.


class Disturbance(NamedTuple):
    """Asks a `reference` to imitate rounding, as `gaudit.engine.noise` does for a graph."""

    precision: Precision
    seed: int


class Request(NamedTuple):
    inputs: Mapping[str, Given | None]  # In call order, then a module's parameters.
    wrt: Sequence[str]
    upstream: Sequence[Given | None] | None = None  # One for each output, None where not audited; None for no backward.
    second_upstream: Mapping[str, Given] | None = None  # One for each gradient, to differentiate the backward pass.
    mode: Mode = "eager"
    threads: int | None = None
    disturbance: Disturbance | None = None


class Response(NamedTuple):
    """Arrays are float64, int64 or bool copies, in whatever shape the subject gave."""

    outputs: Sequence[Array]
    gradients: Mapping[str, Array | None] = {}
    second_gradients: Mapping[str, Array | None] = {}  # Of sum(gradient * second_upstream), for each of `wrt`...
    second_upstream_gradients: Sequence[Array | None] = ()  # ...and for each upstream.
    mutated: Sequence[str] = ()  # The inputs that the call wrote to, and "upstream".
    computed: Mapping[str, Array] = {}  # Where only some components of a gradient were computed, a mask of those.


class Subject:
    """An implementation under audit. It raises `SubjectError` when it fails, and `Unsupported` for a `skip`."""

    # Whether its outputs are its own. A formula or gradient graph states only a backward pass, and gives none.
    has_forward = True

    def parameters(self) -> dict[str, Array]:
        """The values of a module's parameters, which join the inputs."""
        return {}

    def run(self, request: Request) -> Response:
        raise NotImplementedError

    def close(self) -> None:
        """Release what the case held."""
