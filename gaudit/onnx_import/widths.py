"""The type in which each node of a model keeps its result, when the model is run in another dtype than its own."""

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from gaudit.engine import Tensor
from gaudit.engine.elementwise import to_float
from gaudit.onnx_import.program import Node
from gaudit.onnx_import.values import Typed, Value
from gaudit.records.dtypes import PRECISIONS

_CASTS = ("Cast", "CastLike")
_PRODUCTS = ("MatMul", "Gemm", "Conv", "ConvTranspose", "Einsum")  # Frameworks do not promote their operands.


class Wide(NamedTuple):
    """Why a value is kept in a wider type than the run's."""

    dtype: str
    is_typed: bool  # The model's own types say so. Else it follows a Cast that changes nothing in those types.
    is_cast: bool = False  # It is the very result of such a Cast.


def is_named(name: str, patterns: Collection[str]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def _is_wider(dtype: str, than: str) -> bool:
    return PRECISIONS[dtype].roundoff < PRECISIONS[than].roundoff and not PRECISIONS[dtype].is_half


class Widths:
    """What follows a Cast to a wide type stays wide, until it is cast back.

    An export in float32 shows `x.float()` as a Cast from float32 to float32, and `.to(dtype)` as another. Code such as
    T5's norm casts back only if its weights are narrow, which leaves no trace, so such a run also ends at a weight.
    PyTorch's tracer lets all later readers of `x` read that Cast, so beside a narrow value its result counts as `x`.
    """

    def __init__(self, dtype: str | None, kept_wide: Collection[str], weights: Collection[Tensor]) -> None:
        self.dtype, self.kept_wide, self.weights = dtype, kept_wide, set(weights)
        self._wide: dict[Tensor, Wide] = {}

    def of_node(self, node: Node, inputs: Sequence[Value]) -> Wide | None:
        """What a node takes over from its inputs."""
        floats = [each.tensor for each in inputs if isinstance(each, Typed) and each.dtype in PRECISIONS]
        if node.op_type in _CASTS or not (wide := [self._wide[each] for each in floats if each in self._wide]):
            return None
        narrow = [each for each in floats if each not in self._wide]
        if typed := next((each for each in wide if each.is_typed), None):
            return typed
        meets_a_weight = bool(narrow) if node.op_type in _PRODUCTS else not self.weights.isdisjoint(narrow)
        is_bypass = all(each.is_cast for each in wide) and any(each.graph and each.size > 1 for each in narrow)
        return None if meets_a_weight or is_bypass else wide[0]._replace(is_cast=False)

    def stored_as(self, name: str, own: str, wide: Wide | None) -> str:
        dtype = wide.dtype if wide else self.dtype or own
        return "float32" if PRECISIONS[dtype].is_half and is_named(name, self.kept_wide) else dtype

    def follow(
        self, node: Node, inputs: Sequence[Value], result: Typed, wide: Wide | None
    ) -> tuple[Typed, Wide | None]:
        """Take note of a floating-point result. A Cast that changes only the width gets a node of its own."""
        if node.op_type in _CASTS and self.dtype and isinstance(source := inputs[0], Typed):
            wide = self._after_cast(source, result.dtype, self.dtype)
            if result.tensor is source.tensor and wide != self._wide.get(source.tensor):
                result = Typed(to_float(source.tensor), result.dtype)
        if wide and not any(isinstance(each, Typed) and each.tensor is result.tensor for each in inputs):
            self._wide[result.tensor] = wide
        return result, wide

    def _after_cast(self, source: Typed, target: str, dtype: str) -> Wide | None:
        if source.dtype not in PRECISIONS or not _is_wider(target, dtype):
            return None
        if source.dtype != target:
            return Wide(target, is_typed=True) if _is_wider(target, source.dtype) else None
        if before := self._wide.get(source.tensor):
            return before if before.is_typed or before.is_cast else None
        return Wide(target, is_typed=False, is_cast=True) if source.tensor.graph else None
