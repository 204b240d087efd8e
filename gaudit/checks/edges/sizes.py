"""Other sizes, for each group of axes that must agree."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, combinations, islice
from typing import TypeAlias

import numpy as np

from gaudit.checks.comparison import finite
from gaudit.checks.edges.edge import Edge, listed
from gaudit.checks.edges.footprints import extrapolated, footprint
from gaudit.checks.edges.site import Site
from gaudit.checks.edges.values import lone_and_large
from gaudit.checks.examination import Examination
from gaudit.checks.policy import ELEMENTS_FOR_A_SIZE, GROUPS_OF_AXES, GROWTH_OF_A_LARGE_CASE, GUESSES_AT_A_GROUP
from gaudit.problems.problem import Input
from gaudit.problems.spec_inputs import make_input
from gaudit.problems.structures import check_structure, impose_structure
from gaudit.records.case import Source, TensorSpec
from gaudit.records.dtypes import Array, Shape, round_to
from gaudit.records.errors import GauditError
from gaudit.records.findings import Finding
from gaudit.records.pairs import natural_shape

Axis: TypeAlias = tuple[str, int]  # An input's name, and one of its axes.

# Whole blocks, and just past one, for a kernel that takes any size, only even ones, or only multiples of 16.
_LONG = ((65, 66, 80), (128,), (1025, 1026, 1040), (2048,))
_LEAST_TO_HALVE = 8
_ACCEPTED = ("passed", "had no verdict")
_AROUND_BLOCKS = sorted({2**power + more for power in range(1, 11) for more in (-1, 0, 1)})


def sizes(site: Site) -> Iterator[Edge]:
    for group in _groups_to_try(site):
        yield from group.edges()


def other_sizes(site: Site) -> Iterator[Edge]:
    """For each group of axes, one other size at which the case passes."""
    for group in _groups_to_try(site):
        if group.witness and site.attempt(edge := group.at(group.witness)).outcome == "passed":
            yield edge


def _groups_to_try(site: Site) -> Iterator["_Group"]:
    if site.subject and not site.problem.model:
        yield from islice(groups := _groups(site), GROUPS_OF_AXES)
        if left := next(groups, None):
            message = (
                f"only {GROUPS_OF_AXES} groups of axes were tried at other sizes, and not those of size {left.size}"
            )
            site.remarks.append(Finding("unchecked", "note", message))


class _Group:
    """Axes of equal size that change together."""

    def __init__(self, site: Site, axes: Sequence[Axis]) -> None:
        self.site, self.axes = site, axes
        self.size = site.data[axes[0][0]].values.shape[axes[0][1]]
        self.restates = False  # Whether the graph spells the size out, as in `layer_norm(x, [32])`.
        self._accepted = {self.size}
        self._affordable: dict[int, bool] = {}
        self._expected: dict[int, int] = {}  # The largest tensor at each size.
        self._footprints: dict[int, Array] = {}
        self.witness = self._witness()
        if not self.witness and site.case.graph and f"[{self.size}]" in site.case.graph.text:
            self.restates = True
            self.witness = self._witness()

    def edges(self) -> Iterator[Edge]:
        """Yield the sizes that hold, and then the smallest that fails."""
        site, own = self.site, self.size
        assert self.witness
        if self._is_another_function(self.witness):
            message = f"other sizes are unchecked, as the subject and the {site.truth.source} then part ways"
            hint = "a constant in one of them may stand for that size"
            site.remarks.append(Finding("unchecked", "note", message, hint=hint, edge=self.at(self.witness).words))
            return
        for choices in ((1,), (own - 1,), (own + 1, own + 2), (self.witness,), *_LONG):
            if choices[0] in (0, own) or (choices[0] == 1 and own == 1):
                continue
            size = next((size for size in choices if self._outcome(size) != "refused"), choices[0])
            if self._outcome(size) == "failed":
                smaller = (each for each in _AROUND_BLOCKS if each < size and each != own)
                yield self.at(next((each for each in smaller if self._outcome(each) == "failed"), size))
                return
            yield self.at(size)
            if size == 1 and self._outcome(size) in _ACCEPTED:
                yield from lone_and_large(site, self.at(size))

    def at(self, size: int) -> Edge:
        site, names = self.site, list(dict.fromkeys(name for name, _ in self.axes))
        shapes = {
            name: tuple(size if (name, axis) in self.axes else old for axis, old in enumerate(each.values.shape))
            for name, each in site.data.items()
        }
        words = f"the size {size:,} in place of {self.size:,}: " + listed(
            [f"{name} {list(shapes[name])}" for name in names]
        )
        if not self._affords(size):
            return Edge(words, untried="too large")
        try:
            changes = {name: _resized(site, name, shapes[name]) for name in names}
        except GauditError:  # Its fill or its structure allows no such shape.
            return Edge(words, untried="refused")
        for name, each in site.data.items():
            if each.values.dtype.kind == "i" and size < self.size and (largest := each.values.max()) <= self.size:
                # They may index the axis, or be lengths along it.
                each = changes.get(name, each)
                changes[name] = each._replace(values=np.asarray(np.minimum(each.values, size - (largest < self.size))))
        if site.overwrites and any(_repeats(each) > _repeats(site.data[name]) for name, each in changes.items()):
            return Edge(words, untried="refused")
        keys = {}
        if self.restates and site.case.graph:
            keys["graph"] = Source(re.sub(rf"(?<![\w\])])\[{self.size}\]", f"[{size}]", site.case.graph.text))
        return site.tidied(Edge(words, changes, keys, is_compiled=False, footprint=self._expected.get(size, 0)))

    def _outcome(self, size: int) -> str:
        if (outcome := self.site.attempt(self.at(size)).outcome) in _ACCEPTED:
            self._accepted.add(size)
        return outcome

    def _witness(self) -> int | None:
        """A distant size that is accepted. It shows that the axes are free, where a size of 1 might just broadcast."""
        taken = {size for each in self.site.problem.inputs.values() for size in natural_shape(each.shape)}
        if self.size == 1:
            distant = [next(size for size in range(2, len(taken) + 3) if size not in taken)]
        else:
            distant = [self.size // 2, self.size * 2][self.size < _LEAST_TO_HALVE :]
        return next((size for size in distant if self._outcome(size) not in ("refused", "too large")), None)

    def _is_another_function(self, size: int) -> bool:
        """A graph may have `/ 8` where its subject reads the shape. A formula has no output to tell that by.

        A reference reads the shape too, so beside one it is the subject that has the size built in. Only if they
        disagree on the length of another axis of the output may the inputs have ceased to fit each other.
        """
        site, edge = self.site, self.at(size)
        attempt = site.attempt(edge)
        if site.has_code and site.truth.source == "reference":
            return attempt.has_other_shape and not self._is_followed_by(site.examination_at(edge), size)
        return attempt.has_other_output if site.has_code else attempt.outcome == "failed"

    def _is_followed_by(self, other: Examination, size: int) -> bool:
        """Whether the true outputs have changed only where they had this group's size."""
        usual, shapes = (chain(*each.function.codomain.shapes.values()) for each in (self.site.truth, other))
        return all(old == new or (old, new) == (self.size, size) for old, new in zip(usual, shapes, strict=False))

    def _affords(self, size: int) -> bool:
        """Extrapolate from the two largest sizes that have run. An axis may count twice, as attention's length does."""
        if size not in self._affordable:
            most = max(sum(name == other for other, _ in self.axes) for name, _ in self.axes)
            ran = sorted(each for each in self._accepted if each < size)
            is_near = size <= self.size + 2 or size < 2 * _LEAST_TO_HALVE
            if is_near and (size / self.size) ** most <= GROWTH_OF_A_LARGE_CASE:
                return True
            own, last = self._footprint(self.size), self._footprint(ran[-1])
            if before := next((each for each in reversed(ran) if each <= 0.6 * ran[-1]), None):
                expected = extrapolated(self._footprint(before), last, ran[-1] / before, size / ran[-1])
            else:
                expected = last * (size / ran[-1]) ** most
            self._expected[size] = int(expected.max())
            self._affordable[size] = bool(
                (expected <= np.maximum(ELEMENTS_FOR_A_SIZE, GROWTH_OF_A_LARGE_CASE * own)).all()
            )
        return self._affordable[size]

    def _footprint(self, size: int) -> Array:
        if size not in self._footprints:
            self._footprints[size] = footprint(self.site, Edge("") if size == self.size else self.at(size))
        return self._footprints[size]


