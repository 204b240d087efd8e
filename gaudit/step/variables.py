"""Which leaves of different ranks are copies of one variable, whose gradient is then the sum of theirs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from torch import Tensor

from gaudit.step.graph import Graph, digest
from gaudit.step.matching import is_uniform
from gaudit.step.tape import Leaf, Node

Groups: TypeAlias = dict[tuple[int, int], Hashable]  # By rank and key. Copies that drift apart stay copies.
_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm", "convolution")
_MAY_BE_ONE = (
    "{} starts uniform beside weights that differ by rank, and its gradient is not summed over the ranks. That is "
    "right only if each rank's is a parameter of its own: if so, give it another name or other values on each"
)
_MAY_BE_TIED = (
    "{} starts equal in several stages of a pipeline, and its gradient is not summed over them. That is right only if "
    "it is not tied: if so, seed the stages differently"
)
_COPIES = ("same", "_to_copy", "clone")


@dataclass(eq=False)
class Variable:
    name: str
    value: Tensor
    corner: tuple[int, ...] | None
    leaves: dict[Leaf, int] = field(default_factory=dict)  # With their ranks.
    doubt: str | None = None  # Why it may be a copy of another after all, with a place for its name.


class _Unsure(NamedTuple):
    """The key of a leaf that is a copy of all with the same `whole`, or only of those with the same `part` too."""

    whole: Hashable
    part: Hashable
    doubt: str


def variables_of(graph: Graph, groups: Groups) -> list[Variable]:
    """Return them in the order of their modules. `groups` holds what earlier steps have shown, and is added to."""
    nodes = {node.arguments["leaf"]: node for node in graph.leaves}
    nodes = dict(sorted(nodes.items(), key=lambda item: (graph.rank_of[item[1]], item[0].position, item[0].key)))
    places = {leaf: (graph.rank_of[node], leaf.key) for leaf, node in nodes.items()}
    if len(graph.tapes) > 1:
        held = {each.leaf for each in graph.held}
        new = {leaf: node for leaf, node in nodes.items() if places[leaf] not in groups}
        trained = {leaf: node for leaf, node in new.items() if leaf.is_parameter or leaf in held}
        groups |= {places[leaf]: key for leaf, key in _group_keys(graph, trained).items()}
    variables: dict[Hashable, Variable] = {}
    keys: dict[Leaf, Hashable] = {leaf: groups.get(places[leaf], leaf) for leaf in nodes}
    split = _treated_apart(graph, keys)
    for leaf, node in nodes.items():
        key, doubt = keys[leaf], None
        if isinstance(key, _Unsure):
            key, doubt = (key, key.doubt) if key.whole in split else (key.whole, None)
        fresh = Variable(leaf.name, node.arguments["value"], leaf.corner, doubt=doubt)
        variables.setdefault(key, fresh).leaves[leaf] = graph.rank_of[node]
    return list(variables.values())


def _treated_apart(graph: Graph, keys: dict[Leaf, Hashable]) -> set[Hashable]:
    """Return the wholes whose parts got different gradients, shard for shard. Those that are equal are held as one."""
    gradients: dict[tuple[Hashable, Hashable], dict[Hashable, bytes | None]] = defaultdict(dict)
    parts: dict[Hashable, set[Hashable]] = defaultdict(set)
    for held in graph.held:
        if held.leaf and isinstance(key := keys.get(held.leaf), _Unsure):
            shard = held.corner if held.corner and any(held.corner) else None, held.value.shape
            gradients[key.whole, shard][key.part] = None if held.gradient is None else digest(held.gradient)
            parts[key.whole].add(key.part)
    return {whole for (whole, _), own in gradients.items() if len(set(own.values())) > 1 or own.keys() != parts[whole]}


def _group_keys(graph: Graph, nodes: dict[Leaf, Node]) -> dict[Leaf, Hashable]:
    """Equal values make copies, unless a DTensor's placements or the stages of a pipeline tell them apart."""
    values: dict[Leaf, Hashable] = {
        leaf: (leaf.corner, n.arguments["value"].shape, digest(n.arguments["value"])) for leaf, n in nodes.items()
    }
    keys: dict[Leaf, Hashable] = {
        leaf: (values[leaf], leaf.name, graph.stages[graph.rank_of[node]]) for leaf, node in nodes.items()
    }
    uniform = [leaf for leaf, node in nodes.items() if is_uniform(node.arguments["value"])]
    sizes, occurrences = Counter(keys.values()), Counter[Hashable]()
    for leaf, node in nodes.items():
        if leaf not in uniform and sizes[keys[leaf]] == 1 and not any(graph.stages):
            rank = graph.rank_of[node]  # It may have another name on each rank.
            occurrences[rank, values[leaf]] += 1
            keys[leaf] = values[leaf], occurrences[rank, values[leaf]]
    drawn = {leaf: node for leaf, node in nodes.items() if leaf not in uniform}
    keys |= _across_stages(graph, drawn, values) if any(graph.stages) else {}
    readers = defaultdict(list)
    for node in graph.nodes:
        for each in node.inputs:
            readers[each].append(node)
    for leaf in uniform:  # A bias that starts at zero is equal on all ranks even where its matrix is sharded.
        weight = None if leaf.corner else _weight_beside(nodes[leaf], readers)
        keys[leaf] = keys[leaf], weight and keys.get(weight)
    sizes = Counter(each.whole if isinstance(each, _Unsure) else each for each in keys.values())
    if len({sizes[each] for each in keys.values()}) > 1:  # Some weights are on fewer ranks than others.
        walls, weights = _walls(graph), set(drawn.values())
        for leaf in (each for each in uniform if each.corner is None and sizes[keys[each]] > 1):
            beside = (keys[each] for each in _weights_around(nodes[leaf], readers, weights, walls))
            if rarer := frozenset(each for each in beside if 0 < sizes[each] < sizes[keys[leaf]]):
                keys[leaf] = _Unsure(keys[leaf], rarer, _MAY_BE_ONE)
    return keys


