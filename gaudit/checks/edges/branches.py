"""Values of a model's integer and boolean inputs that take its other branches."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations, islice, product

import numpy as np

from gaudit.checks.edges.edge import Edge, listed
from gaudit.checks.edges.site import Site
from gaudit.checks.progress import trying
from gaudit.problems.indices import branching_values, settling_inputs
from gaudit.problems.recording import Recording, record
from gaudit.records.errors import LimitExceeded, Refusal, Unsupported

_MOST_PAIRS = 16


def branches(site: Site, usual: Recording) -> Iterator[Edge]:
    """Try each value with which an input is compared. A branch that this opens may hold further comparisons."""
    pending, known = [(Edge(""), usual)], {node.origin for node in usual.graph.nodes}
    tried = set[tuple[tuple[str, int], ...]]()
    while pending:
        outer, recording = pending.pop()
        settling = settling_inputs(recording.graph)
        for setting in (each for each in _settings(site, recording) if each not in tried):
            tried.add(setting)
            changes = {**outer.changes}
            for name, value in setting:
                changes[name] = site.data[name]._replace(values=np.full_like(site.data[name].values, value))
            words = listed([f"{own.values.flat[0]} throughout {other}" for other, own in changes.items()])
            yield (edge := Edge(words, changes))
            if settling.isdisjoint(changes):
                continue
            with suppress(Refusal, Unsupported, LimitExceeded), trying(words):
                inner = record(site.problem_at(edge))
                untaken = {(each.origin, each.attribute) for each in inner.untaken}
                for branch in usual.untaken:
                    has_turned = any(origin == branch.origin for origin, _ in untaken)
                    if has_turned and (branch.origin, branch.attribute) not in untaken:
                        site.branches_taken.add((branch.origin, branch.attribute))
                if origins := {node.origin for node in inner.graph.nodes} - known:
                    known |= origins
                    pending.append((edge, inner))


def _settings(site: Site, recording: Recording) -> Iterator[tuple[tuple[str, int], ...]]:
    """Each input alone, and then pairs of those that decide a path, since a condition may need both."""
    values, settling = branching_values(recording.graph), settling_inputs(recording.graph)
    for name, each in site.data.items():  # A switch need not be compared with anything.
        if recording.untaken and name in settling and not each.is_float and each.values.size == 1:
            values[name] = list(dict.fromkeys([*values.get(name, ()), 0, 1]))
    choices = {
        name: [(name, value) for value in own if site.data[name].allows(value)]
        for name, own in values.items()
        if name in site.data
    }
    yield from ((each,) for own in choices.values() for each in own)
    deciding = [own for name, own in choices.items() if name in settling and recording.untaken]
    yield from islice((pair for both in combinations(deciding, 2) for pair in product(*both)), _MOST_PAIRS)
