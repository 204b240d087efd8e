"""Which elements depend on which. Dependence is traced by sending NaN through the kernels and rules themselves."""

from collections.abc import Mapping, Sequence

import numpy as np

from gaudit.engine.elementwise import where
from gaudit.engine.graph import Graph, Primitive, Role, Tensor
from gaudit.engine.replay import Replay
from gaudit.records.dtypes import Array


def reached(graph: Graph, marked: Mapping[int, Array], wanted: Sequence[int]) -> list[Array]:
    """Return masks of the wanted nodes' elements that vary with the marked ones (batched), with choices held."""
    changes = {index: np.where(mask, np.nan, graph.values[index]) for index, mask in marked.items()}
    return [np.isnan(values) for values in Replay(graph, changes, wanted)(changes)]


def sources(graph: Graph, marked: Mapping[int, Array], *, through_choices: bool = False) -> dict[int, Array]:
    """Return, for each input that has any, a mask of the elements from which the marked ones are computed."""
    masks = {index: mask for index, mask in marked.items() if mask.any()}
    for index in range(max(masks, default=-1), -1, -1):
        primitive, args, _, _ = graph.nodes[index]
        if primitive is None or index not in masks:
            continue
        mask = masks.pop(index)
        for position, arg in enumerate(args):
            is_followed = through_choices or graph.outlines[arg].dtype.kind == "f"
            is_branch = primitive is where and position and not through_choices
            own = mask & (graph.values[args[0]] == (position == 1)) if is_branch else mask
            if is_followed and (part := _pull_back(graph, index, primitive, position, own)).any():
                masks[arg] = masks[arg] | part if arg in masks else part
    return {index: mask for index, mask in masks.items() if index in graph.inputs}


def _pull_back(graph: Graph, index: int, primitive: Primitive, position: int, mask: Array) -> Array:
    _, args, params, _ = graph.nodes[index]
    values = graph.outlines[args[position]]
    if primitive.name == "matmul":  # Whole rows of the first factor, and whole columns of the second.
        mask = np.asarray(mask.any(-1 - position, keepdims=True))
    elif not primitive.elementwise:
        if (rule := primitive.rule(position)) and primitive.role is not Role.FACTORS:
            operands = [_stand_in(graph, at) for at in (index, *args)]
            return np.isnan(rule(Tensor(np.where(mask, np.nan, 0.0)), *operands, **params).batched)
        if primitive.role is Role.CANCELS:  # A largest value, over axes that it keeps.
            return np.broadcast_to(mask, values.shape)
        # Whole rows, windows or matrices decide each result: keep only the leading axes that the two share.
        most = min(mask.ndim, values.ndim - (2 if primitive.role is Role.FACTORS else 1))
        shared = next((axis for axis in range(most) if mask.shape[axis] != values.shape[axis]), most)
        kept = mask.shape[:shared] + (1,) * (values.ndim - shared)
        mask = np.reshape(mask.any(tuple(range(shared, mask.ndim))), kept)
    stretched = tuple(axis for axis, size in enumerate(values.shape) if size == 1)
    return np.broadcast_to(mask.any(stretched, keepdims=True), values.shape)


def _stand_in(graph: Graph, index: int) -> Tensor:
    """Indices and masks decide where a NaN goes. Of the other values, only the shape counts."""
    outline = graph.outlines[index]
    return Tensor(np.broadcast_to(1.0, outline.shape) if outline.dtype.kind == "f" else outline)
