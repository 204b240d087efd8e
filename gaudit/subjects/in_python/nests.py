"""Tensors inside dicts, lists, tuples, dataclasses and JAX pytrees."""

import copy
import dataclasses
import inspect
import sys
from collections import deque
from collections.abc import Callable, Mapping, MutableMapping
from functools import partial
from types import SimpleNamespace
from typing import Any

from gaudit.records.case import DtypeArgument
from gaudit.records.errors import GauditError
from gaudit.subjects.live.tensors import is_inexact, kind_of


def map_with_paths(convert: Callable[[str, Any], Any], value: Any, path: str = "") -> Any:
    """Copy the containers, and convert whatever else they hold. Each leaf comes with its dotted path."""

    def inside(key: object, item: Any) -> Any:
        return map_with_paths(convert, item, f"{path}.{key}" if path else str(key))

    if kind_of(value) or isinstance(value, DtypeArgument):
        return convert(path, value)
    if isinstance(value, MutableMapping):
        items, other = {key: inside(key, item) for key, item in value.items()}, copy.copy(value)
        for key, item in items.items():
            other[key] = item
        return other
    if isinstance(value, SimpleNamespace):
        return SimpleNamespace(**{key: inside(key, item) for key, item in vars(value).items()})
    if isinstance(value, list | tuple | deque):
        parts = list(map(inside, getattr(value, "_fields", range(len(value))), value))
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    if (jax := sys.modules.get("jax")) and value is not None and not jax.tree_util.all_leaves([value]):
        return jax.tree.map_with_path(
            lambda keys, leaf: inside(jax.tree_util.keystr(keys, simple=True, separator="."), leaf), value
        )
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        record = copy.copy(value)
        for field in dataclasses.fields(value):  # Past the guard of a frozen one.
            object.__setattr__(record, field.name, inside(field.name, getattr(value, field.name)))
        return record
    return (
        {key: inside(key, item) for key, item in value.items()} if isinstance(value, Mapping) else convert(path, value)
    )


def map_leaves(convert: Callable[[Any], Any], value: Any) -> Any:
    return map_with_paths(lambda _, leaf: convert(leaf), value)


def leaves_of(value: Any, path: str = "") -> list[tuple[str, Any]]:
    found: list[tuple[str, Any]] = []

    def keep(path: str, leaf: Any) -> Any:
        found.append((path, leaf))
        return leaf

    map_with_paths(keep, value, path)
    return found


def tensors_in(value: Any, path: str = "") -> dict[str, Any]:
    return {path: leaf for path, leaf in leaves_of(value, path) if kind_of(leaf)}


def hidden_tensors(value: Any, path: str, depth: int = 3) -> list[str]:
    """The paths of the floating-point tensors that objects of other kinds hold as attributes."""
    found = []
    for place, leaf in leaves_of(value, path):
        if depth and hasattr(leaf, "__dict__") and not (kind_of(leaf) or callable(leaf) or inspect.ismodule(leaf)):
            found += [name for name, each in tensors_in(vars(leaf), place).items() if is_inexact(each)]
            found += hidden_tensors(vars(leaf), place, depth - 1)
    return found


def scope_of(function: Any) -> dict[str, Any]:
    """What a function reads beside its arguments, by the names that it has for them."""
    if isinstance(function, partial):
        return {
            **scope_of(function.func),
            **{f"argument{at}": each for at, each in enumerate(function.args)},
            **function.keywords,
        }
    if inspect.ismethod(function):
        return {"self": function.__self__}
    if not inspect.isfunction(inner := inspect.unwrap(function)):
        return {} if inner is function else {"function": inner}
    variables = inspect.getclosurevars(inner)
    return {**variables.globals, **variables.nonlocals}


def input_name(path: str) -> str:
    """The name of a tensor in expressions and in reports' keys."""
    return path.replace(".", "_")


class Nest:
    """An argument whose tensors are inputs of the case. It stands among the `args`, and is built anew for each call."""

    def __init__(self, value: Any, path: str) -> None:
        self.value, self.path = value, path
        self.tensors = tensors_in(value, path)
        if len(self.tensors) < sum(bool(kind_of(leaf)) for _, leaf in leaves_of(value)):
            raise GauditError(f"two tensors in '{path}' have the same dotted name", hint="rename one of the keys")

    def build(self, inputs: dict[str, Any]) -> Any:
        """Take its tensors out of `inputs`."""
        return map_with_paths(
            lambda path, leaf: inputs.pop(input_name(path)) if kind_of(leaf) else leaf, self.value, self.path
        )
