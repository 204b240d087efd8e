"""Does the graph itself survive its dtype? It is replayed with rounding at the boundary of each operator."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from gaudit.checks.comparison import length
from gaudit.checks.graph_function import GraphFunction
from gaudit.checks.ledger import Ledger
from gaudit.checks.origins import finding_at
from gaudit.checks.progress import announce
from gaudit.checks.witness import Witness
from gaudit.engine.graph import Role
from gaudit.engine.noise import rounded
from gaudit.engine.replay import Replay
from gaudit.records.dtypes import PRECISIONS, Array, Precision
from gaudit.records.findings import Finding

_HELD = (Role.CHOOSES,)  # A choice that rounding tips is another valid piece, not a loss of digits.


class Harm(NamedTuple):
    """What rounding does to a tensor."""

    words: str
    is_overflow: bool = False


def harm(exact: Array, narrow: Array, precision: Precision) -> Harm | None:
    is_finite = np.isfinite(exact)
    if not is_finite.all():
        exact, narrow = exact[is_finite], narrow[is_finite]
    error = length(narrow - exact)
    if not np.isfinite(error):
        return Harm(f"overflows {precision.name}", True)
    if 2 * np.count_nonzero(narrow) < np.count_nonzero(exact) and error > precision.roundoff * length(exact):
        return Harm(
            f"underflows to zero in {precision.name}"
            if np.abs(exact).max() < 2**12 * precision.underflow
            else f"loses most of its digits in {precision.name}"
        )
    if error > precision.roundoff ** (1 / 3) * length(exact):
        return Harm(f"loses most of its digits in {precision.name}")
    return None


def narrow_run(function: GraphFunction, upstream: Array) -> tuple[list[Array], list[Array]]:
    """Return the outputs and gradients that the graph gives in its own dtypes."""
    replay = Replay.of_everything(function.graph, [*function.outputs, *function.gradient_nodes], _HELD)
    results = replay(function.fed(upstream[None]), rounded(function.graph))
    return results[: len(function.outputs)], results[len(function.outputs) :]


def harmed_nodes(function: GraphFunction, upstream: Array) -> dict[int, Harm]:
    """Return, in order, the operators' results and cotangents that rounding spoils."""
    graph, fed = function.graph, function.fed(upstream[None])
    wanted = sorted(graph.ancestors([*function.outputs, *function.gradient_nodes]) & graph.stored.keys())
    exact = dict(zip(wanted, Replay(graph, fed, wanted)(fed), strict=True))
    harmed = {}

    def watch(index: int, narrow: Array) -> None:
        if index in exact and (found := harm(exact[index], narrow, PRECISIONS[graph.stored[index]])):
            harmed[index] = found

    Replay.of_everything(graph, wanted, _HELD)(fed, rounded(graph, watch))
    return harmed


def warn_of_precision_loss(ledger: Ledger, witness: Witness, function: GraphFunction, names: Collection[str]) -> None:
    """`names` are the inputs whose gradient is not zero, as a zero has no digits to lose."""
    announce(f"a run in {witness.precision.name}")
    graph, rows = function.graph, witness.upstreams.rows
    for row in (len(rows) - 1, 0) if function.affords(1, 1e7) else (len(rows) - 1,):
        outputs, gradients = narrow_run(function, rows[row])
        spoilt: list[tuple[str | None, int, Harm]] = []
        for index, narrow in zip(function.outputs, outputs, strict=True):
            if (found := harm(graph.values[index], narrow, witness.precision)) and found.is_overflow:
                spoilt.append((None, index, found))
        for (name, part), index, narrow in zip(
            function.domain.slices.items(), function.gradient_nodes, gradients, strict=True
        ):
            exact = witness.gradients[row, part]
            exact = exact if witness.judged[part].all() else np.where(witness.judged[part], exact, np.nan)
            # The case's own upstream may cancel to zero, so under it only an overflow counts.
            if (found := harm(exact, narrow.reshape(-1), witness.precision)) and (
                found.is_overflow or (row and name in names)
            ):
                spoilt.append((name, index, found))
        if spoilt:
            harmed = harmed_nodes(function, rows[row])
            ledger.note(*(_warning(function, harmed, *each) for each in spoilt))
            return


def _warning(function: GraphFunction, harmed: dict[int, Harm], name: str | None, index: int, found: Harm) -> Finding:
    graph = function.graph
    ancestors = graph.ancestors([index])
    first = next(
        (at for at, each in harmed.items() if at in ancestors and each.is_overflow >= found.is_overflow), index
    )
    origin = graph.nodes[first].origin
    size = np.abs(graph.values[first]).max(initial=0.0, where=np.isfinite(graph.values[first]))
    what = f"the gradient through {origin}" if origin.backward else f"the result of {origin}"
    subject = "the output" if name is None else f"the gradient of {name}"
    verb = "is not finite in its dtype" if found.is_overflow else found.words
    message = f"{subject} {verb}: {what}, of size {size:.3g}, {harmed.get(first, found).words}"
    return finding_at(
        origin, "precision-loss", "warning", message, name, "rescale there, or keep that operation in a wider dtype"
    )
