"""As much of a replay's values as it takes to follow a NaN back, in a small part of their memory."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from gaudit.engine.graph import Node
from gaudit.records.dtypes import Array


def sketch(values: Array) -> Array:
    """The values, with zeros for those that are finite. A condition stays as it is."""
    if values.dtype.kind == "b":
        return values
    if (is_finite := np.isfinite(values)).all():
        return np.broadcast_to(0.0, values.shape)
    if np.isnan(values).all():
        return np.broadcast_to(np.nan, values.shape)
    return np.where(is_finite, 0.0, values).astype(np.float16)


def keep_step(kept: dict[int, Array], index: int, node: Node, args: Sequence[Array], result: Array) -> None:
    """Keep a sketch of the result. Where a NaN or an infinity may start, keep the true operands, for the message."""
    kept.setdefault(index, sketch(result))
    if not (broken := ~np.isfinite(result)).any():
        return
    is_elementwise = node.primitive and node.primitive.elementwise
    is_passed_on = reduce(np.logical_or, (np.isnan(arg) if is_elementwise else np.isnan(arg).any() for arg in args))
    if (broken & ~is_passed_on).any():
        kept.update(zip(node.args, args, strict=True))
