"""Does the graph itself survive its dtype?"""

import math
from collections.abc import Collection, Iterator

import numpy as np

from gaudit.checks.comparison import length
from gaudit.checks.ledger import Ledger
from gaudit.checks.naming.harm import Cause, Damage, Harm, harm, narrow_values
from gaudit.checks.naming.origins import finding_at
from gaudit.checks.progress import announce
from gaudit.checks.views.graph_function import GraphFunction
from gaudit.checks.witness import Witness
from gaudit.engine import Graph
from gaudit.records.dtypes import Array
from gaudit.records.findings import Finding

_ELEMENTS_FOR_TWO_RUNS = 1e7
_DUST = 1e-12


def narrow_run(function: GraphFunction, upstream: Array) -> tuple[list[Array], list[Array]]:
    """Return the outputs and gradients that the graph gives in its own dtypes."""
    results = narrow_values(function, upstream, [*function.outputs, *function.gradient_nodes])
    return results[: len(function.outputs)], results[len(function.outputs) :]


def warn_of_precision_loss(
    ledger: Ledger, witness: Witness, function: GraphFunction, names: Collection[str] = ()
) -> list[Cause]:
    """A zero has no digits to lose. `names` are inputs whose gradient is known not to be zero, however small."""
    announce(f"a run in {witness.precision.name}")
    names = {*names, *_above_dust(witness)}
    # The case's own upstream may cancel to zero, so under it only an overflow counts.
    rows = {-1: names, 0: set()} if function.affords(1, _ELEMENTS_FOR_TWO_RUNS) else {-1: names}
    for row, with_digits in rows.items():
        if not (spoilt := list(_spoilt(witness, function, row, with_digits))):
            continue
        damage, causes = Damage(function, witness.upstreams.rows[row], witness.precision), []
        for name, index, found in spoilt:
            cause = damage.cause(index, found)
            is_weight = witness.problem.model and name and witness.problem.inputs[name].is_weight
            if not (is_weight and found.is_finite and _shares_cancel(function.graph, index, cause)):
                ledger.note(_warning(function, name, found, cause))
                causes.append(cause)
        if causes:
            return causes
    return []


def _above_dust(witness: Witness) -> list[str]:
    """The inputs whose gradient is more than what an exact cancellation leaves."""
    sizes = {name: length(witness.gradients[-1, part]) for name, part in witness.function.domain.slices.items()}
    largest = max(filter(math.isfinite, [length(witness.upstreams.rows[-1]), *sizes.values()]))
    return [name for name, size in sizes.items() if size > _DUST * largest]


def _spoilt(
    witness: Witness, function: GraphFunction, row: int, with_digits: Collection[str]
) -> Iterator[tuple[str | None, int, Harm]]:
    """Yield (the input, or None for an output; the node; the harm) under one upstream."""
    outputs, gradients = narrow_run(function, witness.upstreams.rows[row])
    for index, narrow in zip(function.outputs, outputs, strict=True):
        if (found := harm(function.graph.values[index], narrow, witness.precision)) and not found.is_finite:
            yield None, index, found
    parts = function.domain.slices.items()
    for (name, part), index, narrow in zip(parts, function.gradient_nodes, gradients, strict=True):
        exact = witness.gradients[row, part]
        exact = exact if witness.judged[part].all() else np.where(witness.judged[part], exact, np.nan)
        found = harm(exact, narrow.reshape(-1), witness.precision)
        if found and (name in with_digits or not found.is_finite):
            yield name, index, found


def _shares_cancel(graph: Graph, gradient: int, cause: Cause) -> bool:
    """Whether the harm starts only where the gradients from a weight's several uses are added up.

    Exporters merge tensors that are equal, such as a new bias and a running mean, whose gradients are opposite.
    """
    while (primitive := graph.nodes[gradient].primitive) and primitive.name == "add":
        if gradient == cause.node:
            return True
        gradient = graph.nodes[gradient].args[0]
    return False


def _warning(function: GraphFunction, name: str | None, found: Harm, cause: Cause) -> Finding:
    graph = function.graph
    primitive, args, _, origin = graph.nodes[cause.node]
    if primitive is None:
        what = f"the input {origin.name}"
    elif primitive.name == "to_float" and graph.nodes[args[0]].primitive is None and args[0] not in graph.inputs:
        what = f"a constant of {origin}"
    else:
        what = f"the gradient through {origin}" if origin.backward else f"the result of {origin}"
    subject = "the output" if name is None else f"the gradient of {name}"
    effect = str(found) if found.is_finite else f"is not finite in {found.dtype}"
    message = f"{subject} {effect}: {what}, of size {cause.size:.3g}, {cause.harm}{cause.sequel}"
    hint = "rescale there, or keep that operation in a wider dtype"
    return finding_at(origin, "precision-loss", "warning", message, name, hint)
