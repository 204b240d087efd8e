"""Which subgraphs of a model a recording has run."""

from typing import NamedTuple

from gaudit.engine import Origin
from gaudit.onnx_import.program import Body, Node


class Branch(NamedTuple):
    origin: Origin
    attribute: str  # Such as `else_branch`.
    body: Body


class Branches:
    def __init__(self) -> None:
        self.taken: set[Body] = set()
        self._met: dict[Body, Branch] = {}

    def meet(self, node: Node, origin: Origin) -> None:
        for attribute, value in node.attributes.items():
            if isinstance(value, Body):
                self._met.setdefault(value, Branch(origin, attribute, value))

    @property
    def untaken(self) -> list[Branch]:
        """Those of the nodes that did run. In a loop, a branch counts as taken if any trip takes it."""
        return [branch for body, branch in self._met.items() if body not in self.taken]
