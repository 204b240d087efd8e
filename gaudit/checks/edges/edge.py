"""What an edge is, and what becomes of one."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from gaudit.checks.ledger import Ledger
from gaudit.problems.problem import Input
from gaudit.records.case import Layout

Outcome: TypeAlias = Literal["passed", "failed", "refused", "had no verdict", "too large"]


class Edge(NamedTuple):
    """One way to differ from the case: in its inputs, its keys, its upstream, or the way its subject is called."""

    words: str  # `{}` stands for the inputs that are changed.
    changes: Mapping[str, Input] = {}
    keys: Mapping[str, Any] = {}
    upstream_layout: Layout | None = None
    masks_upstream: bool = False
    setting: Mapping[str, Any] = {}  # With one, all else stays as it is, so that the case's own truth serves.
    untried: Outcome | None = None  # Why it cannot be tried.
    is_mask: bool = False  # Whether an infinite input hides something, and so has a gradient of 0.
    is_tiny: bool = False  # Whether the inputs are scaled down until they vanish beside 1.
    is_confident: bool = False  # Whether each label has a probability near 1.
    lone: "Edge | None" = None  # For large values in rows of one element: the same rows at their usual size.
    footprint: int = 0  # The elements of the largest tensor that the code is expected to make.
    is_compiled: bool = True  # Whether it is worth compiling for, if the case has that mode.

    @property
    def layouts(self) -> set[Layout | None]:
        return {self.upstream_layout, *(each.layout for each in self.changes.values())}

    @property
    def fingerprint(self) -> tuple[object, ...]:
        inputs = (
            (name, each.layout, each.same_as, each.values.shape, hash(each.values.tobytes()))
            for name, each in self.changes.items()
        )
        return (
            self.words if self.setting or self.untried or self.lone else None,
            str(self.keys),
            self.upstream_layout,
            self.masks_upstream,
            *inputs,
        )


class Attempt(NamedTuple):
    outcome: Outcome
    ledger: Ledger

    @property
    def has_other_output(self) -> bool:
        return any(check.kind == "forward" and check.verdict == "fail" for check in self.ledger.checks)

    @property
    def has_other_shape(self) -> bool:
        """Whether its outputs could not even be compared with the true ones."""
        return any(check.kind == "forward" and check.components is None for check in self.ledger.checks)


def listed(names: Sequence[str]) -> str:
    return " and ".join([", ".join(names[:-1]), names[-1]]) if len(names) > 1 else "".join(names)