def _groups(site: Site) -> Iterator[_Group]:
    """Axes of one size change together. Only where that is refused, or a graph allows it, are they told apart."""
    by_size: dict[int, list[Axis]] = {}
    for name, each in site.data.items():
        for axis, size in enumerate(each.values.shape):
            by_size.setdefault(size, []).append((name, axis))
    if batch := [axis for axis in by_size.pop(1, []) if axis[1] == 0]:  # Other axes of 1 are there to broadcast.
        by_size |= {1: batch} if batch[0][0] == next(iter(site.data)) else {}
    agreeing = []
    for _, axes in sorted(by_size.items(), reverse=True):
        whole, taken = _Group(site, axes), set[Axis]()
        is_square = len({name for name, _ in axes}) < len(axes)
        if not whole.witness or (is_square and (site.graph or site.case.reference)):
            for part in islice(_parts(site, axes), GUESSES_AT_A_GROUP):
                if taken.isdisjoint(part) and (group := _Group(site, part)).witness:
                    taken.update(part)
                    yield group
        elif site.graph:
            agreeing.append(axes)
        if whole.witness and len(taken) < len(axes):
            yield whole
    for axes in agreeing:  # They may be equal by chance, as the counts of queries and keys are.
        groups = (_Group(site, part) for part in islice(_parts(site, axes), GUESSES_AT_A_GROUP))
        yield from islice((group for group in groups if group.witness), 1)


