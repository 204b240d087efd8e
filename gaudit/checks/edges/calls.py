"""The same values in another call: among other calls, with frozen inputs, with unused outputs, or with aliases."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from gaudit.checks.edges.edge import Edge, listed
from gaudit.checks.edges.site import Site
from gaudit.checks.edges.sizes import other_sizes
from gaudit.checks.policy import INPUTS_FROZEN_ALONE, INPUTS_TRIED_ALONE, OUTPUTS_TRIED_ALONE
from gaudit.problems.fills import keep_inside
from gaudit.problems.problem import Input
from gaudit.records.case import Edges
from gaudit.records.dtypes import Array, round_to
from gaudit.records.pairs import as_pairs


def calls(site: Site) -> Iterator[Edge]:
    if not (site.subject and "calls" in site.subject.ways):
        return
    other = {name: as_pairs(_other_values(each)) for name, each in site.data.items()}
    orders = {
        "twice": "an earlier backward pass through the same graph",
        "first": "a second forward pass, with this call's backward pass before that one's",
        "last": "a second forward pass, with that one's backward pass before this call's",
    }
    for order, words in orders.items():
        yield Edge(words, setting={"order": order, "other_inputs": other})
    # A validation batch may come between the two passes, and have another shape.
    is_python = site.case.subject and site.case.subject.target
    for edge in other_sizes(site) if is_python and "sizes" not in (site.case.edges or Edges()).skip else ():
        other = {name: as_pairs(each.values) for name, each in edge.changes.items()}
        yield Edge(f"a forward pass in between, with {edge.words}", setting={"order": "between", "other_inputs": other})


def frozen(site: Site) -> Iterator[Edge]:
    names = site.problem.wrt
    if not (site.subject and "frozen" in site.subject.ways):
        return
    weights = [name for name in names if site.problem.inputs[name].is_weight]
    data = [name for name in names if name not in weights]
    singles = [*data, *weights][:INPUTS_FROZEN_ALONE]
    groups: dict[tuple[str, ...], str] = {(name,): f"{name} needs no gradient" for name in singles}
    groups.setdefault(tuple(weights), "no weight needs a gradient")
    groups.setdefault(tuple(data), f"{listed(data)} need no gradient")
    for name in names if len(names) <= INPUTS_FROZEN_ALONE else ():
        groups.setdefault(tuple(other for other in names if other != name), f"only {name} needs a gradient")
    for group, words in groups.items():
        if 0 < len(group) < len(names):
            yield Edge(words, setting={"frozen": group})


def outputs(site: Site) -> Iterator[Edge]:
    usual = site.usual
    detached = usual.function.codomain.unpack(usual.is_detached)
    if site.has_code and len(detached) > 1:
        for name in [name for name, mask in detached.items() if not mask.all()][:OUTPUTS_TRIED_ALONE]:
            yield Edge(f"only the output {name} is used", keys={"outputs": (name,)})


def aliases(site: Site) -> Iterator[Edge]:
    if not (site.subject and "aliases" in site.subject.ways):
        return
    varied = {name: each for name, each in site.data.items() if name in site.problem.wrt}
    pairs = [pair for pair in combinations(varied, 2) if _may_stand_for(*map(varied.__getitem__, pair))]
    groups: list[tuple[str, ...]] = [*pairs[:INPUTS_TRIED_ALONE]]
    for first in dict.fromkeys(first for first, _ in groups):  # As in self-attention.
        groups.append((first, *(second for own, second in pairs if own == first)))
    for first, *others in dict.fromkeys(groups):
        changes = dict.fromkeys(others, varied[first]._replace(same_as=first))
        wrt = tuple(name for name in site.problem.wrt if name not in others)
        words = f"one tensor as {'both ' * (len(others) == 1)}{listed([first, *others])}"
        yield Edge(words, changes, {"wrt": wrt})


def _may_stand_for(first: Input, second: Input) -> bool:
    is_alike = (first.values.shape, first.dtype, first.structure) == (
        second.values.shape,
        second.dtype,
        second.structure,
    )
    return is_alike and first.values.dtype == second.values.dtype and second.allows(first.values)


def _other_values(each: Input) -> Array:
    """Other values of the same kind. Those that are in order, as offsets and times are, stay in order."""
    values = each.values
    is_sorted = values.ndim == 1 and bool((values[:-1] <= values[1:]).all() or (values[:-1] >= values[1:]).all())
    values = values if is_sorted or each.structure else np.flip(values)
    if not (each.is_float and each.grad):
        return np.array(values)
    values = np.asarray(round_to(np.asarray(0.75 * values), each.dtype))
    return keep_inside(values, each.range, each.dtype) if each.range and not each.structure else values
