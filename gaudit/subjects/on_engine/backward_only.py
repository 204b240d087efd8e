"""What a formula and a gradient graph share: they state a backward pass alone, and the engine computes it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gaudit.engine import Graph, Tensor, as_tensor
from gaudit.engine.backward import gradients
from gaudit.engine.noise import rounded
from gaudit.engine.replay import Replay
from gaudit.functions.complex_tensor import marked
from gaudit.records.dtypes import PRECISIONS, Array, round_to
from gaudit.records.errors import Unsupported
from gaudit.subjects import Forward
from gaudit.subjects.protocol import Given, Request, Response, Subject


class Operands(NamedTuple):
    inputs: Mapping[str, Tensor | None]
    upstreams: Sequence[Tensor]  # One for each audited output.
    outputs: Sequence[Tensor]  # Empty unless the subject uses them.


class BackwardOnly(Subject):
    """In a narrow dtype it rounds the result of each operator, as a framework would that ran it step by step."""

    has_forward = False

    def __init__(self, noun: str, forward: Forward | None, uses_output: bool) -> None:
        self.noun = noun
        self.forward = forward
        self.uses_output = uses_output

    def state(self, operands: Operands, wrt: Sequence[str]) -> dict[str, Tensor | None]:
        """Return those gradients among `wrt` that the subject states."""
        raise NotImplementedError

    @np.errstate(all="ignore")
    def run(self, request: Request) -> Response:
        if request.mode != "eager":
            raise Unsupported(f"a {self.noun} has no '{request.mode}' mode")
        if request.upstream is None:
            return Response(())
        present = {name: given for name, given in request.inputs.items() if given}
        graph, inputs, outputs = self._forward_pass(present)
        upstreams = [marked(graph.input("upstream", given.values), given.shape) for given in request.upstream if given]
        stated = self.state(Operands(dict.fromkeys(request.inputs) | inputs, upstreams, outputs), request.wrt)
        dtype = next((given.dtype for given in request.upstream if given), "float64")
        values = _computed_in(dtype, graph, stated.values())
        first = {name: _stored(each, present[name]) for name, each in zip(stated, values, strict=True)}
        if request.second_upstream is None:
            return Response((), first)

        if any(output.graph is None for output in outputs):
            raise Unsupported(f"second order of a {self.noun} that reads 'output' needs a graph to compute that")
        seeds = self._seeds(stated, request.second_upstream)
        leaves = [*(inputs[name] for name in request.wrt), *upstreams]
        second = _computed_in(dtype, graph, gradients(graph, seeds, leaves))
        of_inputs = {name: _stored(next(second), present[name]) for name in request.wrt}
        of_upstreams = [_stored(next(second), given) if given else None for given in request.upstream]
        return Response((), first, of_inputs, of_upstreams)

    def _forward_pass(self, inputs: Mapping[str, Given]) -> tuple[Graph, dict[str, Tensor], list[Tensor]]:
        """The rule continues the graph of the outputs, so that second order sees how they depend on the inputs."""
        if not self.uses_output:
            graph = Graph()
            return (
                graph,
                {name: marked(graph.input(name, given.values), given.shape) for name, given in inputs.items()},
                [],
            )
        assert self.forward
        recording = self.forward({name: given.values for name, given in inputs.items()})
        return recording.graph, recording.inputs, list(recording.outputs.values())

    def _seeds(self, stated: Mapping[str, Tensor | None], weights: Mapping[str, Given]) -> list[tuple[Tensor, Tensor]]:
        seeds = []
        for name, weight in weights.items():
            if name not in stated:
                raise Unsupported(f"the {self.noun} states no gradient of {name} to differentiate again")
            if (gradient := stated[name]) is not None and gradient.shape == weight.values.shape:
                seeds.append((gradient, as_tensor(weight.values)))
        return seeds


def _computed_in(dtype: str, graph: Graph, tensors: Collection[Tensor | None]) -> Iterator[Array | None]:
    wanted = [graph.adopt(tensor).index for tensor in tensors if tensor is not None]
    if dtype == "float64":
        results = iter([graph.values[index] for index in wanted])
    else:
        graph.stored = dict.fromkeys(graph.stored, dtype)
        results = iter(Replay.of_everything(graph, wanted, hold=())({}, rounded(graph)))
    return (None if tensor is None else next(results)[0] for tensor in tensors)


def _stored(gradient: Array | None, given: Given) -> Array | None:
    if gradient is None:
        return None
    values = np.array(gradient, np.float64, order="C")
    return np.asarray(round_to(values, given.dtype)) if given.dtype in PRECISIONS else values
