"""Finding one tensor among others by its values: as one of them, as a shard of one, or as many laid end to end."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple, Protocol

import torch
from torch import Tensor


class Piece(Protocol):
    name: str
    value: Tensor
    corner: tuple[int, ...] | None


class Part(NamedTuple):
    slices: tuple[slice, ...] = ()
    is_flat: bool = False

    def of(self, tensor: Tensor) -> Tensor:
        return (tensor.reshape(-1) if self.is_flat else tensor)[self.slices]


class Match(NamedTuple):
    mine: Part
    other: int
    theirs: Part
    is_guess: bool = False  # Whether the values would fit elsewhere too.


def matches(piece: Piece, others: Sequence[Piece], rank: int = 0) -> list[Match]:
    """Return where its values are. Of several places that fit, a namesake's is taken, or else the first."""
    placed = (overlap(piece, other, at) for at, other in enumerate(others) if other.name == piece.name)
    if named := [each for each in placed if each and _fits(piece, others, each)]:
        return named
    order = sorted(range(len(others)), key=lambda at: others[at].name != piece.name)
    blocks = [(at, block) for at in order for block in _blocks(piece.value, others[at].value)]
    if blocks:
        tiles = [each for each in blocks if each[0] == blocks[0][0]]
        at, block = tiles[rank % len(tiles)]
        return [Match(Part(), at, block, len({(others[at].name, str(part)) for at, part in blocks}) > 1)]
    return _laid_end_to_end(piece.value, others) if piece.value.ndim == 1 else []


def overlap(piece: Piece, other: Piece, at: int) -> Match | None:
    """Return what two shards of one tensor have in common, by their placements alone."""
    shapes = piece.value.shape, other.value.shape
    if piece.corner is None and other.corner is None:
        return Match(Part(), at, Part()) if shapes[0] == shapes[1] else None
    if len(shapes[0]) != len(shapes[1]):
        return None
    corners = [(*(each.corner or ()), *[0] * len(shapes[0])) for each in (piece, other)]
    mine, theirs = [], []
    for start, size, other_start, other_size in zip(corners[0], shapes[0], corners[1], shapes[1], strict=False):
        low, high = max(start, other_start), min(start + size, other_start + other_size)
        if low >= high:
            return None
        mine.append(slice(low - start, high - start))
        theirs.append(slice(low - other_start, high - other_start))
    return Match(Part(tuple(mine)), at, Part(tuple(theirs)))


def is_uniform(tensor: Tensor) -> bool:
    return not tensor.numel() or bool(tensor.min() == tensor.max())


def are_equal(first: Tensor, second: Tensor) -> bool:
    """In the narrower of their dtypes, so that a master copy equals the weights that are cast from it."""
    return first.shape == second.shape and torch.equal(*_narrowed(first, second))


def _narrowed(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    dtype = max(first.dtype, second.dtype, key=lambda each: torch.finfo(each).eps)
    return first.to(dtype), second.to(dtype)


def _fits(piece: Piece, others: Sequence[Piece], match: Match) -> bool:
    return are_equal(match.mine.of(piece.value), match.theirs.of(others[match.other].value))


def _blocks(small: Tensor, large: Tensor) -> Iterator[Part]:
    if small.ndim != large.ndim or not small.numel() or any(map(int.__gt__, small.shape, large.shape)):
        return
    sizes = list(zip(small.shape, large.shape, strict=True))
    starts: Iterator[Sequence[int]]
    if is_uniform(small):
        starts = product(*(range(0, whole - size + 1, size) for size, whole in sizes))
    else:
        first, corners = _narrowed(small[(0,) * small.ndim], large[tuple(slice(n - size + 1) for size, n in sizes)])
        starts = iter((corners == first).nonzero().tolist())
    for start in starts:
        block = Part(tuple(slice(at, at + size) for at, size in zip(start, small.shape, strict=True)))
        if are_equal(small, block.of(large)):
            yield block


def _laid_end_to_end(flat: Tensor, others: Sequence[Piece]) -> list[Match]:
    """It may start and end within a tensor, as a rank's share of a flat copy does, and be padded with zeros."""
    found: list[Match] = []
    at, waiting = 0, list(range(len(others)))
    while at < len(flat):
        runs = [(other, *run) for other in waiting for run in _runs(flat[at:], others[other].value, may_be_cut=not at)]
        if not runs and flat[at]:
            break
        if not runs:
            at += 1
            continue
        other, start, size = runs[0] if at else max(runs, key=lambda run: run[2])
        mine, theirs = (Part((slice(first, first + size),), True) for first in (at, start))
        found.append(Match(mine, other, theirs, len(runs) > 1 and is_uniform(mine.of(flat))))
        at, position = at + size, waiting.index(other)
        waiting = waiting[position + 1 :] + waiting[:position]
    return found


def _runs(flat: Tensor, other: Tensor, may_be_cut: bool) -> Iterator[tuple[int, int]]:
    """Yield the first place in `other` from which the two agree until one ends, and for how long."""
    other = other.reshape(-1)
    first, heads = _narrowed(flat[0], other if may_be_cut else other[:1])
    for start in (heads == first).nonzero().flatten().tolist():
        size = min(len(flat), len(other) - start)
        if are_equal(flat[:size], other[start : start + size]):
            yield start, size
            return
