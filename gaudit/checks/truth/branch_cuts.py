"""The outputs that hang on the side of a branch cut, where the value on the cut was computed and not given.

The sign of a zero picks the side. Implementations rightly differ in the signs of the zeros that they compute.
"""

from collections.abc import Iterator

import numpy as np

from gaudit.checks.differentiable.graph import GraphFunction
from gaudit.checks.truth.ambiguity import Ambiguity
from gaudit.engine import Graph
from gaudit.engine.choices import half_turns
from gaudit.engine.replay import FREE, Replay
from gaudit.engine.signs import differs

_WHY = "a computed value lies on a branch cut, where the sign of a zero picks the side"


def on_branch_cuts(function: GraphFunction) -> Iterator[Ambiguity]:
    graph = function.graph
    for node in sorted(function.forward_nodes):
        primitive, args, _, origin = graph.nodes[node]
        if primitive is not half_turns or origin.operator == "atan2":  # Real arithmetic has rules for those signs.
            continue
        across = graph.values[args[0]]
        if (across == 0).any() and _reads_a_result(graph, node):
            changes = {args[0]: np.where(across == 0, -across, across)}
            other = function.codomain.pack(Replay(graph, changes, function.outputs, FREE)(changes))
            if (changed := differs(other, function.value[None])).any():
                yield Ambiguity(node, _WHY, changed, changed)


def _reads_a_result(graph: Graph, node: int) -> bool:
    """Whether another call than its own stands between it and the inputs."""
    own, earlier = graph.nodes[node].origin, (graph.nodes[index] for index in graph.ancestors([node]))
    return any(each.primitive and each.origin != own and each.origin.operator != "input" for each in earlier)
