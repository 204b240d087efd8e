"""What a formula and a gradient graph share: they state a backward pass alone, and the engine computes it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gaudit.engine import Graph, Tensor, as_tensor
from gaudit.engine.backward import gradients
from gaudit.records.dtypes import PRECISIONS, Array, round_to
from gaudit.records.errors import GauditError, Unsupported
from gaudit.subjects import Forward
from gaudit.subjects.protocol import Given, Request, Response, Subject


class Operands(NamedTuple):
    inputs: Mapping[str, Tensor | None]
    upstreams: Sequence[Tensor]  # One for each audited output.
    outputs: Sequence[Tensor]  # Empty unless the subject uses them.


class BackwardOnly(Subject):
    """Computes in float64 and rounds once, so it is the rule that is audited, not its arithmetic."""

    has_forward = False

    def __init__(self, noun: str, forward: Forward | None, uses_output: bool) -> None:
        self.noun = noun
        self.forward = forward
        self.uses_output = uses_output

    def state(self, operands: Operands, wrt: Sequence[str]) -> dict[str, Tensor | None]:
        """Return those gradients among `wrt` that the subject states."""
        raise NotImplementedError

    def run(self, request: Request) -> Response:
        if request.mode != "eager":
            raise Unsupported(f"a {self.noun} has no '{request.mode}' mode")
        if request.upstream is None:
            return Response(())
        present = {name: given for name, given in request.inputs.items() if given}
        graph = None if request.second_upstream is None else Graph()
        if graph and self.uses_output:
            raise Unsupported(f"a {self.noun} that reads 'output' cannot be differentiated again")

        def tensor(name: str, given: Given) -> Tensor:
            return graph.input(name, given.values) if graph else as_tensor(given.values)

        inputs = {name: tensor(name, given) for name, given in present.items()}
        upstreams = [tensor("upstream", given) for given in request.upstream if given]
        with np.errstate(all="ignore"):
            scope = dict.fromkeys(request.inputs) | inputs
            stated = self.state(Operands(scope, upstreams, self._outputs(present)), request.wrt)
            first = {name: _rounded(gradient, present[name]) for name, gradient in stated.items()}
            if graph is None:
                return Response((), first)
            seeds = self._seeds(stated, request.second_upstream or {})
            second = iter(gradients(graph, seeds, [*(inputs[name] for name in request.wrt), *upstreams]))
        of_inputs = {name: _rounded(next(second), present[name]) for name in request.wrt}
        of_upstreams = [_rounded(next(second), given) if given else None for given in request.upstream]
        return Response((), first, of_inputs, of_upstreams)

    def _outputs(self, inputs: Mapping[str, Given]) -> list[Tensor]:
        if not self.uses_output:
            return []
        if self.forward is None:
            raise GauditError(f"the {self.noun} reads 'output', but the case has no graph to compute it")
        return [as_tensor(output) for output in self.forward({name: given.values for name, given in inputs.items()})]

    def _seeds(self, stated: Mapping[str, Tensor | None], weights: Mapping[str, Given]) -> list[tuple[Tensor, Tensor]]:
        seeds = []
        for name, weight in weights.items():
            if name not in stated:
                raise Unsupported(f"the {self.noun} states no gradient of {name} to differentiate again")
            if (gradient := stated[name]) is not None and gradient.shape == weight.values.shape:
                seeds.append((gradient, as_tensor(weight.values)))
        return seeds


def _rounded(gradient: Tensor | None, given: Given) -> Array | None:
    if gradient is None:
        return None
    values = np.array(gradient.value, np.float64, order="C")
    return np.asarray(round_to(values, given.dtype)) if given.dtype in PRECISIONS else values
