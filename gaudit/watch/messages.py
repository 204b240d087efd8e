"""What the program's processes tell gaudit. These records are plain, and hold none of the program's objects."""

from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from gaudit.records.errors import Location

if TYPE_CHECKING:
    from gaudit.records.case import Case
    from gaudit.records.results import CaseResult


class Function(NamedTuple):
    framework: Literal["torch", "jax"] | None
    qualified_name: str
    backward: Location
    is_installed_primitive: bool = False

    @property
    def name(self) -> str:
        """Without the functions within which it is defined."""
        return self.qualified_name.rpartition("<locals>.")[2]


class Way(NamedTuple):
    """One way of calling a function, at any sizes. It becomes one case, whichever processes use it."""

    function: Function
    traits: tuple[tuple[str, str], ...] = ()  # What may tell it from the function's other ways.
    twin: int = 0  # How many earlier ways of the process have the same traits.
    dtype: str = "float64"
    label: str | None = None  # For calls that cannot be told by traits, such as those past a limit.


class Source(NamedTuple):
    """A call as Python text, with the modules that it must import."""

    expression: str = ""
    imports: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()  # Where those of them lie that are not installed.
    autocast: tuple[str, str] | None = None  # The type of device, and the dtype.
    outputs: tuple[int, ...] = ()  # The audited ones among the tensors of the result.
    obstacle: str | None = None  # Why there is no such text.


class Specimen(NamedTuple):
    """What `--save` needs of an audited call."""

    case: "Case"  # With its tensors, and no subject.
    source: Source


class Plan(NamedTuple):
    """The answer to `Ending`."""

    cases: dict[Way, "Case"]  # Those to audit, with their names and options, and as yet no tensors.
    timeout: float
    tracebacks: bool
    saves: bool


# In each message, `process` is the one that made the calls. A fork of it may be the sender.


class Seen(NamedTuple):
    """The process keeps a call of this way, and so owes its audit."""

    process: int
    way: Way
    caller: Location | None


class Unaudited(NamedTuple):
    way: Way
    caller: Location | None
    reason: str
    unless_seen: bool = False  # Whether any audited call of the function makes up for it.


class Stopping(NamedTuple):
    """`--calls` ends the process."""

    process: int
    function: str | None  # The one that has reached the limit, unless gaudit has asked for the stop.
    failed_tests: int


class Ending(NamedTuple):
    """The process is ready to audit."""

    process: int
    ways: tuple[Way, ...]


class Auditing(NamedTuple):
    """The process with this number audits the calls: the owner itself, or its fork."""

    process: int
    auditor: int


class Started(NamedTuple):
    """The audit of one call begins."""

    process: int
    way: Way
    runner: int


class AtEdge(NamedTuple):
    """That audit tries an edge, or with no words has left it."""

    process: int
    words: str


class Judged(NamedTuple):
    process: int
    way: Way
    result: "CaseResult"
    caller: Location | None
    is_empty: bool  # Whether there was nothing to differentiate.
    specimen: Specimen | None


class Finished(NamedTuple):
    """The audit of a way is over."""

    process: int
    way: Way
    exit_code: int | None = 0  # Of the fork that ran it, if that has died. None if it is not known.


class Done(NamedTuple):
    """The process has audited all that it will."""

    process: int


Message: TypeAlias = Seen | Unaudited | Stopping | Ending | Auditing | Started | AtEdge | Judged | Finished | Done
