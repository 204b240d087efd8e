"""The tapes of all ranks as one graph, with one loss."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from hashlib import blake2b

import torch
from torch import Tensor

from gaudit.records.dtypes import ARITHMETICS, FLOAT64, PRECISIONS, Precision
from gaudit.step.tape import Leaf, Node, Root, Tape, as_real, behind


class Graph:
    def __init__(self, tapes: Sequence[Tape]) -> None:
        self.tapes = tapes
        self.rank_of = {node: rank for rank, tape in enumerate(tapes) for node in tape.nodes}
        self.meant = {site for tape in tapes for site in tape.meant}
        self.stages = [0] * len(tapes)  # Of a pipeline.
        self.joints: set[Leaf] = set()  # The leaves at which the program hands a gradient on by itself.
        for node, rank in self.rank_of.items():
            if node.op == "receive":
                self._connect(node, rank)
        losses = self._join_stages()
        self.weight = 1 / max(sum(bool(own) or not tape.roots for own, tape in zip(losses, tapes, strict=True)), 1)
        # The first micro-batch of every rank, then the second, and so on.
        batches = defaultdict(list)
        for own in losses:
            calls = sorted({each.call for each in own})
            for root in own:
                batches[calls.index(root.call)].append(root)
        self.batches: list[list[Root]] = list(batches.values())
        self.roots = [root for batch in self.batches for root in batch]
        self.nodes = nodes_of(self.roots)
        self.leaves = [each for each in self.nodes if each.op == "leaf"]
        self.held = [held for tape in tapes for held in tape.held if held.leaf not in self.joints]
        for rank, tape in enumerate(tapes):
            for held in tape.held:
                held.rank = rank

    @property
    def precision(self) -> Precision:
        """The coarsest arithmetic that the program was seen to use."""
        known = PRECISIONS | ARITHMETICS
        used = [known[name] for tape in self.tapes for name in tape.arithmetic if name in known]
        return coarsest(FLOAT64, *used)

    @property
    def loss(self) -> float:
        """As the program computed it, but for a loss scaler."""
        total = sum(float((as_real(each.value).double() * as_real(each.upstream)).sum()) for each in self.roots)
        return self.weight * total * next((each.unscaling for each in self.held), 1.0)

    def first_use(self, leaves: Iterable[Leaf | None]) -> int:
        """Return how near to the loss they are. A tied weight is spoilt by anything after the first node to read it."""
        return max((self._first_uses.get(each, 0) for each in leaves), default=0)

    @cached_property
    def _first_uses(self) -> dict[Leaf | None, int]:
        nodes = sorted(self.nodes, key=lambda each: -each.number)
        return {each.arguments["leaf"]: node.number for node in nodes for each in node.inputs if each.op == "leaf"}

    def _connect(self, node: Node, rank: int) -> None:
        """Give a collective its operands, which lie on the tapes of the ranks that sent them."""
        given = node.arguments
        sent = [self.tapes[source].sent.get(given["key"]) for source in given["sources"]]
        if not all(sent):
            node.op, node.arguments = "unknown", {"reason": f"not every rank wanted a gradient through {given['name']}"}
        else:
            stretches = [(each.given, each.parts[rank]) for each in sent if each]
            given["parts"] = [(tensors, start, stop) for tensors, (start, stop) in stretches if start < stop]

    def _join_stages(self) -> list[list[Root]]:
        """Return each rank's losses. A tensor is none if a leaf holds its value and has given it a gradient by hand.

        That is how the stages of a pipeline meet. Joined, the gradient that was handed over is checked too.
        """
        roots = [(rank, root) for rank, tape in enumerate(self.tapes) for root in tape.roots]
        handed: dict[Hashable, list[tuple[int, Root]]] = defaultdict(list)
        for rank, root in roots:
            if root.ref and root.value.numel() > 1:
                handed[digest(root.value)].append((rank, root))
        joints: dict[Hashable, list[Node]] = defaultdict(list)
        for node in nodes_of([root for _, root in roots]) if handed else ():
            if node.op == "leaf" and not node.arguments["leaf"].is_parameter:
                joints[digest(node.arguments["value"])].append(node)
        joined, links = set(), []
        for key, ends in handed.items():
            ours = {node for _, root in ends for node in nodes_of([root])} if key in joints else set()
            leaves = sorted(set(joints.get(key, ())) - ours, key=lambda node: (self.rank_of[node], node.number))
            if leaves and len(ends) in (1, len(leaves)):
                for node, (rank, root) in zip(leaves, ends * len(leaves), strict=False):
                    self.joints.add(node.arguments["leaf"])
                    node.op, node.arguments = "same", {"x": root.ref}
                    joined.add(id(root))
                    links.append((rank, self.rank_of[node]))
        for source, target in links * len(self.tapes):
            if source != target:
                self.stages[target] = max(self.stages[target], self.stages[source] + 1)
        return [[root for root in tape.roots if id(root) not in joined] for tape in self.tapes]


def as_cleared(tape: Tape) -> Tape:
    """Return it with each loss counting only for the leaves whose gradients were not cleared after it."""
    leaves = frozenset(each.arguments["leaf"] for each in tape.nodes if each.op == "leaf")
    roots = [
        each._replace(inputs=(leaves if each.inputs is None else each.inputs) - each.cleared) if each.cleared else each
        for each in tape.roots
        if not each.is_void
    ]
    return tape._replace(roots=roots)


def nodes_of(roots: Sequence[Root]) -> list[Node]:
    return behind(root.ref.value.node for root in roots if root.ref)


def coarsest(*precisions: Precision) -> Precision:
    return max(precisions, key=lambda each: each.roundoff)


def digest(tensor: Tensor) -> bytes:
    return blake2b(tensor.contiguous().reshape(-1).view(torch.uint8).numpy().data, digest_size=16).digest()
