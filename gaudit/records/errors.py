"""Places in users' files, and the errors that point at them."""

from collections.abc import Iterable
from typing import NamedTuple

# What other tools call the things that gaudit names, where spelling alone would suggest nothing or the wrong one.
_KNOWN_ELSEWHERE_AS = {
    "upstream": ("grad_output", "grad_outputs", "grad_out", "grad_y", "dout", "dy", "cotangent"),
    "graph": ("expr", "expression", "forward", "function", "fn"),
    "onnx": ("model",),
    "tolerance": ("rtol", "atol", "tol"),
    "step": ("eps", "epsilon"),
    "shape": ("size",),
    "value": ("data",),
    "grad": ("requires_grad",),
}


class Location(NamedTuple):
    """A place in a file. Lines and columns count from 1; line 0 means the file as a whole."""

    file: str
    line: int = 0
    column: int = 0
    source: str = ""  # The whole text of that line.

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}" if self.line else self.file


class GauditError(Exception):
    """A mistake that the user can mend: one sentence, its place, and what to do about it."""

    code = "invalid-input"

    def __init__(self, message: str, location: Location | None = None, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.location = location
        self.hint = hint


class Refusal(GauditError):
    """A function or operator rejects its arguments. This is what `expect.error` matches."""

    code = "refused"


class SubjectError(Refusal):
    """The subject raised an exception or answered with an error. `hint` holds the user's own frames."""

    code = "subject-error"


class DeviceFault(GauditError):
    """The subject has left its GPU unusable for the rest of the process, as an illegal memory access does."""

    code = "crashed"


class LimitExceeded(GauditError):
    """The work would pass one of the stated limits."""

    code = "limit-exceeded"


class TooLarge(LimitExceeded, AssertionError):
    """From `assert_gradients`, so that a caller can tell a full memory from a wrong gradient."""


class NotInstalled(GauditError):
    """The case needs an optional framework that is missing."""


class Unsupported(GauditError):
    """The subject lacks an operator, a dtype or a mode, so the case is a `skip`."""

    code = "unsupported"


def edge_of(error: BaseException) -> str | None:
    """The words of the edge at which this was raised, if it was at one."""
    return vars(error).get("edge") or None


def did_you_mean(name: str, valid: Iterable[str]) -> str | None:
    """Return a hint that names the valid name nearest to a misspelt one."""
    import difflib

    by_lower_case = {candidate.lower(): candidate for candidate in valid}
    meant = [ours for ours, theirs in _KNOWN_ELSEWHERE_AS.items() if ours in by_lower_case and name.lower() in theirs]
    if nearest := meant or difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.5):
        return f"did you mean '{by_lower_case[nearest[0]]}'?"
    if 0 < len(by_lower_case) <= 12:
        return f"the valid names are {', '.join(by_lower_case.values())}"
    return None
