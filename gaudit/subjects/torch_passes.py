"""The forward, backward and second backward pass of one request, on PyTorch's autograd."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager

import numpy as np
import torch

from gaudit.records.dtypes import Array, Shape
from gaudit.records.errors import SubjectError
from gaudit.subjects.frameworks import audited_positions, refused_gradient, shape_in
from gaudit.subjects.protocol import Given, Request, Response
from gaudit.subjects.torch_device import Placement
from gaudit.subjects.torch_state import State, nodes_behind
from gaudit.subjects.torch_targets import Tensors
from gaudit.subjects.torch_tensors import Lender, Loan, is_marked_dirty, to_array, to_arrays, to_tensor

_WRONG_SHAPE = re.compile(r"Function (\S+) returned an invalid gradient at index (\d+) - got \[([\d, ]*)\]")


class Passes:
    """The subject's code runs inside `guard`, and nothing else does. That is told whether it is the backward pass."""

    def __init__(
        self, request: Request, placement: Placement, guard: Callable[[bool], AbstractContextManager[object]]
    ) -> None:
        self.request = request
        self.guard = guard
        self.has_state, self.trained = False, dict[str, Array]()
        self.lender = Lender(placement)
        self.leaves: dict[str, torch.Tensor] = {}  # Where the gradient of each of `wrt` arrives.
        self.inputs = {name: given and self._lend_input(name, given) for name, given in request.inputs.items()}

    def run(
        self, function: Callable[[Tensors], Sequence[torch.Tensor]], held: Mapping[str, torch.Tensor], state: State
    ) -> Response:
        """`held` are the parameters that now hold the values of some inputs, and so get their gradients."""
        frozen = [name for name in self.leaves if name in held and not held[name].requires_grad]
        self.leaves = {name: held.get(name, leaf) for name, leaf in self.leaves.items() if name not in frozen}
        self.has_state = bool(state.paths) and not state.reads_an_older_graph
        self.trained = {name: mask for name, each in held.items() if (mask := state.trained(each)) is not None}
        with self.guard(False):
            outputs = function(self.inputs)
        response = Response(
            [to_array(output) for output in outputs],  # At once, as the backward pass may reuse them.
            dtypes=[str(output.dtype).removeprefix("torch.") for output in outputs],
            constant=[position for position, output in enumerate(outputs) if not output.requires_grad],
        )
        declared = [name for name, tensor in self.inputs.items() if tensor is not None and is_marked_dirty(tensor)]
        if self.request.upstream is None:
            response = response._replace(operations=len(nodes_behind([output.grad_fn for output in outputs])))
        else:
            response = self._backward(outputs, response, frozen)
        return response._replace(mutated=[name for name in self.lender.mutated() if name not in declared])

    def _lend_input(self, name: str, given: Given) -> torch.Tensor:
        if name not in self.request.wrt:
            return self.lender.lend(name, given).tensor
        tensor, self.leaves[name] = self.lender.lend_tracked(name, given)
        return tensor

    def _backward(self, outputs: Sequence[torch.Tensor], forward: Response, frozen: Collection[str]) -> Response:
        weights = self.request.second_upstream
        upstreams = self._lend_upstreams(outputs, tracked=weights is not None)
        seeds = [(outputs[position], upstream.tensor) for position, upstream in upstreams.items()]
        try:
            found = self._pull_back(seeds, list(self.leaves.values()), keep_graph=weights is not None)
        except SubjectError as error:
            if not (culprit := _wrong_shape(error.message, outputs, self.leaves)):
                raise
            return refused_gradient(self.request, forward.outputs, *culprit)
        gradients = dict(zip(self.leaves, found, strict=True))
        response = forward._replace(
            gradients=dict(zip(self.leaves, to_arrays(found), strict=True)),
            computed=self.trained
            | {name: np.zeros(given.values.shape, bool) for name in frozen if (given := self.request.inputs[name])},
        )
        return response if weights is None else self._second_order(response, gradients, weights, upstreams)

    def _lend_upstreams(self, outputs: Sequence[torch.Tensor], tracked: bool) -> dict[int, Loan]:
        lend = self.lender.lend_tracked if tracked else self.lender.lend
        audited = audited_positions(self.request, [tuple(output.shape) for output in outputs])
        return {
            position: lend("upstream", given, like=outputs[position])
            for position, given in enumerate(self.request.upstream or ())
            if given and position in audited and outputs[position].requires_grad
            # Else the check of the outputs names the fault.
            if outputs[position].is_complex() == np.iscomplexobj(given.values)
        }

    def _second_order(
        self, first: Response, gradients: Tensors, weights: Mapping[str, Given], upstreams: Mapping[int, Loan]
    ) -> Response:
        seeds = [
            (gradient, to_tensor(given, gradient.dtype, gradient.device))
            for name, given in weights.items()
            if (gradient := gradients.get(name)) is not None and gradient.requires_grad
        ]
        leaves = [*self.leaves.values(), *(upstream.original for upstream in upstreams.values())]
        second = iter(to_arrays(self._pull_back(seeds, leaves, keep_graph=False)))
        of_inputs = {name: next(second) for name in self.leaves}
        positions = range(len(self.request.upstream or ()))
        of_upstreams = [next(second) if position in upstreams else None for position in positions]
        return first._replace(second_gradients=of_inputs, second_upstream_gradients=of_upstreams)

    def _pull_back(
        self, seeds: Sequence[tuple[torch.Tensor, torch.Tensor]], leaves: Sequence[torch.Tensor], keep_graph: bool
    ) -> Sequence[torch.Tensor | None]:
        if not (seeds and leaves):
            return [None] * len(leaves)
        outputs, upstreams = zip(*seeds, strict=True)
        with self.guard(True):
            if self.has_state and self.request.second_upstream is None:  # Reentrant checkpoints work only this way.
                torch.autograd.backward(outputs, upstreams)
                return [leaf.grad for leaf in leaves]
            return torch.autograd.grad(outputs, leaves, upstreams, create_graph=keep_graph, allow_unused=True)


def _wrong_shape(
    message: str, outputs: Sequence[torch.Tensor], leaves: Mapping[str, torch.Tensor]
) -> tuple[str, Shape] | None:
    """Where autograd refused a gradient for its shape, return the one input that it was meant for, and the shape."""
    if not (match := _WRONG_SHAPE.search(message)):
        return None
    index, shape = int(match[2]), shape_in(match[3])
    refusing = [node for node in nodes_behind([output.grad_fn for output in outputs]) if node.name() == match[1]]
    behind = nodes_behind([edge[0] for node in refusing for edge in node.next_functions[index : index + 1]])
    reached = {id(node.variable) for node in behind if hasattr(node, "variable")}
    names = [name for name, leaf in leaves.items() if id(leaf) in reached and leaf.shape != shape]
    return (names[0], shape) if len(names) == 1 else None
