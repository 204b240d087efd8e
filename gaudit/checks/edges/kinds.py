"""The kinds of edge. Each is a function that yields the edges of its kind for one case."""

from collections.abc import Callable, Iterator

from gaudit.checks.edges import calls, layouts, masks, sizes, upstreams, values
from gaudit.checks.edges.edge import Edge
from gaudit.checks.edges.site import Site
from gaudit.checks.progress import announce
from gaudit.records.case import EdgeKind, Edges

KINDS: dict[EdgeKind, Callable[[Site], Iterator[Edge]]] = {
    "zeros": values.zeros,
    "ties": values.ties,
    "kinks": values.kinks,
    "large": values.large,
    "tiny": values.tiny,
    "indices": values.indices,
    "matrices": values.matrices,
    "masks": masks.masks,
    "upstreams": upstreams.upstreams,
    "layouts": layouts.layouts,
    "calls": calls.calls,
    "frozen": calls.frozen,
    "outputs": calls.outputs,
    "aliases": calls.aliases,
    "sizes": sizes.sizes,
}


def edges_of(site: Site) -> Iterator[tuple[EdgeKind, Edge]]:
    """Yield each edge that differs from the case and from all before it."""
    kinds = [kind for kind in KINDS if kind not in (site.case.edges or Edges()).skip]
    seen = {Edge("").fingerprint}
    for done, kind in enumerate(kinds):
        announce("edges", done, len(kinds))
        for edge in map(site.tidied, KINDS[kind](site)):
            if edge.fingerprint not in seen:
                seen.add(edge.fingerprint)
                yield kind, edge
