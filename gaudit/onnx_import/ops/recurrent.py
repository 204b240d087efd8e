"""RNN, GRU and LSTM, unrolled. They share everything but the cell."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gaudit.engine import Tensor, as_tensor
from gaudit.engine.elementwise import sigmoid, tanh, where
from gaudit.engine.matrices import matmul
from gaudit.engine.movement import broadcast_to
from gaudit.engine.rows import as_index
from gaudit.functions.activations import relu
from gaudit.functions.piecewise import clip as clip_to
from gaudit.functions.shapes import split, stack
from gaudit.onnx_import.axes import unstacked
from gaudit.onnx_import.ops import activations as named
from gaudit.onnx_import.ops.control import check_trips
from gaudit.onnx_import.registry import operator, option
from gaudit.onnx_import.values import Floats
from gaudit.records.errors import Refusal

Activation: TypeAlias = Callable[[Tensor], Tensor]
State: TypeAlias = Sequence[Tensor]  # The hidden state comes first.
Step: TypeAlias = Callable[[Tensor, State], State]  # Takes the input's share of the gates.

_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "relu": relu,
    "tanh": tanh,
    "sigmoid": sigmoid,
    "affine": lambda x, alpha=1.0, beta=0.0: alpha * x + beta,
    "scaledtanh": lambda x, alpha=1.0, beta=1.0: alpha * tanh(beta * x),
    "leakyrelu": named.leaky_relu,
    "thresholdedrelu": named.thresholded_relu,
    "hardsigmoid": named.hard_sigmoid,
    "elu": named.elu,
    "softsign": named.softsign,
    "softplus": named.softplus,
}


class Inputs(NamedTuple):
    """The inputs that all three operators have, under the standard's names."""

    x: Tensor  # (steps, batch, features), or with `layout` (batch, steps, features).
    w: Tensor  # (directions, gates, features)
    r: Tensor  # (directions, gates, hidden)
    b: Tensor | None  # The biases that go with w, and then those that go with r.
    lengths: Tensor | None
    initial: Sequence[Tensor | None]  # One for each part of the state.


class Direction(NamedTuple):
    """What a cell needs for one direction."""

    number: int
    weight: Tensor  # From the hidden state to the gates.
    bias: Tensor
    activations: Sequence[Activation]


def _activations(names: Sequence[str], alphas: Floats, betas: Floats) -> list[Activation]:
    """Each activation takes the next alpha and beta, if it has such a parameter."""
    waiting = {"alpha": list(alphas), "beta": list(betas)}
    found: list[Activation] = []
    for name in names:
        function = option("activations", name.lower(), _ACTIVATIONS)
        parameters = inspect.signature(function).parameters
        settings = {key: values.pop(0) for key, values in waiting.items() if key in parameters and values}
        found.append(partial(function, **settings))
    return found


def _clipped(activations: Sequence[Activation], bound: float) -> list[Activation]:
    """Runtimes clip what goes into the first two activations. The third takes the LSTM's cell state as it is."""

    def after_clipping(function: Activation) -> Activation:
        return lambda x: function(clip_to(x, as_tensor(-bound), as_tensor(bound)))

    return [*map(after_clipping, activations[:2]), *activations[2:]]


