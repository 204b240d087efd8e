"""A call as the program made it, with what it got, and that call made again."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from gaudit.records.dtypes import Array
from gaudit.records.errors import Location
from gaudit.watch.messages import Source


class Tensor(NamedTuple):
    values: Array  # In float32 for the types that NumPy lacks.
    dtype: str
    strides: tuple[int, ...] | None = None  # None if it is contiguous.
    device: str = "cpu"


class Results(NamedTuple):
    outputs: Mapping[int, Array]  # By their positions among the tensors of the result.
    gradients: Mapping[str, Array | None]


class Call:
    """A recorder fills it in as the program goes on."""

    def __init__(self, caller: Location | None, inputs: dict[str, Tensor], varied: Sequence[str]) -> None:
        self.caller, self.inputs, self.varied = caller, inputs, varied
        self.outputs: dict[int, Tensor] = {}  # Those that can take an upstream.
        self.upstream: dict[int, Tensor] = {}
        self.gradients: dict[str, Array | None] = {}
        self.sums: dict[str, Array] = {}  # Of a gradient that was added to a `.grad`, what that then held.
        self.notes: list[str] = []  # What its audit leaves out.
        self.is_spare = False  # Whether others of its kind are audited in its stead, if it can be made again.

    @property
    def audited_outputs(self) -> tuple[int, ...]:
        """Those through which the program sent a gradient. If it sent none, all that could have taken one."""
        return tuple(sorted(self.upstream or self.outputs))

    @property
    def order(self) -> int:
        """2 if the program has differentiated its backward pass."""
        return 1

    @property
    def is_empty(self) -> bool:
        outputs = (self.outputs[position] for position in self.audited_outputs)
        inputs = (self.inputs[name] for name in self.varied)
        return not (any(each.values.size for each in inputs) and any(each.values.size for each in outputs))

    @property
    def blanks(self) -> int:
        """How many of its tensors could hide a fault, by being empty or all zero."""
        tensors = (*self.inputs.values(), *self.upstream.values())
        return sum(each.values.dtype.kind in "fc" and not np.any(each.values) for each in tensors)

    @property
    def made_a_nan(self) -> bool:
        """Whether a finite upstream gave a gradient that is NaN."""
        is_nan = any(each is not None and np.isnan(each).any() for each in self.gradients.values())
        return is_nan and all(np.isfinite(each.values).all() for each in self.upstream.values())

    def replays(self) -> Iterator[AbstractContextManager["Replay"]]:
        """The ways to make it again, the plainest first."""
        raise NotImplementedError


class Replay:
    """The program's own function as a function of the call's tensors. It returns the audited outputs."""

    state: Any = None  # For a subject, the tensors that it reads beside its arguments.

    def __init__(self, call: Call, parameters: Sequence[str]) -> None:
        self.call, self.inputs, self.varied = call, call.inputs, call.varied
        places = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in parameters]
        self.__signature__ = inspect.Signature(places)

    def __call__(self, /, *tensors: Any, **named: Any) -> list[Any]:
        raise NotImplementedError

    def rerun(self, inputs: Mapping[str, Tensor]) -> Results:
        """Run it as the program did, with the program's settings and upstream."""
        raise NotImplementedError

    def source(self) -> Source:
        raise NotImplementedError


class Obstacle(Exception):
    """Says why a call cannot be audited."""


def in_words(error: BaseException) -> str:
    if isinstance(error, Obstacle):
        return str(error)
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
