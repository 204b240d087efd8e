"""One entry for each function. It feeds the expression interpreter, `gaudit ops`, the docs and the tests."""

import importlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import cache, cached_property
from typing import Any, NamedTuple, TypeAlias, TypeVar

from gaudit.engine import Tensor
from gaudit.records.dtypes import Shape

# Each module of this package that registers functions, and the heading that they are listed under.
FAMILIES = {
    "operators": "Operators",
    "elementwise": "Elementwise",
    "piecewise": "Elementwise",
    "special": "Special functions",
    "activations": "Activations",
    "reductions": "Reductions and scans",
    "norms": "Reductions and scans",
    "scans": "Reductions and scans",
    "quantiles": "Reductions and scans",
    "constants": "Constants",
    "shapes": "Shape",
    "padding": "Shape",
    "subscripts": "Indexing",
    "indexing": "Indexing",
    "linalg": "Linear algebra",
    "decompositions": "Linear algebra",
    "einsum": "Linear algebra",
    "complex_numbers": "Complex numbers",
    "fourier": "Complex numbers",
    "convolution": "Convolution",
    "pooling": "Pooling",
    "resampling": "Resampling",
    "normalization": "Normalization",
    "attention": "Attention",
    "losses": "Losses",
    "class_losses": "Losses",
    "ctc": "Losses",
}
_MODULES = [f"{__package__}.{module}" for module in FAMILIES]
_UNIVERSAL_ALIASES = {"dim": "axis", "axis": "dim", "keepdim": "keepdims", "keepdims": "keepdim"}
_ENTRIES: dict[str, "Function"] = {}
_SYNONYMS: dict[str, str] = {}

# The case's dtype, for the few defaults that depend on it. The engine itself always computes in float64.
working_dtype: ContextVar[str] = ContextVar("working_dtype", default="float64")

Implementation = TypeVar("Implementation", bound=Callable[..., Any])
Spelling: TypeAlias = tuple[list[Any], dict[str, Any]]  # A call's arguments by position, and by keyword.
# Rewrites a call from another library's spelling to that of the function's own signature.
Respell: TypeAlias = Callable[[list[Any], dict[str, Any]], Spelling]
# The same function on a framework's operators, by the name of the framework's module. None says that there is none.
Twins: TypeAlias = Mapping[str, Callable[..., Any] | None]
# Calls a library function by name, and lists the call for the frameworks.
Caller: TypeAlias = Callable[..., Tensor]
# Takes a `Caller` and a framework's results, and gives those that the engine would.
Convention: TypeAlias = Callable[..., tuple[Tensor, ...]]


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
        implementation: Callable[..., Any],
        *,
        name: str,
        samples: tuple[Sample, ...],
        aliases: Mapping[str, str],
        synonyms: Sequence[str],
        respell: Respell | None,
        unsupported: Sequence[str],
        selectors: Sequence[str],
        twins: Twins,
        convention: Convention | None,
    ) -> None:
        self.name = name
        self.implementation = implementation
        self.samples = samples
        self.aliases = aliases
        self.synonyms = synonyms
        self.respell = respell
        self.unsupported = unsupported
        self.selectors = selectors
        self.twins = twins
        self.convention = convention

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
        for_first = dict.fromkeys(("x", "a", "input"), next(iter(parameters)))
        own = {name: name for name in parameters}
        known = {alias: name for alias, name in _UNIVERSAL_ALIASES.items() if name in parameters}
        return {**for_first, **known, **self.aliases, **own}

    def defaults_among(self, arguments: Mapping[str, Any]) -> list[str]:
        """The names of the arguments that have their default values."""
        parameters = self.signature.parameters
        return [name for name, value in arguments.items() if _as_list(value) == _as_list(parameters[name].default)]


def _as_list(value: Any) -> Any:
    return list(value) if type(value) is tuple else value


def function(
    *samples: Sample,
    name: str | None = None,
    aliases: Mapping[str, str] | None = None,
    synonyms: Sequence[str] = (),
    respell: Respell | None = None,
    unsupported: Sequence[str] = (),
    selectors: Sequence[str] = (),
    twins: Twins | None = None,
    convention: Convention | None = None,
) -> Callable[[Implementation], Implementation]:
    """Register a function under its own name, less a trailing underscore.

    `aliases` maps further keywords to parameters. `synonyms` are further names for the function, and `respell`
    admits other forms of call, such as `x.reshape(2, 3)`. `unsupported` names the arguments that NumPy or PyTorch
    takes by position after its own. Subjects see only its own name and signature.

    The last three are for PyTorch and JAX. `selectors` are tensor arguments that must keep their own dtype, such as
    class labels. One of the `twins` takes the framework's module, and then the function's arguments. Where the
    results are not unique, a `convention` turns any right ones into the engine's, by further calls.
    """

    def register(implementation: Implementation) -> Implementation:
        public = name or implementation.__name__.rstrip("_")
        _ENTRIES[public] = Function(
            implementation,
            name=public,
            samples=samples,
            aliases=aliases or {},
            synonyms=synonyms,
            respell=respell,
            unsupported=unsupported,
            selectors=selectors,
            twins=twins or {},
            convention=convention,
        )
        _SYNONYMS.update(dict.fromkeys(synonyms, public))
        return implementation

    return register


def find(name: str) -> Function | None:
    """Look a function up, importing no more families than that takes."""
    for module in _MODULES:
        if name in _ENTRIES or name in _SYNONYMS:
            break
        importlib.import_module(module)
    return _ENTRIES.get(_SYNONYMS.get(name, name))


@cache
def all_functions() -> dict[str, Function]:
    """Every function, family by family."""
    for module in _MODULES:
        importlib.import_module(module)
    ordered = sorted(_ENTRIES.values(), key=lambda entry: _MODULES.index(entry.implementation.__module__))
    return {entry.name: entry for entry in ordered}
