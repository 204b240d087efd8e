"""The plain records of what a program did. Reading them loads no framework and runs none of the program's code."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from gaudit.records.errors import Location

UNDER_COMPILE = "torch.compile traced it, so it never ran on real tensors: watch with TORCHDYNAMO_DISABLE=1"


class Function(NamedTuple):
    framework: Literal["torch", "jax"]
    name: str
    backward: Location


class Tensor(NamedTuple):
    values: Any  # A NumPy array, in float32 for the types that NumPy lacks.
    dtype: str
    strides: tuple[int, ...] | None = None  # None if it is contiguous.
    device: str = "cpu"


class Surroundings(NamedTuple):
    """What another process needs before it can load the function."""

    folder: str
    path: tuple[str, ...]
    environment: Mapping[str, str]  # Only what the program has changed.
    imports: tuple[str, ...]  # The modules that it imported for their effect alone.
    variables: Mapping[tuple[str, str], Mapping[str, Any]] = {}  # The plain ones, by module and class or "".


class Packed(NamedTuple):
    """Pickles of the function and of its arguments, in which each input is a name."""

    function: bytes
    arguments: bytes
    is_tied: bool  # Whether the function reaches an input by itself too, as through a closure.
    surroundings: Surroundings


class Source(NamedTuple):
    """The same call as Python text, with the modules that it must import."""

    expression: str = ""
    imports: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()  # Where those of them lie that are not installed.
    obstacle: str | None = None  # Why there is no such text.


class Call(NamedTuple):
    """One way of calling a function. It has either a `packed` form or an `obstacle`."""

    function: Function
    caller: Location | None
    settings: Mapping[str, str] = {}  # The arguments that are not tensors, spelt briefly.
    inputs: Mapping[str, Tensor] = {}
    varied: tuple[str, ...] = ()  # The inputs that need a gradient.
    autocast: tuple[str, str] | None = None  # The type of device, and the dtype.
    packed: Packed | None = None
    source: Source = Source()
    obstacle: str | None = None  # Why it cannot be audited.
    outputs: tuple[int, ...] | None = None  # Among the tensors of the result, those that can take an upstream.
    upstream: Mapping[int, Tensor] = {}


class Journal(NamedTuple):
    calls: list[Call]
    warnings: list[str]


def read_journal(folder: Path) -> Journal:
    """Each file holds a warning, a call, or what was later learnt about a call."""
    calls: dict[int, Call] = {}
    warnings = []
    for file in sorted(folder.glob("*.entry"), key=lambda file: int(file.stem)):
        match pickle.loads(file.read_bytes()):
            case str(warning):
                warnings.append(warning)
            case Call() as call:
                calls[int(file.stem)] = call
            case (number, "outputs", outputs):
                calls[number] = calls[number]._replace(outputs=outputs)
            case (number, position, upstream):
                calls[number] = calls[number]._replace(upstream={**calls[number].upstream, position: upstream})
    return Journal(list(calls.values()), warnings)
