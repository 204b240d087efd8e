"""What gaudit has to say about a case, and the codes that name it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from gaudit.records.errors import GauditError, Location, edge_of

Severity: TypeAlias = Literal["error", "warning", "note"]

# The most telling first: findings about one gradient are listed in this order.
GRADIENT_CODES = {
    "forward-mismatch": "belongs to an output that is itself wrong",
    "backward-error": "cannot be computed, as the backward pass raises",
    "wrong-shape": "has another shape than its input",
    "mutates-input": "is computed by writing to an input or to the upstream",
    "stateful": "depends on other calls, such as a second backward pass or a forward pass in between",
    "nondeterministic": "differs between runs or thread counts",
    "layout-dependent": "depends on how an input or the upstream is laid out in memory",
    "non-finite": "is NaN or infinite where the output is finite",
    "precision-loss": "is right in float64, but overflows or loses most digits in the case's dtype",
    "bad-subgradient": "is none of the valid choices at a kink or tie",
    "sign-flipped": "is the negative of the true one",
    "scaled": "is a constant multiple of the true one",
    "permuted": "holds the right values in the wrong places",
    "not-accumulated": "keeps one contribution where their sum is needed",
    "ignores-upstream": "is right for an upstream of ones only",
    "missing": "is zero or absent where the true one is not",
    "spurious": "is not zero where the true one is",
    "mismatch": "is wrong in a way that has no better name",
    "blocked": "never reaches this input",
    "untrained": "is that of a parameter which no optimizer holds",
    "other-weights": "is audited at weights that are not those of its reference or export",
    "unchecked": "could not be judged at some components",
    "hidden-by-zeros": "is zero only because some tensor is, and so was also audited with values in that",
    "shared-weight": "is the sum for weights that the exporter merged, or a part for one that it split",
    "unused": "is that of a graph with a line that nothing reads, or with an output that is a bare number",
}


class Component(NamedTuple):
    """One element of a gradient or output, beside the value that it should have."""

    position: tuple[int, ...]
    actual: float | complex
    reference: float | complex
    bound: float


class Finding(NamedTuple):
    code: str
    severity: Severity
    message: str
    input: str | None = None
    node: str | None = None
    location: Location | None = None
    hint: str | None = None  # The usual cause, or what to do. May have several lines.
    worst: tuple[Component, ...] = ()
    edge: str | None = None  # The awkward input that brought it out, in words.
    check: str | None = None  # The kind of the check that made it, which tells what `worst` compares.
    also: tuple[str, ...] = ()  # The further codes that are true of the same fault.

    @classmethod
    def of(cls, error: GauditError) -> "Finding":
        return cls(error.code, "error", error.message, location=error.location, hint=error.hint, edge=edge_of(error))


def first_few(names: Sequence[str], most: int) -> str:
    """List the first names for a finding's sentence, and count the others."""
    listed = ", ".join(names[:most])
    return f"{listed} and {len(names) - most:,} more" if len(names) > most else listed
