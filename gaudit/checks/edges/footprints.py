"""How large a case's tensors really are, and how they grow with a size."""

import numpy as np

from gaudit.checks.differentiable.code import SubjectFunction
from gaudit.checks.differentiable.graph import GraphFunction
from gaudit.checks.edges.edge import Edge
from gaudit.checks.edges.site import Site
from gaudit.checks.progress import trying
from gaudit.engine.decompositions import exponential
from gaudit.records.dtypes import Array

_SLACK_OF_A_POWER = 0.1  # What a measured power may be above a whole one, and still count as that.


def footprint(site: Site, edge: Edge) -> Array:
    """Measure the largest input, output, tensor of the graph and allocation of user code, in elements."""
    with trying(edge.words):
        examination = site.examination_at(edge)
        function, allocated = examination.function, [0]
        is_users = site.case.subject and site.case.subject.names_a_function
        for code in (examination.subject if is_users else None, function if site.case.reference else None):
            if isinstance(code, SubjectFunction):
                with code.subject.allocations(allocated.append):
                    code.gradients_at(code.point[None], examination.upstreams.rows[-1])
    inputs = max(each.values.size for each in examination.problem.inputs.values())
    elements = inputs, max(function.codomain.sizes.values(), default=0), _in_the_graph(function)
    return np.array([*elements, max(allocated)], float)


def extrapolated(smaller: Array, larger: Array, ratio: float, growth: float) -> Array:
    """The footprint at `growth` times the larger of two sizes, which is `ratio` times the other.

    Powers are rounded up, since lower terms still hide some of the leading one.
    """
    powers = np.ceil(np.nan_to_num(np.log(larger / smaller) / np.log(ratio), posinf=0.0) - _SLACK_OF_A_POWER)
    return np.asarray(larger * growth ** powers.clip(0))


def _in_the_graph(function: object) -> int:
    """The gradient of a matrix's exponential is a corner of the exponential of one that is twice as wide."""
    if not isinstance(function, GraphFunction):
        return 0
    graph = function.graph
    exponentials = (at for at in function.forward_nodes if graph.nodes[at].primitive is exponential)
    return max([function.widest, *(4 * graph.values[at].size for at in exponentials)])
