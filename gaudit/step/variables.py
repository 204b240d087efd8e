"""Which leaves of different ranks are copies of one variable, whose gradient is then the sum of theirs."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TypeAlias

from torch import Tensor

from gaudit.step.graph import Graph, digest
from gaudit.step.matching import is_uniform
from gaudit.step.tape import Leaf, Node

Groups: TypeAlias = dict[tuple[int, int], Hashable]  # By rank and key. Copies that drift apart stay copies.
_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm", "convolution")
_COPIES = ("same", "_to_copy", "clone")


@dataclass(eq=False)
class Variable:
    name: str
    value: Tensor
    corner: tuple[int, ...] | None
    leaves: dict[Leaf, int] = field(default_factory=dict)  # With their ranks.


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
    for leaf, node in nodes.items():
        fresh = Variable(leaf.name, node.arguments["value"], leaf.corner)
        variables.setdefault(groups.get(places[leaf], leaf), fresh).leaves[leaf] = graph.rank_of[node]
    return list(variables.values())


def _group_keys(graph: Graph, nodes: dict[Leaf, Node]) -> dict[Leaf, Hashable]:
    """Equal values make copies, unless a DTensor's placements or the stages of a pipeline tell them apart."""
    gradients = {each.leaf: each.gradient for each in graph.held}
    values = {
        leaf: (leaf.corner, n.arguments["value"].shape, digest(n.arguments["value"])) for leaf, n in nodes.items()
    }
    keys: dict[Leaf, Hashable] = {
        leaf: (values[leaf], leaf.name, graph.stages[graph.rank_of[node]]) for leaf, node in nodes.items()
    }
    uniform = [leaf for leaf, node in nodes.items() if is_uniform(node.arguments["value"])]
    sizes, occurrences = Counter(keys.values()), Counter[Hashable]()
    for leaf, node in nodes.items():
        gradient, rank = gradients.get(leaf), graph.rank_of[node]
        if leaf in uniform:
            continue
        if any(graph.stages) and gradient is not None and gradient.any():  # Tied across stages, if it was summed so.
            keys[leaf] = values[leaf], digest(gradient) if _is_shared(graph, rank, gradient) else keys[leaf]
        elif sizes[keys[leaf]] == 1 and not any(graph.stages):  # It may have another name on each rank.
            occurrences[rank, values[leaf]] += 1
            keys[leaf] = values[leaf], occurrences[rank, values[leaf]]
    readers = defaultdict(list)
    for node in graph.nodes:
        for each in node.inputs:
            readers[each].append(node)
    for leaf in uniform:  # A bias that starts at zero is equal on all ranks even where its matrix is sharded.
        weight = None if leaf.corner else _weight_beside(nodes[leaf], readers)
        keys[leaf] = keys[leaf], weight and keys.get(weight)
    return keys


def _is_shared(graph: Graph, rank: int, gradient: Tensor) -> bool:
    others = (each.gradient for each in graph.held if graph.stages[each.rank] != graph.stages[rank])
    return any(each is not None and each.shape == gradient.shape and each.equal(gradient) for each in others)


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
