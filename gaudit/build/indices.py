"""Which inputs a graph uses as indices, and into how many elements."""

from gaudit.engine import Graph
from gaudit.engine.rows import in_range


def index_limits(graph: Graph) -> dict[str, int]:
    """Return, for each integer input that ends up as an index, the size of the smallest axis that it indexes."""
    limits: dict[int, int] = {}
    for index in range(len(graph.nodes) - 1, -1, -1):
        primitive, args, params, _ = graph.nodes[index]
        limit = params["size"] if primitive is in_range else limits.get(index)
        if limit is None:
            continue
        # A table that is looked up passes its values on, but the ids of the look-up have a range of their own.
        for arg in args[:1] if primitive and primitive.name == "take_rows" else args:
            if graph.values[arg].dtype.kind == "i":
                limits[arg] = min(limit, limits.get(arg, limit))
    return {name: limits[index] for index, name in graph.inputs.items() if index in limits}