def _parts(site: Site, axes: Sequence[Axis]) -> Iterator[Sequence[Axis]]:
    """First the axes that broadcasting aligns. Only a graph can refuse a wild guess before a kernel crashes on it."""
    aligned: dict[int, list[Axis]] = {}
    for name, axis in axes:
        aligned.setdefault(axis - site.data[name].values.ndim, []).append((name, axis))
    guesses = (part for count in range(1, len(axes) if site.graph else 0) for part in combinations(axes, count))
    return (part for part in chain(aligned.values(), guesses) if len(part) < len(axes))


def _repeats(each: Input) -> int:
    return each.values.size - len(np.unique(each.values)) if each.values.dtype.kind == "i" else 0


def _resized(site: Site, name: str, shape: Shape) -> Input:
    """Generated values are generated anew. Given ones are repeated, or drawn like the given ones if they are varied."""
    each, spec = site.data[name], site.case.inputs.get(name)
    if spec and spec.value is None and spec.file is None and each.is_float:
        dtype = site.problem.inputs[name].natural_dtype
        return each._replace(values=make_input(site.case, name, spec._replace(shape=shape), dtype).natural)
    values = each.values[np.ix_(*(np.arange(new) % old for new, old in zip(shape, each.values.shape, strict=True)))]
    if name in site.problem.wrt and values.size > each.values.size:
        values = np.where(np.isfinite(values), _drawn_like(each.values, shape, site.case.seed, name), values)
    if each.structure:
        values = impose_structure(values, TensorSpec(range=each.range, structure=each.structure))
        values = check_structure(round_to(values, each.dtype), each.structure, mask=True)
    return each._replace(values=round_to(values, each.dtype) if each.is_float else values)


def _drawn_like(given: Array, shape: Shape, seed: int, name: str) -> Array:
    if given.dtype.kind == "c":
        return _drawn_like(given.real, shape, seed, name) + 1j * _drawn_like(given.imag, shape, seed + 1, name)
    ordered = np.unique(finite(given))
    places = np.random.default_rng([seed, *name.encode()]).uniform(0, len(ordered) - 1, shape)
    below = places.astype(np.intp)  # `np.interp` would search for each place.
    drawn: Array = np.diff(ordered, append=ordered[-1])[below] * (places - below) + ordered[below]
    return drawn
