"""Control flow. Only the branch that is taken is recorded, and loops are unrolled."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from gaudit.engine.choices import choice
from gaudit.engine.movement import pad
from gaudit.functions.axes import move_axis
from gaudit.functions.shapes import stack
from gaudit.onnx_import.axes import unstacked
from gaudit.onnx_import.program import Body
from gaudit.onnx_import.registry import operator
from gaudit.onnx_import.tensors import dtype_or, numpy_type
from gaudit.onnx_import.values import Context, Ints, Typed, Value, constant
from gaudit.records.errors import LimitExceeded, Refusal

MAX_TRIPS = 10_000

# Marks a condition that decided what was recorded. No output is computed from it, so a check must look for it.
steer = choice("steer", lambda condition: condition)


def check_trips(count: int) -> None:
    if count > MAX_TRIPS:
        raise LimitExceeded(
            f"the loop makes more than {MAX_TRIPS:,} trips, which is the limit", hint="give it a shorter input"
        )


def _as_typed(value: Value) -> Typed:
    if not isinstance(value, Typed):
        raise Refusal("its subgraph gives a sequence or nothing where a tensor is needed")
    return value


def _is_true(condition: Value) -> bool:
    tensor = _as_typed(condition).tensor
    if tensor.size != 1:
        raise Refusal(f"the condition must be one value, not of shape {list(tensor.shape)}")
    return bool(steer(tensor).settle().item())


def _gathered(trips: Sequence[Sequence[Value]], body: Body, first: int) -> list[Typed]:
    """Stack what the trips gave for each of the body's outputs from `first` on."""
    gathered = []
    for position, (code, sizes) in enumerate(body.output_types[first:], first):
        if parts := [_as_typed(results[position]) for results in trips]:
            gathered.append(Typed(stack([part.tensor for part in parts]), parts[0].dtype))
        else:
            gathered.append(constant(np.empty((0, *sizes), numpy_type(dtype_or(code, "float32")))))
    return gathered


@operator("If")
def if_(condition: Typed, *, then_branch: Body, else_branch: Body, context: Context) -> tuple[Value, ...]:
    return tuple(context.run(then_branch if _is_true(condition) else else_branch, []))


@operator("Loop")
def loop(
    trip_count: int | None = None, condition: Typed | None = None, *initial: Value, body: Body, context: Context
) -> tuple[Value, ...]:
    if condition is None and trip_count is not None:
        check_trips(trip_count)
    most = math.inf if trip_count is None else trip_count
    going: Value = condition or constant(np.array(True))
    carried, trips = list(initial), list[list[Value]]()
    while (trip := len(trips)) < most and _is_true(going):
        check_trips(trip + 1)
        results = context.run(body, [constant(np.array(trip, np.int64)), going, *carried], trip)
        if condition:  # A loop that is given none ignores the one that its body computes.
            going = results[0]
        carried = results[1 : len(initial) + 1]
        trips.append(results)
    return *carried, *_gathered(trips, body, len(initial) + 1)


def _entry(settings: Ints, position: int) -> int:
    """Look up an attribute that has an entry for each input or output, and is 0 for all if it is left out."""
    return settings[position] if settings else 0


def _taken_apart(x: Typed, axis: int, backwards: int) -> list[Typed]:
    rows = move_axis(x.tensor, axis, 0)
    check_trips(rows.shape[0])
    return [Typed(row, x.dtype) for row in unstacked(rows[::-1] if backwards else rows)]


def _laid_along(x: Typed, axis: int, backwards: int) -> Typed:
    """Move the axis of the trips, which is the first."""
    return Typed(move_axis(x.tensor[::-1] if backwards else x.tensor, 0, axis), x.dtype)


@operator("Scan", since=9)
def scan(
    *inputs: Typed,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
    context: Context,
) -> tuple[Typed, ...]:
    if not 0 < num_scan_inputs <= len(inputs):
        raise Refusal(f"it cannot scan {num_scan_inputs} of its {len(inputs)} inputs")
    states = list(inputs[:-num_scan_inputs])
    columns = [
        _taken_apart(scanned, _entry(scan_input_axes, position), _entry(scan_input_directions, position))
        for position, scanned in enumerate(inputs[-num_scan_inputs:])
    ]
    if len(set(map(len, columns))) > 1:
        raise Refusal(f"the inputs that it scans differ in length: {[len(column) for column in columns]}")

    trips = []
    for trip, items in enumerate(zip(*columns, strict=True)):
        trips.append(context.run(body, [*states, *items], trip))
        states = [_as_typed(state) for state in trips[-1][: len(states)]]
    outputs = [
        _laid_along(output, _entry(scan_output_axes, position), _entry(scan_output_directions, position))
        for position, output in enumerate(_gathered(trips, body, len(states)))
    ]
    return *states, *outputs


@operator("Scan")
def scan_each_example(
    lengths: Ints = (), *inputs: Typed, body: Body, num_scan_inputs: int, directions: Ints = (), context: Context
) -> tuple[Typed, ...]:
    """At opset 8 every input has a batch axis, and each example its own length."""
    batch, longest = inputs[-1].tensor.shape[:2]
    check_trips(batch)
    scan_one = partial(scan, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions)
    states, examples = len(inputs) - num_scan_inputs, []
    for example in range(batch):
        length = lengths[example] if lengths else longest
        initial = [Typed(x.tensor[example], x.dtype) for x in inputs[:states]]
        scanned = [Typed(x.tensor[example, :length], x.dtype) for x in inputs[states:]]
        results = scan_one(*initial, *scanned, context=context)
        examples.append([*results[:states], *(_lengthened(result, longest) for result in results[states:])])
    return tuple(_gathered(examples, body, 0))


def _lengthened(x: Typed, length: int) -> Typed:
    """Pad the first axis with zeros."""
    widths = [(0, length - x.tensor.shape[0])] + [(0, 0)] * (x.tensor.ndim - 1)
    return Typed(pad(x.tensor, widths), x.dtype)


@operator("SequenceMap")
def sequence_map(sequence: list[Typed], *others: Value, body: Body, context: Context) -> tuple[list[Typed], ...]:
    trips = []
    for trip, item in enumerate(sequence):
        beside = [other[trip] if isinstance(other, list) else other for other in others]
        trips.append(context.run(body, [item, *beside], trip))
    return tuple([_as_typed(results[position]) for results in trips] for position in range(len(body.outputs)))
