"""One entry for each function. It feeds the expression interpreter, `gaudit ops`, the docs and the tests."""

import importlib
import inspect
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import cache, cached_property
from typing import Any, NamedTuple, TypeVar

from gaudit.records.dtypes import Shape

FAMILIES = {
    "operators": "Operators",
    "elementwise": "Elementwise",
    "activations": "Activations",
    "reductions": "Reductions and scans",
    "constants": "Constants",
    "shapes": "Shape",
    "indexing": "Indexing",
    "linalg": "Linear algebra",
    "convolution": "Convolution",
    "pooling": "Pooling",
    "resampling": "Resampling",
    "normalization": "Normalization",
    "attention": "Attention",
    "losses": "Losses",
}
_UNIVERSAL_ALIASES = {"dim": "axis", "keepdim": "keepdims"}
_ENTRIES: dict[str, "Function"] = {}

# The case's dtype, for the few defaults that depend on it. The engine itself always computes in float64.
working_dtype: ContextVar[str] = ContextVar("working_dtype", default="float64")

Implementation = TypeVar("Implementation", bound=Callable[..., Any])


class Sample(NamedTuple):
    """A call that the tests check. An input is a shape, filled with normal values, or a spec's tensor mapping."""

    graph: str
    inputs: Mapping[str, Shape | Mapping[str, Any]]


def sample(graph: str, /, **inputs: Shape | Mapping[str, Any]) -> Sample:
    return Sample(graph, inputs)


class Function:
    """Annotations are part of the entry: a spec's arguments are converted to them, and refused if they do not fit."""

    def __init__(
        self,
        name: str,
        implementation: Callable[..., Any],
        samples: tuple[Sample, ...],
        aliases: Mapping[str, str],
        spreads: bool,
    ) -> None:
        self.name = name
        self.implementation = implementation
        self.samples = samples
        self.aliases = aliases
        self.spreads = spreads

    @property
    def family(self) -> str:
        return FAMILIES[self.implementation.__module__.rpartition(".")[2]]

    @property
    def description(self) -> str:
        return inspect.getdoc(self.implementation) or ""

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.implementation, eval_str=True)

    @cached_property
    def keywords(self) -> dict[str, str]:
        """Each keyword that a call may use, and the parameter that it sets."""
        parameters = self.signature.parameters
        both_ways = _UNIVERSAL_ALIASES | {name: alias for alias, name in _UNIVERSAL_ALIASES.items()}
        first = dict.fromkeys(("x", "a", "input"), next(iter(parameters)))
        known = {alias: name for alias, name in {**first, **both_ways, **self.aliases}.items() if name in parameters}
        return known | {name: name for name in parameters}


def function(
    *samples: Sample, name: str | None = None, aliases: Mapping[str, str] | None = None, spreads: bool = False
) -> Callable[[Implementation], Implementation]:
    """Register a function under its own name, less a trailing underscore.

    `aliases` maps further keywords to parameters. With `spreads`, the last positional parameter is a sequence
    that may also be given item by item, as in `x.reshape(2, 3)`.
    """

    def register(implementation: Implementation) -> Implementation:
        public = name or implementation.__name__.rstrip("_")
        _ENTRIES[public] = Function(public, implementation, samples, aliases or {}, spreads)
        return implementation

    return register


def find(name: str) -> Function | None:
    """Look a function up, importing no more families than that takes."""
    for family in FAMILIES:
        if name in _ENTRIES:
            break
        importlib.import_module(f"gaudit.functions.{family}")
    return _ENTRIES.get(name)


@cache
def all_functions() -> dict[str, Function]:
    """Every function, family by family."""
    for family in FAMILIES:
        importlib.import_module(f"gaudit.functions.{family}")
    order = list(FAMILIES.values())
    return dict(sorted(_ENTRIES.items(), key=lambda item: order.index(item[1].family)))
