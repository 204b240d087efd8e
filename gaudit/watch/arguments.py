"""The arguments of a call, with a name for each, and with the tensors taken out."""

import inspect
import keyword
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from gaudit.watch.ways import spelt


class Slot:
    """The place of an input among the arguments."""

    def __init__(self, name: str) -> None:
        self.name = name


class Arguments(NamedTuple):
    positional: tuple[Any, ...]
    keywords: dict[str, Any]
    tensors: dict[str, Any]  # By the names of their slots.
    settings: dict[str, str]


# Maps a function of (path, leaf) over whatever nesting a framework knows.
MapLeaves = Callable[[Callable[[Sequence[Any], Any], Any], Any], Any]


def take_apart(
    names: Sequence[str],
    positional: Sequence[Any],
    keywords: Mapping[str, Any],
    map_leaves: MapLeaves,
    is_tensor: Callable[[Any], bool],
) -> Arguments:
    tensors: dict[str, Any] = {}
    settings: dict[str, str] = {}

    def with_slots(parameter: str, argument: Any) -> Any:
        def slot(path: Sequence[Any], leaf: Any) -> Any:
            if not is_tensor(leaf):
                return leaf
            name = "_".join(re.findall(r"\w+", " ".join(map(str, (parameter, *path))), re.ASCII)) or "x"
            while name in tensors or keyword.iskeyword(name):
                name += "_"
            tensors[name] = leaf
            return Slot(name)

        before = len(tensors)
        emptied = map_leaves(slot, argument)
        if len(tensors) > before:
            return emptied
        settings[parameter] = spelt(argument)
        return argument

    emptied = tuple(with_slots(name, argument) for name, argument in zip(names, positional, strict=True))
    return Arguments(emptied, {name: with_slots(name, each) for name, each in keywords.items()}, tensors, settings)


def parameter_names(function: Callable[..., Any], count: int, skip: int = 0) -> list[str]:
    """Name the first `count` positional arguments. `skip` passes over `ctx`."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD][skip:]
    rest = next((each.name for each in parameters if each.kind is each.VAR_POSITIONAL), "x")
    return [*names, *(f"{rest}_{position}" for position in range(count))][:count]