def _unrolled(
    cell: Callable[[Direction], Step],
    defaults: Sequence[str],
    inputs: Inputs,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    """Run a cell in each direction. `defaults` names the activations that it takes."""
    x, w, r, b, lengths, initial = inputs
    backwards, x = option("direction", direction, _BACKWARDS), _swapped(x, layout)
    (steps, batch, _), (directions, gates, hidden) = x.shape, r.shape
    if directions != len(backwards) or w.shape[:2] != r.shape[:2] or hidden_size not in (None, hidden):
        raise Refusal(f"weights of shapes {list(w.shape)} and {list(r.shape)} do not fit its direction and hidden_size")
    check_trips(steps)
    functions = _activations(activations or [*defaults] * directions, activation_alpha, activation_beta)
    biases = as_tensor(np.zeros((directions, 2, gates))) if b is None else b.reshape((directions, 2, gates))
    zeros = broadcast_to(as_tensor(0.0), (directions, batch, hidden))
    starts = [zeros if state is None else broadcast_to(_swapped(state, layout), zeros.shape) for state in initial]
    ends = None if lengths is None else as_index(lengths, steps + 1, negative=False).reshape((batch, 1))

    outputs, finals = [], []
    for number, is_backwards in enumerate(backwards):
        own = functions[number * len(defaults) : (number + 1) * len(defaults)]
        step = cell(Direction(number, r[number].mT, biases[number, 1], own if clip is None else _clipped(own, clip)))
        projected = unstacked(matmul(x, w[number].mT) + biases[number, 0])
        output, final = _one_way(step, projected, [start[number] for start in starts], ends, is_backwards)
        outputs.append(output)
        finals.append(final)
    return _joined(outputs, finals, layout)


def _joined(outputs: Sequence[Tensor], finals: Sequence[State], layout: int) -> tuple[Tensor, ...]:
    """Stack the directions of the output, and of each part of the final state."""
    y = stack(outputs, 1)
    states = [_swapped(stack(part), layout) for part in zip(*finals, strict=True)]
    return y.transpose((2, 0, 1, 3)) if layout else y, *states


def _one_way(
    step: Step, projected: Sequence[Tensor], state: State, ends: Tensor | None, backwards: bool
) -> tuple[Tensor, State]:
    """Past the end of its sequence an example keeps its state, and gives zeros."""
    if not projected:  # No steps, so no outputs.
        return state[0][None][:0], state
    times, outputs = range(len(projected)), {}
    for time in reversed(times) if backwards else times:
        new = step(projected[time], state)
        if ends is None:
            state, outputs[time] = new, new[0]
        else:
            running = ends > time
            state = [where(running, after, before) for after, before in zip(new, state, strict=True)]
            outputs[time] = where(running, new[0], 0.0)
    return stack([outputs[time] for time in times]), state


def _swapped(x: Tensor, layout: int) -> Tensor:
    """With `layout`, the batch is the first axis and not the second."""
    return x.transpose((1, 0, 2)) if layout else x


@operator("RNN")
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    **settings: Any,
) -> tuple[Tensor, ...]:
    def cell(own: Direction) -> Step:
        (f,) = own.activations
        return lambda given, state: [f(given + matmul(state[0], own.weight) + own.bias)]

    return _unrolled(cell, ["tanh"], Inputs(x, w, r, b, lengths, [initial_h]), **settings)


@operator("GRU")
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    **settings: Any,
) -> tuple[Tensor, ...]:
    def cell(own: Direction) -> Step:
        f, g = own.activations
        cut = [2 * r.shape[-1]]  # Between the update and reset gates, and the new state.
        (gate_weight, weight), (gate_bias, bias) = split(own.weight, cut, -1), split(own.bias, cut, -1)

        def step(given: Tensor, state: State) -> State:
            (h,), (given_gates, given_new) = state, split(given, cut, -1)
            update, reset = split(f(given_gates + matmul(h, gate_weight) + gate_bias), 2, -1)
            carried = reset * (matmul(h, weight) + bias) if linear_before_reset else matmul(reset * h, weight) + bias
            return [(1 - update) * g(given_new + carried) + update * h]

        return step

    return _unrolled(cell, ["sigmoid", "tanh"], Inputs(x, w, r, b, lengths, [initial_h]), **settings)


@operator("LSTM")
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: int = 0,
    **settings: Any,
) -> tuple[Tensor, ...]:
    def cell(own: Direction) -> Step:
        f, g, squash = own.activations
        from_cell = [] if peepholes is None else split(peepholes[own.number], 3)

        def gate(total: Tensor, number: int, c: Tensor) -> Tensor:
            return f(total + from_cell[number] * c if from_cell else total)

        def step(given: Tensor, state: State) -> State:
            h, c = state
            to_input, to_output, to_forget, to_cell = split(given + matmul(h, own.weight) + own.bias, 4, -1)
            admitted = gate(to_input, 0, c)
            kept = 1 - admitted if input_forget else gate(to_forget, 2, c)
            c = kept * c + admitted * g(to_cell)
            return [gate(to_output, 1, c) * squash(c), c]

        return step

    inputs = Inputs(x, w, r, b, lengths, [initial_h, initial_c])
    return _unrolled(cell, ["sigmoid", "tanh", "tanh"], inputs, **settings)