def _across_stages(graph: Graph, nodes: dict[Leaf, Node], values: dict[Leaf, Hashable]) -> dict[Leaf, Hashable]:
    """Return the keys of the weights that several stages have. Stages that are equal throughout only share a seed."""
    gradients = {
        each.leaf: digest(each.gradient) for each in graph.held if each.gradient is not None and each.gradient.any()
    }
    contents: dict[int, set[Hashable]] = defaultdict(set)
    holders: dict[Hashable, list[tuple[Leaf, int]]] = defaultdict(list)
    for leaf, node in nodes.items():
        contents[stage := graph.stages[graph.rank_of[node]]].add((leaf.name, values[leaf]))
        holders[values[leaf]].append((leaf, stage))
    keys: dict[Leaf, Hashable] = {}
    for value, pairs in holders.items():
        first, *others = (contents[each] for each in {stage for _, stage in pairs})
        is_seeded_alike = len(first) > 1 and all(each == first for each in others)
        sums = {gradients.get(leaf, leaf) for leaf, _ in pairs}
        if others and (len(sums) == 1 or not is_seeded_alike):
            names = {stage: sorted({leaf.name for leaf, its in pairs if its == stage}) for _, stage in pairs}
            for leaf, stage in pairs:
                keys[leaf] = _Unsure((value, names[stage].index(leaf.name)), stage, _MAY_BE_TIED)
    return keys


def _walls(graph: Graph) -> set[Node]:
    """Return where what ranks share ends: at collectives, and at functions that exist only for their backward pass."""
    walls = {each for each in graph.nodes if each.op == "receive"}
    for scope in (each for tape in graph.tapes for each in tape.scopes if each.kind == "function"):
        walls |= {each.ref.value.node for each in scope.inputs if each.value.equal(scope.outputs[0].value)}
    return walls


def _weights_around(
    start: Node, readers: dict[Node, list[Node]], weights: set[Node], walls: set[Node]
) -> Iterator[Leaf]:
    """Yield the nearest of the weights before and after a leaf's use, up to the walls."""
    ways: list[Callable[[Node], Iterable[Node]]] = [readers.__getitem__, lambda node: node.inputs]
    uses = [start]
    for use in uses:  # Through its casts.
        uses += readers[use] if use is start or _name(use) in _COPIES else []
    for way in ways:
        pending, seen = list(uses), set(walls)
        while pending:
            if (node := pending.pop()) not in seen:
                seen.add(node)
                found = [each.arguments["leaf"] for each in map(_source, node.inputs) if each in weights]
                yield from found
                pending += () if found else way(node)


def _weight_beside(bias: Node, readers: dict[Node, list[Node]]) -> Leaf | None:
    """Return the matrix of the product to which this is added, with no collective in between."""
    if bias.arguments["value"].squeeze().ndim > 1:
        return None
    reader = bias
    while readers[reader] and (reader is bias or _name(reader) in _COPIES):
        reader = readers[reader][0]
    candidates = map(_source, reader.inputs) if _name(reader) == "add" else [reader]
    factors = (_source(each) for product in candidates if _name(product) in _PRODUCTS for each in product.inputs)
    leaves: list[Leaf] = [each.arguments["leaf"] for each in factors if each.op == "leaf" and each is not bias]
    return leaves[-1] if leaves else None


def _source(node: Node) -> Node:
    return _source(node.inputs[0]) if _name(node) in _COPIES and node.inputs else node


def _name(node: Node) -> str:
    return node.op.removeprefix("aten.").partition(".")[0].removesuffix("_")
