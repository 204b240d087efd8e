"""The input values at which a graph has a kink, a jump or the end of a domain."""

import numpy as np

from gaudit.checks.differentiable.graph import GraphFunction
from gaudit.engine.graph import Role
from gaudit.engine.replay import Replay
from gaudit.records.dtypes import Array

# Where each primitive's first argument is special. Comparisons are special where their two arguments meet.
_SPECIAL = {
    **dict.fromkeys(("sign", "to_bool", "sqrt", "log", "pow"), (0.0,)),
    **dict.fromkeys(("asin", "acos", "atanh", "floor", "ceil", "trunc"), (-1.0, 1.0)),
    **dict.fromkeys(("lgamma", "polygamma"), (0.0, -1.0, 1.0, 2.0)),
    "erfinv": (-1.0, 1.0),
    "logit": (0.0, 1.0, 0.5),
    "bessel_i": (0.0,),
    "sinc": (0.0, 1.0, 1e-7, 1e-15),  # Near a dtype's epsilon, the textbook slope is all rounding.
    "acosh": (1.0,),
    "log1p": (-1.0,),
    "rint": (-0.5, 0.5, 1.5),
}
_MOST = 8


def landmarks(function: GraphFunction, name: str) -> list[float]:
    """Solve for the value that, in all of this input, puts an operand that is affine in it on a special value."""
    graph = function.graph
    index = function.inputs[function.position_of(name)]
    targets: list[tuple[int, int | None, tuple[float, ...]]] = []
    for at in sorted(function.forward_nodes):
        primitive, args, _, _ = graph.nodes[at]
        if primitive and primitive.elementwise and graph.reads_floats(at):
            if primitive.name in _SPECIAL:
                targets.append((args[0], None, _SPECIAL[primitive.name]))
            elif primitive.role is Role.CHOOSES and len(args) == 2:
                targets.append((args[0], args[1], (0.0,)))
    targets = targets[: 4 * _MOST]
    wanted = sorted({at for first, second, _ in targets for at in (first, second) if at is not None})
    shape = function.domain.shapes[name]
    levels = {index: np.broadcast_to(np.arange(3.0).reshape(3, *[1] * len(shape)), (3, *shape))}
    values = dict(zip(wanted, Replay(graph, levels, wanted)(levels), strict=True))

    found: dict[float, None] = {}
    for first, second, specials in targets:
        operand = values[first] * 1.0 - (0.0 if second is None else values[second])
        if len(operand) == 3 and operand.size:
            for special in specials:
                found.update(dict.fromkeys(_roots(operand.reshape(3, -1) - special)))
    return list(found)[:_MOST]


def _roots(levels: Array) -> list[float]:
    """`levels` holds elements at the inputs 0, 1 and 2. Return their root, if they are affine and share one."""
    slope = levels[1] - levels[0]
    is_affine = (slope != 0) & np.isclose(levels[2] - levels[1], slope, rtol=1e-9, atol=0)
    roots = np.unique(-levels[0, is_affine] / slope[is_affine] + 0.0)
    return [float(f"{roots[0]:.14g}")] if len(roots) == 1 else []
