"""The shortest rule that picks out exactly the failures of a sweep, such as "m even, n even and k != m".

A set of cases is an integer with one bit for each, so that trying a rule on 100,000 cases takes microseconds.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations, islice
from typing import TypeAlias

from gaudit.records.results import CaseResult, SweepPattern
from gaudit.run.patterns.predicates import Predicate, bits, predicates

Conjunction: TypeAlias = tuple[Predicate, ...]
_LONGEST = 4  # Predicates in a rule that has no "or".
_LONGEST_ALTERNATIVE = 2  # On each side of an "or".
_MOST_TRIALS = 50_000  # For each search. Failures that follow no rule must not hold up the report.
_FIRST_ALTERNATIVES = 20  # How many are tried.


def sweep_patterns(results: Sequence[CaseResult]) -> tuple[SweepPattern, ...]:
    sweeps: dict[tuple[str, str], list[CaseResult]] = defaultdict(list)
    for result in results:
        if result.params:
            sweeps[result.file, result.name].append(result)
    patterns = []
    for (file, name), cases in sweeps.items():
        if failed := sum(case.verdict == "fail" for case in cases):
            patterns.append(SweepPattern(file, name, failed, len(cases), _rule(cases)))
    return tuple(patterns)


def _rule(cases: Sequence[CaseResult]) -> str | None:
    failing = [case.verdict == "fail" for case in cases]
    failures = bits(failing)
    others = ((1 << len(cases)) - 1) ^ failures
    if failures.bit_count() < 2 or not others:
        return None
    pool = predicates([case.params for case in cases], failing)
    conjunction = _conjunction(pool, failures, others, _LONGEST)
    rules = [[conjunction]] if conjunction else []  # Each is a list of alternatives.
    if conjunction is None or len(conjunction) > _LONGEST_ALTERNATIVE:
        rules += _disjunctions(pool, failures, others)
    if not rules:
        return None
    return _words(min(rules, key=lambda rule: _cost(sum(rule, ()))))


def _conjunction(pool: Sequence[Predicate], wanted: int, unwanted: int, longest: int) -> Conjunction | None:
    """The simplest one that holds for all the wanted cases and none of the unwanted, unless it merely lists them."""
    usable = [predicate for predicate in pool if predicate.holds & wanted == wanted]
    trials = iter(range(_MOST_TRIALS))

    def extend(chosen: Conjunction, left: int, room: int) -> Iterator[Conjunction]:
        if not left:
            yield chosen
        elif room:
            first = _first_of(left)  # Some predicate has to rule this case out.
            for predicate in usable:
                if not predicate.holds & first and next(trials, None) is not None:
                    yield from extend((*chosen, predicate), left & predicate.holds, room - 1)

    never_ruled_out = unwanted
    for predicate in usable:
        never_ruled_out &= predicate.holds
    if never_ruled_out:
        return None
    for length in range(1, min(longest, wanted.bit_count() - 1) + 1):
        if found := min(extend((), unwanted, length), key=_cost, default=None):
            return found
    return None


def _disjunctions(pool: Sequence[Predicate], failures: int, others: int) -> Iterator[list[Conjunction]]:
    """One alternative holds for the first failure, and the other for all the failures that it leaves."""
    first = _first_of(failures)
    usable = [predicate for predicate in pool if predicate.holds & first]
    alone = [predicate for predicate in usable if not predicate.holds & others]
    pairs = combinations([predicate for predicate in usable if predicate.holds & others], 2)
    starts: list[tuple[int, Conjunction]] = [(predicate.holds, (predicate,)) for predicate in alone]
    for a, b in islice(pairs, _MOST_TRIALS):
        if not (both := a.holds & b.holds) & others:
            starts.append((both, (a, b)))

    simplest: dict[int, Conjunction] = {}
    for holds, start in sorted(starts, key=lambda entry: (-entry[0].bit_count(), _cost(entry[1]))):
        if len(simplest) < _FIRST_ALTERNATIVES and holds.bit_count() > len(start) and holds != failures:
            simplest.setdefault(holds, start)
    for holds, start in simplest.items():
        if rest := _conjunction(pool, failures ^ holds, others, _LONGEST_ALTERNATIVE):
            yield [start, rest]


def _first_of(cases: int) -> int:
    """The set that holds only the first of these cases: the lowest bit."""
    return cases & -cases


def _cost(rule: Sequence[Predicate]) -> tuple[int, int, int]:
    """The shortest rule is best, then the plainest, then the one whose thresholds lie closest to the failures."""
    return len(rule), sum(part.oddness for part in rule), sum(part.holds.bit_count() for part in rule)


def _words(rule: Sequence[Conjunction]) -> str:
    parts = []
    for conjunction in sorted(rule, key=lambda part: min(predicate.place for predicate in part)):
        *most, last = (predicate.text for predicate in sorted(conjunction, key=lambda predicate: predicate.place))
        text = f"{', '.join(most)} and {last}" if most else last
        parts.append(f"({text})" if most and len(rule) > 1 else text)
    return " or ".join(parts)
