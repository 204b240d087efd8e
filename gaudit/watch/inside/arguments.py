"""The arguments of a call, with a name for each, and with the tensors taken out."""

import inspect
import keyword
import re
import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from gaudit.records.dtypes import INEXACT, real_dtype
from gaudit.watch.inside.ways import spelt

_LONGEST_TRAIT = 60


class Slot:
    """The place of an input among the arguments."""

    def __init__(self, name: str) -> None:
        self.name = name


class Whole(NamedTuple):
    """An argument that holds no input, and that is passed as the very object that it was."""

    argument: Any


class Arguments(NamedTuple):
    positional: tuple[Any, ...]
    keywords: dict[str, Any]
    settings: dict[str, str]  # Those that hold no tensor, spelt briefly.

    def filled(self, tensors: Mapping[str, Any], map_leaves: "MapLeaves") -> tuple[list[Any], dict[str, Any]]:
        """The arguments with these tensors in their slots. Containers are new, as a call may change them."""

        def fill(_: Sequence[Any], leaf: Any) -> Any:
            return tensors[leaf.name] if type(leaf) is Slot else leaf

        def rebuilt(value: Any) -> Any:
            return value.argument if type(value) is Whole else map_leaves(fill, value)

        return list(map(rebuilt, self.positional)), {name: rebuilt(each) for name, each in self.keywords.items()}


# Maps a function of (path, leaf) over whatever nesting a framework knows.
MapLeaves = Callable[[Callable[[Sequence[Any], Any], Any], Any], Any]


def take_apart(
    names: Sequence[str],
    positional: Sequence[Any],
    keywords: Mapping[str, Any],
    map_leaves: MapLeaves,
    is_tensor: Callable[[Any], bool],
) -> tuple[Arguments, dict[str, Any]]:
    """Also return the tensors, by the names of their slots."""
    tensors: dict[str, Any] = {}
    settings: dict[str, str] = {}

    def with_slots(parameter: str, argument: Any) -> Any:
        def slot(path: Sequence[Any], leaf: Any) -> Any:
            if not is_tensor(leaf):
                return leaf
            name = fresh_name(" ".join(map(str, (parameter, *path))), tensors)
            tensors[name] = leaf
            return Slot(name)

        before = len(tensors)
        emptied = map_leaves(slot, argument)
        if len(tensors) > before:
            return emptied
        settings[parameter] = spelt(argument)
        return emptied if type(argument) in (list, dict) else Whole(argument)

    emptied = tuple(with_slots(name, argument) for name, argument in zip(names, positional, strict=True))
    return Arguments(emptied, {name: with_slots(name, each) for name, each in keywords.items()}, settings), tensors


def fresh_name(text: str, taken: Collection[str]) -> str:
    """A name for an input that is an identifier, and that starts with no underscore."""
    name = "_".join(re.findall(r"\w+", unicodedata.normalize("NFKC", text))).lstrip("_")
    name = name if name.isidentifier() else f"x{re.sub(r'[^0-9A-Za-z_]', '', name)}"
    while name in taken or keyword.iskeyword(name):
        name += "_"
    return name


def traits_of(arguments: Arguments, dtypes: Mapping[str, str], varied: Sequence[str]) -> tuple[dict[str, str], str]:
    """Return what may tell this way of calling from others, and the type in which it computes."""
    inexact = list(dict.fromkeys(each for each in dtypes.values() if each in INEXACT))
    wrt = "+".join(varied) if len("+".join(varied)) <= _LONGEST_TRAIT else f"{len(varied)}-inputs"
    traits = {"dtype": "+".join(inexact), **arguments.settings, "wrt": wrt}
    return traits, real_dtype(inexact[0]) if inexact else "float64"


def parameter_names(function: Callable[..., Any], count: int, skip: int = 0) -> list[str]:
    """Name the first `count` positional arguments. `skip` passes over `ctx`."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD][skip:]
    rest = next((each.name for each in parameters if each.kind is each.VAR_POSITIONAL), "x")
    return [*names, *(f"{rest}_{position}" for position in range(count))][:count]
