"""The forward, backward and second backward pass of one request, on PyTorch's autograd."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import TypeAlias

import numpy as np
import torch

from gaudit.records.dtypes import Array, Shape
from gaudit.records.errors import SubjectError, Unsupported
from gaudit.subjects.in_python.call_orders import Upstream, pull_back_in_order
from gaudit.subjects.in_python.python_calls import audited_positions, refused_gradient, shape_in
from gaudit.subjects.on_torch.device import Placement
from gaudit.subjects.on_torch.state import State, nodes_behind
from gaudit.subjects.on_torch.targets import Tensors
from gaudit.subjects.on_torch.tensors import (
    Copied,
    InputCopies,
    is_hand_written,
    is_marked_dirty,
    to_array,
    to_arrays,
    to_gradient,
    to_tensor,
)
from gaudit.subjects.protocol import Given, Request, Response

_WRONG_SHAPE = re.compile(r"Function (\S+) returned an invalid gradient at index (\d+) - got \[([\d, ]*)\]")
_NEEDS_A_BUFFER = re.compile(r"through the graph a second time|modified by an inplace operation|donated buffers")

Function: TypeAlias = Callable[[Tensors], Sequence[torch.Tensor]]


class Passes:
    """The subject's code runs inside `guard`, and nothing else does. That is told whether it is the backward pass."""

    def __init__(
        self, request: Request, placement: Placement, guard: Callable[[bool], AbstractContextManager[object]]
    ) -> None:
        is_plain = request.mode == "eager" and request.order == "alone" and request.second_upstream is None
        self.may_be_kept = request.tape is not None and is_plain and not request.watches_writes
        self.kept: tuple[Sequence[torch.Tensor], Response] | None = None  # The forward pass, if it may serve again.
        self.request = request._replace(tape=None)  # Which is to hold this.
        self.guard = guard
        self.has_state, self.trained = False, dict[str, Array]()
        self.copies = InputCopies(placement, request.watches_writes)
        self.leaves: dict[str, torch.Tensor] = {}  # Where the gradient of each of `wrt` arrives.
        self.upstreams: dict[int, Copied] = {}
        self.inputs: dict[str, torch.Tensor | None] = {}
        for name, given in request.inputs.items():
            first = request.aliases.get(name)
            self.inputs[name] = self.inputs[first] if first else given and self._lend_input(name, given)

    def run(self, function: Function, held: Mapping[str, torch.Tensor], state: State) -> Response:
        """`held` are the parameters that now hold the values of some inputs, and so get their gradients."""
        frozen = [name for name in self.request.wrt if name in held and not held[name].requires_grad]
        self.trained = {name: mask for name, each in held.items() if (mask := state.trained(each)) is not None}

        def forward_again(request: Request) -> Callable[[Upstream], object]:
            other = Passes(request, self.copies.placement, self.guard)
            try:
                return partial(other._first_order, other._forward(function, held, state))
            except SubjectError as error:
                raise Unsupported(f"the subject refuses the second call: {error.message}") from error

        outputs, response = self.kept or self._first_pass(function, held, state)
        declared = [name for name, tensor in self.inputs.items() if tensor is not None and is_marked_dirty(tensor)]
        declared = [] if self.request.aliases else declared
        if self.request.upstream is not None:
            response = self._backward(outputs, response, frozen, forward_again)
        return response._replace(mutated=[name for name in self.copies.mutated() if name not in declared])

    def _first_pass(
        self, function: Function, held: Mapping[str, torch.Tensor], state: State
    ) -> tuple[Sequence[torch.Tensor], Response]:
        """A hand-written backward pass may not survive a second call, and a buffer that was written to is put back."""
        writes = state.writes() if self.may_be_kept else None
        outputs = self._forward(function, held, state)
        is_walked = self.may_be_kept or self.request.upstream is None
        nodes = nodes_behind([output.grad_fn for output in outputs]) if is_walked else []
        response = Response(
            [to_array(output) for output in outputs],  # At once, as the backward pass may reuse them.
            dtypes=[str(output.dtype).removeprefix("torch.") for output in outputs],
            constant=[position for position, output in enumerate(outputs) if not output.requires_grad],
            operations=len(nodes),
        )
        if self.may_be_kept and state.writes() == writes and not any(map(is_hand_written, nodes)):
            self.kept = outputs, response
        return outputs, response

    def _forward(self, function: Function, held: Mapping[str, torch.Tensor], state: State) -> Sequence[torch.Tensor]:
        leaves = ((name, held.get(name, leaf)) for name, leaf in self.leaves.items())
        self.leaves = {name: leaf for name, leaf in leaves if leaf.requires_grad}
        self.has_state = bool(state.paths) and not state.reads_an_older_graph
        with self.guard(False):
            return function(self.inputs)

    def _lend_input(self, name: str, given: Given) -> torch.Tensor:
        if name not in self.request.wrt:
            return self.copies.make(name, given).tensor
        tensor, self.leaves[name] = self.copies.make_tracked(name, given)
        return tensor

    def _backward(
        self,
        outputs: Sequence[torch.Tensor],
        forward: Response,
        frozen: Collection[str],
        forward_again: Callable[[Request], Callable[[Upstream], object]],
    ) -> Response:
        weights = self.request.second_upstream
        try:
            found = pull_back_in_order(self.request, partial(self._first_order, outputs), forward_again)
        except SubjectError as error:
            if self.request.order != "alone" and _NEEDS_A_BUFFER.search(error.message):
                raise Unsupported(f"PyTorch refuses these calls: {error.message}") from error
            if not (culprit := _wrong_shape(error.message, outputs, self.leaves)):
                raise
            return refused_gradient(self.request, forward.outputs, *culprit)
        gradients = dict(zip(self.leaves, found, strict=True))
        own = partial(to_gradient, is_ours=self.has_state or bool(self.kept))
        response = forward._replace(
            gradients=dict(zip(self.leaves, map(own, found) if weights is None else to_arrays(found), strict=True)),
            computed=self.trained
            | {name: np.zeros(given.values.shape, bool) for name in frozen if (given := self.request.inputs[name])},
        )
        return response if weights is None else self._second_order(response, gradients, weights)

    def _first_order(self, outputs: Sequence[torch.Tensor], upstream: Upstream) -> Sequence[torch.Tensor | None]:
        is_tracked = self.request.second_upstream is not None
        make = self.copies.make_tracked if is_tracked else self.copies.make
        audited = audited_positions(self.request, [tuple(output.shape) for output in outputs])
        self.upstreams = {
            position: make("upstream", given, like=outputs[position])
            for position, given in enumerate(upstream)
            if given and position in audited and outputs[position].requires_grad
            # Else the check of the outputs names the fault.
            if outputs[position].is_complex() == np.iscomplexobj(given.values)
        }
        seeds = [(outputs[position], copied.tensor) for position, copied in self.upstreams.items()]
        return self._pull_back(seeds, list(self.leaves.values()), keep_graph=is_tracked)

    def _second_order(self, first: Response, gradients: Tensors, weights: Mapping[str, Given]) -> Response:
        upstreams = self.upstreams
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
        retains = keep_graph or self.request.order == "twice" or bool(self.kept)
        returned: Sequence[torch.Tensor | None] = [None] * len(leaves)
        with self.guard(True):
            if not self.has_state or self.request.second_upstream is not None:
                returned = torch.autograd.grad(outputs, leaves, upstreams, retains, keep_graph, allow_unused=True)
            else:
                torch.autograd.backward(outputs, upstreams, retains)  # Reentrant checkpoints work only this way.
        # What a nested backward pass has added to `.grad` counts too, as it does in training.
        found = [
            own if leaf.grad is None else leaf.grad if own is None else own + leaf.grad
            for own, leaf in zip(returned, leaves, strict=True)
        ]
        for tensor in (*leaves, *(self.inputs[name] for name in self.leaves)):
            if tensor is not None:
                tensor.grad = None  # Or another backward pass would add to it.
        return found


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
