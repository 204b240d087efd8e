"""Does a model sit on the boundary between two branches of an `If`, or between two lengths of a loop?"""

from itertools import product

from gaudit.checks.differentiable.graph import GraphFunction
from gaudit.checks.explain.origins import finding_at
from gaudit.checks.ledger import Ledger
from gaudit.engine.replay import FREE, Replay
from gaudit.onnx_import import steer


def note_tied_conditions(ledger: Ledger, function: GraphFunction) -> None:
    """Only the path that was taken is recorded, so nothing can be said of the one that a tiny step would take."""
    graph = function.graph
    for origin in dict.fromkeys(graph.nodes[index].origin for index in _tied_conditions(function)):
        message = f"the condition of {origin} sits on a tie; only the path that it takes here was checked"
        hint = "the output may have a kink or a jump here: move the inputs off the tie, and check each side"
        ledger.note(finding_at(origin, "unchecked", "note", message, None, hint))


def _tied_conditions(function: GraphFunction) -> list[int]:
    """Return the conditions that a tiny step turns over. A tie on the way to one that holds firm does not count."""
    graph = function.graph
    conditions = [index for index, node in enumerate(graph.nodes) if node.primitive is steer]
    if not conditions or not (replay := Replay(graph, function.inputs, conditions, FREE)).steps:
        return []
    tied = set()
    # A condition such as `all(x > 0)` turns only when its ties all tip the same way.
    for side, upwards in product((1, -1), (False, True)):
        outcomes = replay.stream(function.tipped(side, upwards=upwards))
        tied |= {index for index, outcome in outcomes if outcome != graph.values[index]}
    return sorted(tied)
