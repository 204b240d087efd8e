"""Running a recorded graph again: only what changed, a batch at a time, and freeing each value after its last use."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from gaudit.engine.graph import Graph, Primitive, Role
from gaudit.records.dtypes import Array

# (node index, its primitive, batched arguments) -> batched result. It lets an analysis watch or alter each step.
Step: TypeAlias = Callable[[int, Primitive, list[Array]], Array]

SMOOTH = (Role.CHOOSES, Role.FREEZES)  # Hold these for the smooth piece on which the recorded point lies.
FREE = (Role.FREEZES,)  # Hold these for the function whose derivative the gradient claims to be.


class Replay:
    """A plan for computing the `wanted` nodes when the `changed` ones get new values."""

    def __init__(
        self, graph: Graph, changed: Iterable[int], wanted: Sequence[int], hold: Collection[Role] = SMOOTH
    ) -> None:
        self.graph = graph
        self.wanted = wanted
        nodes = graph.nodes
        stale = set(changed)
        steps = []
        for index in range(min(stale, default=0), max(wanted, default=-1) + 1):
            primitive, args, _, _ = nodes[index]
            if primitive is None or index in stale or stale.isdisjoint(args):
                continue
            # Logic on choices is no choice of its own, and follows them.
            if primitive.role not in hold or not graph.reads_floats(index):
                stale.add(index)
                steps.append((index, primitive))

        needed, live = set(wanted), set[int]()
        self.steps: list[tuple[int, Primitive, set[int]]] = []
        for index, primitive in reversed(_with_windows_copied_again(graph, steps)):
            if index in needed:
                last_used = stale.intersection((*nodes[index].args, index)) - live
                needed.update(last_used)
                live.update(last_used)
                live.discard(index)
                self.steps.append((index, primitive, last_used))
        self.steps.reverse()

    @classmethod
    def of_everything(cls, graph: Graph, wanted: Sequence[int], hold: Collection[Role] = SMOOTH) -> "Replay":
        return cls(graph, (index for index, node in enumerate(graph.nodes) if node.primitive is None), wanted, hold)

    def __call__(self, changes: Mapping[int, Array], step: Step | None = None) -> list[Array]:
        """Return the wanted values. Each has a batch axis, of size 1 where no change reached it."""
        found = dict(self.stream(changes, step))
        return [found[index] for index in self.wanted]

    def stream(self, changes: Mapping[int, Array], step: Step | None = None) -> Iterator[tuple[int, Array]]:
        """Yield each wanted node with its value, once, and hold that no longer than the steps need it."""
        nodes, recorded, fresh = self.graph.nodes, self.graph.values, dict[int, Array]()
        pending = dict.fromkeys(self.wanted)

        def value(index: int) -> Array:
            if index not in fresh and index in changes:  # Read only now, as it may be made on demand.
                fresh[index] = changes[index]
            return fresh[index] if index in fresh else recorded[index]

        for index, primitive, last_used in self.steps:
            node = nodes[index]
            args = [fresh[arg] if arg in fresh else value(arg) for arg in node.args]
            fresh[index] = step(index, primitive, args) if step else primitive.kernel(*args, **node.params)
            del args
            if index in pending:
                del pending[index]
                yield index, fresh[index]
            for arg in last_used:
                fresh.pop(arg, None)
        for index in pending:
            yield index, value(index)
            fresh.pop(index, None)


def _with_windows_copied_again(graph: Graph, steps: list[tuple[int, Primitive]]) -> list[tuple[int, Primitive]]:
    """A convolution's copy of its windows is many times its input. The backward pass of a lean graph makes its own."""
    if graph.values is graph.outlines:
        return steps
    nodes, copies, repeated = graph.nodes, dict[int, Primitive](), []
    for index, primitive in steps:
        _, args, _, origin = nodes[index]
        repeated += [(arg, copies.pop(arg)) for arg in args if origin.backward and arg in copies]
        repeated.append((index, primitive))
        if primitive.name == "reshape" and not origin.backward and str(nodes[args[0]].primitive) == "unfold":
            copies[index] = primitive
    return repeated
