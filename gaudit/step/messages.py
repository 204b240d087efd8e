"""What a process and gaudit tell each other under `gaudit step`, beside the messages of `watch`."""

from typing import NamedTuple

from gaudit.records.errors import Location
from gaudit.watch.messages import Function


class Brief(NamedTuple):
    """The answer to `Loaded`."""

    steps: int
    folder: str  # For the tapes.
    may_compile: bool  # Whether torch.compile ends the recording. Otherwise compiled code runs eagerly.


class Loaded(NamedTuple):
    """The process has imported PyTorch."""

    process: int


class Joined(NamedTuple):
    """The process has begun to train, or has found its rank."""

    process: int
    rank: int
    ranks: int
    script: str


class Asking(NamedTuple):
    """Does `--known` say that this function's backward pass is meant to be as it is?"""

    function: Function


class Compiled(NamedTuple):
    """The program has called something that torch.compile made."""

    caller: Location | None


class Stepped(NamedTuple):
    process: int
    path: str  # Of the tape.
    opaque: tuple[str, ...]  # The functions that must be audited apart.
    is_left_over: bool  # Whether the program ended with no optimizer's step.
    obstacle: str | None  # Why there is no tape.
    cleared: frozenset[int] = frozenset()  # A digest of the stack of each `backward` whose gradient was cleared.
    uncleared: frozenset[int] = frozenset()


class Left(NamedTuple):
    """The process ends or stops, and will make no more steps."""

    process: int
