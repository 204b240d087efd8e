"""Telling logits, and what is normalised, from other inputs: by what a shift does to the true output."""

from gaudit.checks.comparison import finite, length
from gaudit.checks.edges.edge import Edge
from gaudit.checks.edges.site import Site
from gaudit.checks.policy import MEANINGFUL
from gaudit.checks.progress import trying
from gaudit.records.dtypes import Array
from gaudit.records.errors import Refusal, Unsupported


def ignores_a_shift(site: Site, name: str) -> bool:
    """Whether adding 1 to all of an input adds 0 or 1 to the output."""
    each, usual = site.data[name], site.truth.function.value
    changes = {"shifted by 1": each.values + 1, "doubled": each.values * 2}
    edges = (Edge(f"{name} {words}", {name: each._replace(values=values)}) for words, values in changes.items())
    try:
        shifted, doubled = (finite(output_at(site, edge) - usual) for edge in edges)
    except (Refusal, Unsupported):
        return False
    return min(length(shifted), length(shifted - 1)) < MEANINGFUL**2 * length(doubled)


def output_at(site: Site, edge: Edge) -> Array:
    with trying(edge.words):
        return site.examination_at(edge).function.value
