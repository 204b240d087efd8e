"""A recorded graph as a differentiable function."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from copy import copy
from functools import cached_property, partial
from itertools import islice
from typing import TypeVar

import numpy as np

from gaudit.checks.differentiable.base import FURTHER, Differentiable, Moving, Place, second_order_domain
from gaudit.checks.differentiable.tensors import Results, Tensors
from gaudit.checks.policy import ELEMENTS_FOR_ALL_REPLAYS, NEARBY
from gaudit.engine import Graph, Origin, Tensor, as_tensor, buffers, reach
from gaudit.engine.backward import backward
from gaudit.engine.graph import Primitive
from gaudit.engine.noise import SAMPLES, Disturbed, rounded
from gaudit.engine.recomputed import Recomputed
from gaudit.engine.replay import FREE, Replay
from gaudit.functions import complex_tensor
from gaudit.problems.problem import Problem
from gaudit.problems.recording import Recording
from gaudit.problems.space import Space, chunks
from gaudit.records.dtypes import FLOAT64, Array, Precision
from gaudit.records.tensors import LARGE

K = TypeVar("K")


class GraphFunction(Differentiable):
    """`inputs`, `outputs`, and once it is differentiated `upstreams` and `gradient_nodes`, are lists of nodes."""

    holds_choices = True
    _rounds = False  # Whether a fresh run rounds each operator's result to the dtype in which it is stored.

    def __init__(
        self, graph: Graph, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor], domain: Space, point: Array
    ) -> None:
        self.graph = graph
        self.domain, self.point = domain, point
        self.codomain = Space({name: output.shape for name, output in outputs.items()})
        self.inputs = [inputs[name].index for name in domain.shapes]
        self.outputs = [graph.adopt(output).index for output in outputs.values()]
        self.value = self.codomain.pack(output.batched for output in outputs.values())[0]
        self.forward_nodes = graph.ancestors(self.outputs)
        sizes = [domain.size, self.codomain.size, *(graph.outlines[index].size for index in self.forward_nodes)]
        self.cost, self.widest = sum(sizes), max(sizes)
        self._smooth = Replay(graph, self.inputs, self.outputs)

    @classmethod
    def of(cls, problem: Problem, recording: Recording) -> "GraphFunction":
        """The function from a problem's differentiated inputs to its audited outputs."""
        return cls(recording.graph, recording.inputs, recording.audited(problem.case), problem.space, problem.point)

    def position_of(self, name: str) -> int:
        """Where an input stands in `inputs` and `gradient_nodes`."""
        return list(self.domain.shapes).index(name)

    def differentiate(self, upstream: Array) -> None:
        """Record the backward pass, once. Other upstreams replay it."""
        self.recorded_upstream = upstream
        self.upstreams, self.cotangents = self._record_backward(upstream)
        reached = [self.cotangents.get(index) for index in self.inputs]
        self.absent = {name for name, gradient in zip(self.domain.shapes, reached, strict=True) if gradient is None}
        self.gradient_nodes = [gradient.index for gradient in self._or_zeros(self.cotangents)]

    def values(self, points: Array) -> Array:
        return self.codomain.pack(self._smooth(self.at(points)), len(points))

    def moving(self, moved: Callable[[slice], Array]) -> Mapping[int, Array]:
        """The changes for a point that is never held whole: `moved` gives each input's part when that is needed."""
        return self._changes(lambda name: moved(self.domain.slices[name]))

    def ahead(self, step: float, moving: Moving) -> Array:
        def moved(step: float, name: str) -> Array:
            if name not in moving:
                return self.point[self.domain.slices[name]]
            return self.moved(name, step, moving[name], buffers.empty([self.domain.sizes[name]]))

        return np.array([self.value_after(self._changes(partial(moved, each * step))) for each in (1, FURTHER)])

    def only(self, names: Collection[str]) -> "GraphFunction":
        other, kept = copy(self), [self.position_of(name) for name in self.domain.shapes if name in names]
        other.domain, other.point = self.domain.only(names), self.domain.part_of(self.point, names)
        other.inputs, other.gradient_nodes = ([each[at] for at in kept] for each in (self.inputs, self.gradient_nodes))
        other._smooth = Replay(self.graph, other.inputs, self.outputs)
        for cached in ("scale", "ties"):
            vars(other).pop(cached, None)
        return other

    def value_after(self, changes: Mapping[int, Array], *, is_free: bool = False) -> Array:
        replay = Replay(self.graph, self.inputs, self.outputs, FREE) if is_free else self._smooth
        return self.codomain.vector(replay(changes))

    def free_values(self, points: Array) -> Array:
        return self.codomain.pack(Replay(self.graph, self.inputs, self.outputs, FREE)(self.at(points)), len(points))

    def gradients(self, upstreams: Array, *, projected: bool = True) -> Array:
        flat = np.empty((len(upstreams), self.domain.size))
        for rows in self.batches(len(upstreams)):
            changes = self.fed(upstreams[rows])
            views = defaultdict[int, list[Array]](list)
            for index, view in zip(self.gradient_nodes, self.domain.unpack(flat[rows]).values(), strict=True):
                views[index].append(view)
            for index, result in Replay(self.graph, changes, self.gradient_nodes).stream(changes):
                for view in views[index]:
                    view[...] = result
        return self.domain.project(flat) if projected else flat

    def gradient_tensors(self, upstreams: Array) -> Tensors:
        """The same as `gradients`. A large model holds only their factors, which for few tokens are far smaller."""
        if not isinstance(values := self.graph.values, Recomputed) or self.domain.size <= LARGE:
            return Tensors(self.domain, self.gradients(upstreams))
        sources, nodes = (
            values.sources(self.gradient_nodes),
            dict(zip(self.domain.shapes, self.gradient_nodes, strict=True)),
        )

        def row(upstream: Array) -> Mapping[str, Array]:
            changes = self.fed(upstream[None])
            own = values.with_sources(dict(Replay(self.graph, changes, sources).stream(changes)))
            return _OnDemand(nodes, lambda name: self.domain.projected(name, own[nodes[name]]))

        return Tensors(self.domain, [row(upstream) for upstream in upstreams])

    def gradients_at(self, points: Array, upstream: Array) -> Array:
        fed = self.fed(upstream[None])
        replay = Replay(self.graph, [*self.inputs, *fed], self.gradient_nodes, FREE)
        parts = [
            self.pack_gradients(replay(self.at(points[rows]) | fed), rows.stop - rows.start)
            for rows in self.batches(len(points))
        ]
        return np.concatenate(parts)

    def runs(self, places: Iterable[Place]) -> Iterator[Results]:
        replay, places = Replay.of_everything(self.graph, [*self.outputs, *self.gradient_nodes], hold=()), iter(places)
        while some := list(islice(places, self.batch)):
            points, upstreams = (np.array(each) if len(some) > 1 else each[0][None] for each in zip(*some, strict=True))
            gradients = np.empty((len(some), upstreams.shape[1], self.domain.size))
            for row in range(upstreams.shape[1]):
                changes = self.at(points) | self.fed(upstreams[:, row])
                found = replay(changes, rounded(self.graph) if self._rounds else None)
                values = self.codomain.pack(found[: len(self.outputs)], len(some))
                self.domain.project(self.domain.fill(gradients[:, row], found[len(self.outputs) :]))
                del found
            yield from map(self.results, values, gradients)

    def in_dtype(self, precision: Precision) -> "GraphFunction":
        narrow = copy(self)
        narrow._rounds = True
        return narrow

    def noise_in(
        self,
        precision: Precision,
        upstream: Array | None = None,
        *,
        inputs_too: bool = False,
        replays: int | None = None,
    ) -> Array:
        disturbed = Disturbed(self.graph, precision, self.batch, inputs_too=inputs_too)
        samples = replays or (SAMPLES if self.cost < ELEMENTS_FOR_ALL_REPLAYS else SAMPLES // 2)
        if precision is FLOAT64 and self.is_costly:  # Its bounds have a wide margin.
            samples = min(samples, SAMPLES // 4)
        if upstream is None:
            return self.codomain.vector(disturbed.noise(self.outputs, {}, samples))
        noise = self.domain.pack(disturbed.noise(self.gradient_nodes, self.fed(upstream[None]), samples))
        return np.ravel(np.maximum(noise, self.domain.project(noise.copy(), of_sizes=True)))

    def own_noise(self, upstream: Array) -> Array:
        """The model serves unless its replays cost too much, or overflow."""
        is_cheap = self.cost < ELEMENTS_FOR_ALL_REPLAYS
        if is_cheap and np.isfinite(modelled := self.noise_in(self.precision, upstream)).all():
            return modelled
        return super().own_noise(upstream)

    def reached(self, marked: Array) -> Array:
        marked = self.domain.project(marked.astype(float), of_sizes=True) > 0 if self.domain.structures else marked
        masks = dict(zip(self.inputs, self.domain.unpack(marked).values(), strict=True))
        return self.codomain.pack(reach.reached(self.graph, masks, self.outputs), len(marked), bool)

    def sources(self, marked: Mapping[int, Array], *, through_choices: bool = False) -> Array:
        """A mask of the components from which the marked elements of nodes are computed."""
        masks = reach.sources(self.graph, marked, through_choices=through_choices)
        return self.domain.vector((masks.get(index) for index in self.inputs), bool)

    def sources_of_outputs(self, marked: Array, *, through_choices: bool = False) -> Array:
        masks: dict[int, Array] = {}
        for index, mask in zip(self.outputs, self.codomain.unpack(marked[None]).values(), strict=True):
            masks[index] = masks.get(index, False) | mask
        return self.sources(masks, through_choices=through_choices)

    def derivative(self, upstream: Array) -> "GraphFunction":
        upstreams, cotangents = self._record_backward(upstream)
        domain = second_order_domain(self)
        inputs = dict(zip(domain.shapes, map(self.graph.tensor, [*self.inputs, *upstreams]), strict=True))
        gradients = zip(self.domain.shapes, self._or_zeros(cotangents), strict=True)
        outputs = {
            f"grad.{name}": complex_tensor.marked(gradient, self.domain.shapes[name]) for name, gradient in gradients
        }
        return GraphFunction(self.graph, inputs, outputs, domain, np.concatenate([self.point, upstream]))

    def at(self, points: Array) -> dict[int, Array]:
        """The changes that move a replay to `points`."""
        return dict(zip(self.inputs, self.domain.unpack(self.domain.project(points)).values(), strict=True))

    def fed(self, upstreams: Array) -> dict[int, Array]:
        """The changes that feed `upstreams` to a replay of the backward pass."""
        if len(upstreams) == 1 and np.array_equal(upstreams[0], self.recorded_upstream):
            return {}
        return dict(zip(self.upstreams, self.codomain.unpack(upstreams).values(), strict=True))

    def pack_gradients(self, gradients: list[Array], batch: int = 1) -> Array:
        return self.domain.project(self.domain.pack(gradients, batch))

    @cached_property
    def ties(self) -> dict[int, Array]:
        """Masks of the choices that sit exactly on their boundary, so that the smallest step tips them."""
        return self.ties_of(self.domain.shapes)

    def ties_of(self, names: Collection[str]) -> dict[int, Array]:
        """Those that a step in these inputs tips.

        Each is tried with all earlier ones held. Else one jump would make every choice behind it look like a tie.
        """
        graph, ties = self.graph, dict[int, Array]()
        if not (candidates := set(graph.choices(self.forward_nodes))):
            return ties

        def step(index: int, primitive: Primitive, args: list[Array]) -> Array:
            outcome = primitive.kernel(*args, **graph.nodes[index].params)
            if index not in candidates:
                return outcome
            if (tipped := (outcome != graph.values[index]) & ~np.isnan(outcome)).any():
                ties[index] = ties.get(index, False) | tipped
            return graph.values[index]

        replay = Replay(graph, self.inputs, sorted(candidates), FREE)
        for side in (1, -1) if replay.steps else ():
            replay(self.tipped(side, only=names), step)
        return ties

    def tipped(
        self, distance: float, *, only: Collection[str] | None = None, upwards: bool = False
    ) -> Mapping[int, Array]:
        """The changes for so many tiny steps in a random direction, always the same one, of `only` some inputs."""

        def moved(name: str) -> Array:
            part, bits = self.domain.slices[name], np.random.PCG64(0)
            point, random = self.point[part].copy(), np.random.Generator(bits.advance(part.start))
            for chunk in chunks(slice(0, len(point))) if only is None or name in only else ():
                values = point[chunk]
                size = np.where(values == 0, self.typical[name], np.where(np.isfinite(values), values, 0.0))
                step = NEARBY * size * random.uniform(-1, 1, len(values))
                values += distance * (np.abs(step) if upwards else step)
            return point

        return self._changes(moved)

    def _changes(self, moved: Callable[[str], Array]) -> Mapping[int, Array]:
        names, domain = dict(zip(self.inputs, self.domain.shapes, strict=True)), self.domain

        def change(index: int) -> Array:
            name = names[index]
            return domain.projected(name, moved(name)).reshape(1, *domain.shapes[name])

        return _OnDemand(names, change)

    def _record_backward(self, upstream: Array) -> tuple[list[int], dict[int, Tensor]]:
        graph = self.graph
        seeds = [graph.input(f"upstream of {name}", part) for name, part in self.codomain.unpack(upstream).items()]
        pairs = zip(map(graph.tensor, self.outputs), seeds, strict=True)
        return [seed.index for seed in seeds], backward(graph, pairs, [graph.tensor(index) for index in self.inputs])

    def _or_zeros(self, cotangents: Mapping[int, Tensor]) -> list[Tensor]:
        self.graph.origin = Origin("zeros", backward=True)
        return [
            cotangents[index] if index in cotangents else self.graph.adopt(as_tensor(np.broadcast_to(0.0, shape)))
            for index, shape in zip(self.inputs, self.domain.shapes.values(), strict=True)
        ]


class _OnDemand(Mapping[K, Array]):
    """Arrays that are made each time that they are read."""

    def __init__(self, keys: Collection[K], make: Callable[[K], Array]) -> None:
        self._keys, self._make = keys, make

    def __getitem__(self, key: K) -> Array:
        return self._make(key)

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __iter__(self) -> Iterator[K]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)
