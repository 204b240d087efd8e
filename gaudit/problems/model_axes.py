"""The sizes of a model's dynamic axes: stated, learnt from the inputs that are given, or chosen."""

import ast
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gaudit.onnx_import import ModelInput
from gaudit.records.dtypes import Shape
from gaudit.records.errors import GauditError, Location

_ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.FloorDiv: operator.floordiv}
_LONGEST_FORMULA = 200
# What the exporters of decoders with a cache mean by this name.
_FORMULAS = {"total_sequence_length": "past_sequence_length + sequence_length"}


class Sizes(NamedTuple):
    """What to give each kind of dynamic axis."""

    batch: int
    side: int  # The height and width of an image.
    other: int

    def smaller(self) -> Iterator["Sizes"]:
        """For a model that does not fit: a batch of 1, and then each other size halved, down to 2."""
        sizes = self._replace(batch=1)
        yield sizes
        while max(sizes) > 2:
            yield (sizes := Sizes(1, max(sizes.side // 2, 2), max(sizes.other // 2, 2)))


# Tried in turn: strided layers need room, and with ones all sizes agree.
SIZES = (Sizes(2, 32, 8), Sizes(2, 64, 32), Sizes(1, 224, 512), Sizes(2, 2, 2), Sizes(1, 1, 1))


def dynamic_axes(declared: ModelInput) -> dict[int, str]:
    """Name each dynamic axis by its position. One that the model leaves unnamed is `INPUT[AXIS]`."""
    dims = enumerate(declared.dims or ())
    return {axis: dim or f"{declared.name}[{axis}]" for axis, dim in dims if not isinstance(dim, int)}


class Axes:
    def __init__(self, stated: Mapping[str, int]) -> None:
        self.sizes = dict(stated)
        self.chosen: dict[str, int] = {}

    def learn(self, name: str, shape: Shape, dims: Sequence[int | str | None], place: Location) -> None:
        """Take sizes from an input that the user gives, which must fit those that are known."""
        pairs = list(zip(dims, shape, strict=False))
        expected = [self.sizes.setdefault(dim, size) if isinstance(dim, str) else dim for dim, size in pairs]
        if len(dims) == len(shape) and all(dim in (None, size) for dim, size in zip(expected, shape, strict=True)):
            return
        spelt = (f"{dim}={self.sizes[dim]}" if isinstance(dim, str) and dim in self.sizes else dim for dim in dims)
        takes = ", ".join("?" if dim is None else str(dim) for dim in spelt)
        raise GauditError(f"'{name}' has shape {list(shape)}, and the model takes [{takes}]", place)

    def shapes(self, inputs: Sequence[ModelInput], sizes: Sizes) -> dict[str, Shape]:
        """Choose the sizes that are still open. Axes named by a formula, such as `2*half`, follow the others."""
        axes = [(each, axis, name) for each in inputs for axis, name in dynamic_axes(each).items()]
        has_batch = any(axis == 0 for _, axis, _ in axes)
        for declared, axis, name in sorted(axes, key=lambda entry: _is_formula(entry[2])):
            if name not in self.sizes:
                usual = (
                    sizes.batch if has_batch and _is_of_a_state(declared, axis) else _usual(declared, axis, name, sizes)
                )
                self.sizes[name] = self.chosen[name] = self.by_formula(name) or usual
        return {each.name: tuple(self._sizes_of(each)) for each in inputs}

    def _sizes_of(self, declared: ModelInput) -> Iterable[int]:
        names = dynamic_axes(declared)
        for axis, dim in enumerate(declared.dims or ()):
            yield dim if isinstance(dim, int) else self.sizes[names[axis]]

    def by_formula(self, name: str) -> int | None:
        try:
            return max(self._value(ast.parse(_FORMULAS.get(name, name[:_LONGEST_FORMULA]), mode="eval").body), 0)
        except (SyntaxError, ValueError, KeyError, ZeroDivisionError):
            return None

    def _value(self, tree: ast.expr) -> int:
        match tree:
            case ast.Constant(int(number)):
                return number
            case ast.Name(name):
                return self.sizes[name]
            case ast.BinOp(left, symbol, right):
                return int(_ARITHMETIC[type(symbol)](self._value(left), self._value(right)))
        raise ValueError("not arithmetic on sizes")


def _is_formula(name: str) -> bool:
    return name in _FORMULAS or any(symbol in name for symbol in "+-*/")


def _is_of_a_state(declared: ModelInput, axis: int) -> bool:
    """Whether this is the unnamed batch of a recurrent state, which has shape [layers, batch, width]."""
    return axis == 1 and tuple(map(type, declared.dims or ())) == (int, type(None), int)


def _usual(declared: ModelInput, axis: int, name: str, sizes: Sizes) -> int:
    if axis == 0 or "batch" in name.lower():
        return sizes.batch
    is_image = len(declared.dims or ()) == 4 and len(dynamic_axes(declared).keys() - {0}) > 1
    return sizes.side if is_image else sizes.other
