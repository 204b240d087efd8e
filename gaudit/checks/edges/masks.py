"""Hidden elements: -inf in what a softmax reads, and a row of a mask that hides everything."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from gaudit.checks.differentiable.graph import GraphFunction
from gaudit.checks.edges.edge import Edge, listed
from gaudit.checks.edges.shifts import ignores_a_shift, output_at
from gaudit.checks.edges.site import Site
from gaudit.checks.edges.values import rows_of
from gaudit.checks.policy import INPUTS_TRIED_ALONE, MEANINGFUL
from gaudit.engine.graph import Role
from gaudit.problems.model_guesses import is_mask
from gaudit.problems.problem import Input
from gaudit.records.dtypes import Array
from gaudit.records.errors import Refusal, Unsupported

_READS_LOGITS = re.compile("softmax|softmin|logsumexp|logcumsumexp|cross_?entropy|attention", re.IGNORECASE)
_HIDES = -1e4  # An additive mask has values as low as this.


def masks(site: Site) -> Iterator[Edge]:
    real = {name: each for name, each in site.data.items() if each.values.dtype.kind != "c"}
    floats = {name: each for name, each in real.items() if each.is_float and not (each.range or each.structure)}
    logits = _read_by_a_softmax(site.graph) if site.graph else None
    for name in list(floats if logits is None else (name for name in floats if name in logits))[:INPUTS_TRIED_ALONE]:
        are_logits = logits is not None or _takes_logits(site, name)
        if are_logits or (name in site.problem.wrt and not site.case.reference and not _is_a_factor(site, name)):
            yield from _minus_infinity(site, name, are_logits)
    if site.has_code:
        yield from _two_hidden_operands(site, floats)
    for name, each in real.items():
        for value in _values_that_may_hide(name, each):
            values = np.array(each.values)
            rows_of(values)[-1] = value
            words = f"a row of {name} that is all {value}, and so may hide everything"
            yield Edge(words, {name: each._replace(values=values)}, is_mask=True)


def _minus_infinity(site: Site, name: str, are_logits: bool) -> Iterator[Edge]:
    """Unless they are logits, another input's gradient may rightly be 0 times infinity, so that is left out."""
    each = site.data[name]
    width = each.values.shape[-1] if each.values.ndim else 1
    # A kernel that reads a row in blocks may start with one that is all hidden.
    places = {"a single -inf in {}": slice(width - 1, None), "-inf at the start of a row of {}": slice(width * 3 // 4)}
    for words, columns in places.items() if width > 1 else ():
        values = np.array(each.values)
        row = rows_of(values)[0]
        row[columns] = -np.inf
        for label in _first_labels(site, each.values.size // width, width):  # Hiding it would make the loss infinite.
            if row[label] == -np.inf:
                row[[label - 1, label]] = -np.inf, rows_of(each.values)[0, label]
        yield Edge(
            words, {name: each._replace(values=values)}, {} if are_logits else {"wrt": (name,)}, is_mask=are_logits
        )


def _two_hidden_operands(site: Site, floats: Mapping[str, Input]) -> Iterator[Edge]:
    """Two logarithms of probabilities may both be -inf, as in `logaddexp`.

    They are taken for such if adding 1 to both adds 1 to the output, and -inf in either alone leaves it finite.
    """
    varied = [name for name in floats if name in site.problem.wrt][:2]
    if len(varied) < 2 or floats[varied[0]].values.size < 2 or floats[varied[1]].values.size < 2:
        return
    words, usual = f"-inf at the same place in {listed(varied)}", site.truth.function.value

    def changed(names: Sequence[str], change: Callable[[Array], Array]) -> Edge:
        changes = {name: floats[name]._replace(values=change(floats[name].values)) for name in names}
        return Edge(words, changes, is_mask=True)

    def hide(values: Array) -> Array:
        return np.where(np.arange(values.size).reshape(values.shape), values, -np.inf)

    with suppress(Refusal, Unsupported):
        shifted = output_at(site, changed(varied, lambda values: values + 1)) - usual
        if not np.abs(shifted - 1).max(initial=0.0) < MEANINGFUL**2:
            return
        is_soft = all(np.isfinite(output_at(site, changed([name], hide))).all() for name in varied)
        if is_soft:
            yield changed(varied, hide)


def _first_labels(site: Site, rows: int, width: int) -> list[int]:
    integers = (each.values for each in site.problem.inputs.values() if each.values.dtype.kind == "i")
    return [int(values.flat[0]) for values in integers if values.size == rows and 0 <= values.flat[0] < width]


def _values_that_may_hide(name: str, each: Input) -> list[bool | float]:
    """Both values of a mask are tried, since either may be the one that hides."""
    values = each.values
    if not values.ndim:
        return []
    if values.dtype.kind == "b":
        return [False, True]
    if each.is_float and values.min() <= _HIDES and values.max() == 0:
        return [float(values.min())]
    if is_mask(name) and np.isin(values, (0, 1)).all():
        return [0, 1]
    return []


def _read_by_a_softmax(function: GraphFunction) -> set[str]:
    """The inputs that arrive at one after no more than being moved, added to or scaled."""
    graph = function.graph
    reached = {
        node.args[0]
        for node in (graph.nodes[index] for index in function.forward_nodes)
        if node.primitive and node.primitive.name == "peak" and _READS_LOGITS.search(node.origin.operator)
    }
    for index in range(max(reached, default=0), -1, -1):
        primitive, args, _, _ = graph.nodes[index]
        if index not in reached or not primitive:
            continue
        if primitive.role is Role.MOVES or primitive.name in ("add", "cast"):
            reached.update(args)
        elif primitive.name in ("sub", "div"):
            reached.add(args[0])
        elif primitive.name == "mul":
            reached.add(max(args, key=lambda arg: graph.values[arg].size))
    return {name for index, name in graph.inputs.items() if index in reached}


def _is_a_factor(site: Site, name: str) -> bool:
    """In a weight that is multiplied by either sign, -inf hides nothing, and several of them add up to NaN."""
    each = site.data[name]
    hidden = np.where(np.random.default_rng(0).random(each.values.shape) < 0.5, -np.inf, each.values)
    try:
        output = output_at(site, Edge(f"-inf in half of {name}", {name: each._replace(values=hidden)}))
    except (Refusal, Unsupported):
        return False
    return bool(np.isnan(output).any())


def _takes_logits(site: Site, name: str) -> bool:
    """Code is taken to read logits if it ignores a shift of all of them, and -inf gives no NaN."""
    each = site.data[name]
    hidden = np.array(each.values)
    hidden.flat[0] = -np.inf
    edge = Edge(f"a single -inf in {name}", {name: each._replace(values=hidden)})
    try:
        return ignores_a_shift(site, name) and not np.isnan(output_at(site, edge)).any()
    except (Refusal, Unsupported):
        return False
