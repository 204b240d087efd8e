"""Each primitive of the engine in standard ONNX operators.

A lowering takes a wire for each argument, and the primitive's parameters by keyword. The writer casts its result to the
kind that was recorded. No tensor that a lowering gives is empty, since the writer folds those.
"""

from collections.abc import Callable

from gaudit.onnx_export.lowerings import choices, elementwise, indexing, matrices, movement, scans
from gaudit.onnx_export.wires import Wire

LOWERINGS: dict[str, Callable[..., Wire]] = {
    **choices.LOWERINGS,
    **elementwise.LOWERINGS,
    **indexing.LOWERINGS,
    **matrices.LOWERINGS,
    **movement.LOWERINGS,
    **scans.LOWERINGS,
}
