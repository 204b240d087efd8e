"""One model for all sizes, from drafts at several.

The drafts must have the same steps. Each constant in which they differ becomes nodes that compute it from the shapes
of the inputs.
"""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from gaudit.onnx_export.formulas import Fitter, Formula, Listed, NoFormula, Ramp
from gaudit.onnx_export.wires import Draft, Step, Wire
from gaudit.records.dtypes import Array


class DependsOnSize(Exception):
    """Its one argument is a sentence that names the node."""


def merged(drafts: Sequence[Draft], fitter: Fitter, sources: Sequence[tuple[str, int]]) -> Draft:
    """`sources` are the input and the position from which each axis takes its size."""
    first = drafts[0]
    for steps in zip_longest(*(each.steps for each in drafts)):
        if len({repr(step) for step in steps}) > 1:
            raise DependsOnSize(f"{_first_of(steps, first).origin} takes other steps at other sizes")
    draft = Draft(first.dtypes["f"], first.reserved)
    draft.scope = "sizes"
    sizes = [Wire(draft, draft.add("Shape", [name], start=axis, end=axis + 1), "i", (1,)) for name, axis in sources]
    names, varying = dict[str, str](), set[str]()
    for step in first.steps:
        draft.scope, draft.origin = step.outputs[-1].rpartition("/")[0] or step.outputs[-1], step.origin
        for name in dict.fromkeys(each for each in step.inputs if each in first.constants and each not in names):
            arrays = [each.constants[name] for each in drafts]
            if are_equal(arrays):
                names[name] = draft.constant(arrays[0]).name
                continue
            try:
                names[name] = _computed(arrays, fitter, sizes).name
            except NoFormula:
                raise DependsOnSize(f"{step.origin} needs numbers that are no sum or product of the sizes") from None
            varying.add(name)
        inputs = tuple(names.get(name, name) for name in step.inputs)
        if step.outputs[-1] in first.reserved:
            draft.steps.append(step._replace(inputs=inputs))
            continue
        may_be_empty = {"allowzero": 1} if step.op_type == "Reshape" and step.inputs[1] in varying else {}
        unused = len(step.outputs) - 1
        names[step.outputs[-1]] = draft.add(step.op_type, inputs, unused, **step.attributes, **may_be_empty)
    return draft


def are_equal(arrays: Sequence[Array]) -> bool:
    return all(np.array_equal(each, arrays[0], equal_nan=each.dtype.kind == "f") for each in arrays[1:])


def _first_of(steps: Sequence[Step | None], shortest: Draft) -> Step:
    """Where a loop has more trips, the draft at the smallest sizes has gone on to the next node already."""
    return next((step for step in reversed(steps) if step and step != steps[0]), shortest.steps[-1])


def _computed(arrays: Sequence[Array], fitter: Fitter, sizes: Sequence[Wire]) -> Wire:
    draft, kind = sizes[0].draft, arrays[0].dtype.kind

    def vector(formulas: Sequence[Formula]) -> Wire:
        found = (each.at(sizes) for each in formulas)
        head, *rest = (each if isinstance(each, Wire) else draft.constant([each]) for each in found)
        return head.op("Concat", *rest, axis=0) if rest else head

    def number(formula: Formula) -> Wire:
        return vector([formula]).op("Squeeze")

    def ramp(shape: Sequence[Formula], total: Wire, steps: Sequence[Formula]) -> Wire:
        for axis, (size, step) in enumerate(zip(shape, steps, strict=True)):
            if step != Formula(0):
                places = draft.constant(0).op("Range", number(size), draft.constant(1)) * number(step)
                total += places.op("Unsqueeze", range(1, len(shape) - axis)) if axis < len(shape) - 1 else places
        return total.op("Expand", vector(shape))

    match fitter.tensor(arrays):
        case Listed(shape, elements):
            return vector(elements).shaped([len(elements)]).reshape(shape).to(kind)
        case Ramp(lengths, start, steps):
            return ramp(lengths, number(start), steps).to(kind)
