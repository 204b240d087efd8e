"""The tensors that a call can reach beside its inputs: through a module or another object, a closure or a global."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import torch

from gaudit.watch.inside import places

_MOST_OBJECTS, _MOST_ITEMS, _DEEPEST = 2000, 256, 5


class Reach(NamedTuple):
    tensors: dict[str, torch.Tensor]  # Those of modules, and others that need a gradient, by a path that leads to them.
    modules: list[torch.nn.Module]


def reach_of(roots: Iterable[tuple[str, Any]]) -> Reach:
    """What this misses is found when the call is made again, but by then with the values that it has at the end."""
    found: dict[int, tuple[str, torch.Tensor]] = {}
    modules: list[torch.nn.Module] = []
    pending, seen = deque((path, value, 0) for path, value in roots), set[int]()
    while pending and len(seen) < _MOST_OBJECTS:
        path, value, depth = pending.popleft()
        if type(value) in (type(None), bool, int, float, str) or id(value) in seen:
            continue
        seen.add(id(value))
        if issubclass(type(value), torch.nn.Module):
            modules += value.modules()
            for name, tensor in (*value.named_parameters(path), *value.named_buffers(path)):
                found.setdefault(id(tensor), (name, tensor))
        elif issubclass(type(value), torch.Tensor):
            if value.requires_grad and value.is_leaf:
                found.setdefault(id(value), (path, value))
        elif depth < _DEEPEST:
            pending.extend((inner, each, depth + 1) for inner, each in islice(_held_by(path, value), _MOST_ITEMS))
    return Reach(dict(found.values()), modules)


def _held_by(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    kind = type(value)
    if kind is FunctionType:
        if not places.is_frameworks_own(value):
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                with suppress(ValueError):  # It is empty.
                    yield name, cell.cell_contents
            yield from ((name, value.__globals__.get(name)) for name in value.__code__.co_names)
    elif kind is MethodType:
        yield path, value.__self__
    elif kind is partial:
        yield from ((path, each) for each in (value.func, value.args, value.keywords))
    elif issubclass(kind, dict | list | tuple):
        items = dict.items(value) if issubclass(kind, dict) else enumerate(value)
        yield from ((f"{path}.{key}", each) for key, each in list(islice(items, _MOST_ITEMS)))
    elif not issubclass(kind, type | ModuleType):
        with suppress(AttributeError):
            yield from (
                (f"{path}.{key}", each) for key, each in list(object.__getattribute__(value, "__dict__").items())
            )
