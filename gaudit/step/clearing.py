"""A gradient that the program cleared between two calls of `backward`: a dry run, or a fault of its loop?"""

from collections.abc import Sequence
from enum import Enum, auto

from gaudit.step.messages import Stepped


class Clearing(Enum):
    NONE_MEANT = auto()  # Every loss counts.
    DRY_RUN = auto()
    UNCLEAR = auto()


def clearing_of(steps: Sequence[Sequence[Stepped]], at: int) -> Clearing:
    """A dry run has its own call of `backward`, and comes once. A loop has one call for all, and does so every time."""
    cleared = {call for rank in steps[at] for call in rank.cleared}
    if not cleared:
        return Clearing.NONE_MEANT
    later = [rank for step in steps[1:] for rank in step]
    is_once = not at and bool(later) and all(cleared.isdisjoint(each.cleared) for each in later)
    if any(not cleared.isdisjoint(rank.uncleared) for rank in steps[at]):
        return Clearing.UNCLEAR if is_once else Clearing.NONE_MEANT
    # A later step must make this one's other calls, and not that one.
    kept, again = ({call for rank in ranks for call in rank.uncleared} for ranks in (steps[at], later))
    is_dry = is_once and cleared.isdisjoint(again) and not kept.isdisjoint(again)
    return Clearing.DRY_RUN if is_dry else Clearing.UNCLEAR
