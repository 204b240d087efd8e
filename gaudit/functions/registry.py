"""One entry for each function. It feeds the expression interpreter, `gaudit ops`, the docs and the tests."""

import importlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import cache, cached_property
from typing import Any, NamedTuple, TypeAlias, TypeVar

from gaudit.records.dtypes import Shape

FAMILIES = {
    "operators": "Operators",
    "elementwise": "Elementwise",
    "piecewise": "Elementwise",
    "activations": "Activations",
    "reductions": "Reductions and scans",
    "norms": "Reductions and scans",
    "scans": "Reductions and scans",
    "constants": "Constants",
    "shapes": "Shape",
    "padding": "Shape",
    "subscripts": "Indexing",
    "indexing": "Indexing",
    "linalg": "Linear algebra",
    "einsum": "Linear algebra",
    "convolution": "Convolution",
    "pooling": "Pooling",
    "resampling": "Resampling",
    "normalization": "Normalization",
    "attention": "Attention",
    "losses": "Losses",
    "class_losses": "Losses",
}
_UNIVERSAL_ALIASES = {"dim": "axis", "keepdim": "keepdims"}
_ENTRIES: dict[str, "Function"] = {}
_SYNONYMS: dict[str, str] = {}

# The case's dtype, for the few defaults that depend on it. The engine itself always computes in float64.
working_dtype: ContextVar[str] = ContextVar("working_dtype", default="float64")

Implementation = TypeVar("Implementation", bound=Callable[..., Any])
# Rewrites a call's (arguments, keywords) from another library's spelling to that of the function's own signature.
Respell: TypeAlias = Callable[[list[Any], dict[str, Any]], tuple[list[Any], dict[str, Any]]]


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
        synonyms: Sequence[str],
        respell: Respell | None,
        unsupported: Sequence[str],
    ) -> None:
        self.name = name
        self.implementation = implementation
        self.samples = samples
        self.aliases = aliases
        self.synonyms = synonyms
        self.respell = respell
        self.unsupported = unsupported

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
    *samples: Sample,
    name: str | None = None,
    aliases: Mapping[str, str] | None = None,
    synonyms: Sequence[str] = (),
    respell: Respell | None = None,
    unsupported: Sequence[str] = (),
) -> Callable[[Implementation], Implementation]:
    """Register a function under its own name, less a trailing underscore.

    `aliases` maps further keywords to parameters. `synonyms` are further names for the function, and `respell`
    admits other forms of call, such as `x.reshape(2, 3)`. `unsupported` names the arguments that NumPy or PyTorch
    takes by position after its own. Subjects see only its own name and signature.
    """

    def register(implementation: Implementation) -> Implementation:
        public = name or implementation.__name__.rstrip("_")
        _ENTRIES[public] = Function(public, implementation, samples, aliases or {}, synonyms, respell, unsupported)
        _SYNONYMS.update(dict.fromkeys(synonyms, public))
        return implementation

    return register


def find(name: str) -> Function | None:
    """Look a function up, importing no more families than that takes."""
    for family in FAMILIES:
        if name in _ENTRIES or name in _SYNONYMS:
            break
        importlib.import_module(f"gaudit.functions.{family}")
    return _ENTRIES.get(_SYNONYMS.get(name, name))


@cache
def all_functions() -> dict[str, Function]:
    """Every function, family by family."""
    for family in FAMILIES:
        importlib.import_module(f"gaudit.functions.{family}")
    order = [f"gaudit.functions.{family}" for family in FAMILIES]
    return dict(sorted(_ENTRIES.items(), key=lambda item: order.index(item[1].implementation.__module__)))
