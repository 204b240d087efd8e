"""Several named tensors as one flat vector, so that the checks deal with functions from vectors to vectors."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import accumulate, pairwise

import numpy as np

from gaudit.records.case import Structure
from gaudit.records.dtypes import Array, Shape
from gaudit.records.pairs import in_both_parts, is_complex, natural

CHUNK = 1 << 15


def chunks(part: slice) -> Iterator[slice]:
    """Pieces that fit the cache, so that a pass over a large vector needs no large temporaries."""
    return (slice(start, min(start + CHUNK, part.stop)) for start in range(part.start, part.stop, CHUNK))


class Space:
    def __init__(self, shapes: Mapping[str, Shape], structures: Mapping[str, Structure] | None = None) -> None:
        self.shapes = dict(shapes)
        self.structures = structures or {}
        self.sizes = {name: math.prod(shape) for name, shape in shapes.items()}
        ends = [0, *accumulate(self.sizes.values())]
        self.slices = {name: slice(*limits) for name, limits in zip(shapes, pairwise(ends), strict=True)}
        self.size = ends[-1]
        self.complex_parts = [part for name, part in self.slices.items() if is_complex(shapes[name])]

    def only(self, names: Collection[str]) -> "Space":
        shapes = {name: shape for name, shape in self.shapes.items() if name in names}
        return Space(shapes, {name: each for name, each in self.structures.items() if name in names})

    def part_of(self, flat: Array, names: Collection[str]) -> Array:
        """Cut vectors down to those of the space that has `only` these tensors."""
        parts = (flat[..., part] for name, part in self.slices.items() if name in names)
        return np.concatenate([flat[..., :0], *parts], -1)

    def pack(self, tensors: Iterable[Array | bool | None], batch: int = 1, dtype: type = float) -> Array:
        """Join tensors, in order and with or without a batch axis, into shape (batch, size). None is zeros."""
        return self.fill(np.empty((batch, self.size), dtype), tensors)

    def fill(self, flat: Array, tensors: Iterable[Array | bool | None]) -> Array:
        for view, tensor in zip(self.unpack(flat).values(), tensors, strict=True):
            view[...] = 0 if tensor is None else tensor
        return flat

    def vector(self, tensors: Iterable[Array | bool | None], dtype: type = float) -> Array:
        return self.pack(tensors, 1, dtype).reshape(-1)

    def unpack(self, flat: Array) -> dict[str, Array]:
        """Return views of each tensor, behind whatever leading axes `flat` has."""
        leading = flat.shape[:-1]
        return {name: flat[..., part].reshape(leading + self.shapes[name]) for name, part in self.slices.items()}

    def natural(self, flat: Array) -> dict[str, Array]:
        """Return each tensor as its user knows it."""
        return {name: natural(part, self.shapes[name]) for name, part in self.unpack(flat).items()}

    def ones(self) -> Array:
        return self.vector(np.array([1, 0]) if is_complex(shape) else True for shape in self.shapes.values())

    def whole_numbers(self, marked: Array) -> Array:
        marked = marked.copy() if self.complex_parts else marked
        for part in self.complex_parts:
            marked[..., part] = in_both_parts(marked[..., part])
        return marked

    def conjugate(self, flat: Array) -> Array:
        signs = (np.array([1, -1]) if is_complex(shape) else True for shape in self.shapes.values())
        return np.asarray(flat * self.vector(signs))

    def projected(self, name: str, tensor: Array) -> Array:
        """One tensor's part of a projected vector."""
        if name not in self.structures:
            return np.ravel(tensor)
        alone = Space({name: self.shapes[name]}, {name: self.structures[name]})
        return alone.project(alone.vector([tensor.reshape(self.shapes[name])]))

    def project(self, flat: Array, *, of_sizes: bool = False) -> Array:
        """Keep, in place, only the part of a step or gradient that respects each tensor's structure.

        The imaginary part of a Hermitian matrix is antisymmetric. Masks and other sizes have no signs to cancel.
        """
        for name, structure in self.structures.items():
            matrices = self.unpack(flat)[name]
            sign: Array | int = 1
            if is_complex(self.shapes[name]):
                matrices, sign = np.moveaxis(matrices, -1, -3), 1 if of_sizes else np.array([[[1]], [[-1]]])
            if structure in ("lower", "upper"):
                matrices[...] = np.tril(matrices) if structure == "lower" else np.triu(matrices)
            else:
                matrices[...] = matrices / 2 + sign * matrices.mT / 2
        return flat
