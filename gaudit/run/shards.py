"""Dealing cases to shards. Every machine deals the same, and keeps its own hand."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

from gaudit.records.case import Case, spell_value
from gaudit.records.results import CaseResult

Loaded = TypeVar("Loaded", bound=Case | CaseResult)

_CHOICES = 16  # Of shards for one case, so that the work does not grow with their number.


def shard_of(cases: Iterable[Loaded], number: int, count: int) -> Iterator[Loaded]:
    """Each round gives every shard one case: to the shard that has seen least of that case's values in its sweep.

    Plain turns would give one of two shards every `keepdims=True`, and so none of what fails without it.
    """
    seen = Counter[tuple[int, str, str]]()
    sweep = None
    waiting: list[int] = []
    later: Iterator[int] = iter(())
    for case in cases:
        waiting += islice(later, _CHOICES - len(waiting))
        if not waiting:
            later = iter(range(1, count + 1))
            waiting += islice(later, _CHOICES)
        if sweep != (case.file, case.name):
            sweep = (case.file, case.name)
            seen.clear()
        values = [(name, spell_value(value)) for name, value in case.params.items()]
        _, shard = min((sum(seen[shard, *value] for value in values), shard) for shard in waiting)
        waiting.remove(shard)
        seen.update((shard, *value) for value in values)
        if shard == number:
            yield case
