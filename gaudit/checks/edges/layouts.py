"""The same values, held otherwise in memory."""

from collections.abc import Iterable, Iterator

import numpy as np

from gaudit.checks.edges.edge import Edge
from gaudit.checks.edges.site import Site
from gaudit.checks.policy import INPUTS_TRIED_ALONE
from gaudit.records.case import Layout
from gaudit.records.pairs import natural_shape


def layouts(site: Site) -> Iterator[Edge]:
    if not site.has_code:
        return
    data = site.data

    def laid_out(words: str, layout: Layout, names: Iterable[str], *, is_compiled: bool = True) -> Edge:
        return Edge(words, {name: data[name]._replace(layout=layout) for name in names}, is_compiled=is_compiled)

    matrices = [name for name, each in data.items() if sum(size > 1 for size in each.values.shape) > 1]
    if "compiled" in site.case.modes:  # One compilation serves them all.
        yield laid_out("{} transposed in memory", "transposed", matrices)
    for names in [*([name] for name in matrices[:INPUTS_TRIED_ALONE]), matrices[INPUTS_TRIED_ALONE:]]:
        yield laid_out("{} transposed in memory", "transposed", names, is_compiled=False)
    yield laid_out("{} with channels last", "channels-last", (name for name in matrices if data[name].values.ndim > 3))
    yield laid_out("{} with gaps between elements", "strided", (name for name in data if data[name].values.ndim))
    repeated = {
        name: each._replace(values=np.repeat(each.values[:1], len(each.values), 0), layout="broadcast")
        for name, each in data.items()
        if each.is_float and each.values.ndim and not each.structure
    }
    yield Edge("{} with a zero stride", repeated)
    yield Edge("the upstream transposed in memory", upstream_layout="transposed")
    yield Edge("the upstream with gaps between elements", upstream_layout="strided")
    yield Edge("the upstream with zero strides, as the gradient of a sum has", upstream_layout="broadcast")
    if site.subject and "far-strided" in site.subject.ways:
        far = "with rows so far apart that an offset passes 2**31"
        # A kernel that takes strides for its rows may still demand that each row is dense, so vectors stay.
        yield laid_out(f"{{}} {far}", "far-strided", matrices)
        if any(
            sum(size > 1 for size in natural_shape(each)) > 1 for each in site.truth.function.codomain.shapes.values()
        ):
            yield Edge(f"the upstream {far}", upstream_layout="far-strided")
