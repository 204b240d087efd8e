"""Reading the file that describes a framework. What it must hold is a promise, described in docs/adapters.md."""

from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from gaudit.functions.registry import all_functions, find
from gaudit.records.dtypes import DTYPES, INEXACT, Array, widen
from gaudit.records.errors import GauditError, Location, Refusal, SubjectError, Unsupported, did_you_mean
from gaudit.subjects.in_python.user_code import users_frames
from gaudit.subjects.tables.graph_runner import Framework
from gaudit.subjects.tables.twins import accepts, as_named

_TABLES = {
    "DTYPES": "a dict from names such as 'float32' to the framework's dtypes",
    "FUNCTIONS": "a dict from the names of gaudit's functions to the framework's",
}
_FUNCTIONS = {"tensor": ("array", "dtype"), "read": ("tensor",), "vjp": ("function", "inputs", "upstreams")}


class FrameworkFile:
    """The file's three functions, with their answers checked, and its tables as the graph runner wants them."""

    def __init__(self, module: ModuleType) -> None:
        self.module, self.location = module, Location(_shown(Path(str(module.__file__))))
        self.name = Path(self.location.file).name
        self._check_parts()
        self.dtypes: Mapping[str, Any] = module.DTYPES
        self._check_dtypes()
        self._check_entries()
        self.nests = bool(getattr(module, "SECOND_ORDER", False))
        self.framework = Framework(
            name=self.name,
            module=None,
            table=module.FUNCTIONS,
            namespaces=(),
            dtype_named=self.dtype_named,
            tensor_of=lambda values, dtype: self.tensor(np.array(values), self.name_of(dtype)),
            cast=self._cast,
            is_float=lambda tensor: self.name_of(tensor.dtype) in INEXACT,
            promote_types=lambda *dtypes: self.dtype_named(_promoted(*map(self.name_of, dtypes))),
        )

    def dtype_named(self, name: str) -> Any:
        if name not in self.dtypes:
            raise Unsupported(f"{self.name} has no {name}")
        return self.dtypes[name]

    def name_of(self, dtype: Any) -> str:
        for name, each in self.dtypes.items():
            if dtype == each:
                return name
        raise self.mistake(f"a tensor has the dtype {dtype}, which DTYPES does not list")

    def tensor(self, values: Array, name: str) -> Any:
        dtype = self.dtype_named(name)
        try:
            with users_frames():
                made = self.module.tensor(values, dtype)
        except SubjectError as error:  # Not a refusal of the inputs, so it must not satisfy `expect.error`.
            if isinstance(error.__cause__, NotImplementedError):
                raise
            raise self.mistake(f"tensor() cannot make a {name} tensor: {error.message}", error.hint) from error
        if not hasattr(made, "dtype"):
            raise self.mistake(f"tensor() returned {_describe(made)}, which has no .dtype")
        if made.dtype != dtype:
            raise self.mistake(f"tensor() was asked for {name}, and returned a tensor of {made.dtype}")
        return made

    def read(self, tensor: Any) -> Array:
        with users_frames():  # A lazy framework computes only now.
            values = self.module.read(tensor)
        try:
            return widen(np.array(values, order="C"))
        except (Refusal, ValueError, TypeError, RuntimeError):
            raise self.mistake(f"read() returned {_describe(values)}, not an array of numbers") from None

    def vjp(self, function: Callable[..., list[Any]], inputs: list[Any], upstreams: list[Any]) -> list[Any]:
        with users_frames():
            found = self.module.vjp(function, list(inputs), list(upstreams))
        is_right = isinstance(found, list | tuple) and len(found) == len(inputs)
        if not (is_right and all(each is None or hasattr(each, "dtype") for each in found)):
            hint = "return a list with one gradient, or None, for each of the inputs"
            raise self.mistake(f"vjp() returned {_describe(found)} for {len(inputs)} input(s)", hint)
        return list(found)

    def mistake(self, message: str, hint: str | None = None) -> GauditError:
        return GauditError(f"in {self.name}, {message}", self.location, hint)

    def _cast(self, tensor: Any, dtype: Any) -> Any:
        if "cast" not in self.module.FUNCTIONS:
            raise Unsupported(f"{self.name} has no function that matches cast, which this graph's mixed types need")
        return self.module.FUNCTIONS["cast"](tensor, dtype)

    def _check_parts(self) -> None:
        for name, wanted in _TABLES.items():
            if not isinstance(getattr(self.module, name, None), Mapping):
                raise self.mistake(f"{name} is {self._found(name)}", f"it must be {wanted}")
        for name, parameters in _FUNCTIONS.items():
            hint = f"define {name}({', '.join(parameters)})"
            if not callable(function := getattr(self.module, name, None)):
                raise self.mistake(f"{name} is {self._found(name)}", hint)
            if not accepts(function, len(parameters)):
                raise self.mistake(f"{name}() cannot be called with {len(parameters)} argument(s)", hint)

    def _check_dtypes(self) -> None:
        for name in self.dtypes:
            if name not in DTYPES:
                raise self.mistake(f"DTYPES has the unknown name {name!r}", did_you_mean(str(name), DTYPES))

    def _check_entries(self) -> None:
        functions = all_functions()
        for name, entry in self.module.FUNCTIONS.items():
            if name not in functions:
                meant = find(str(name))
                hint = f"gaudit calls it '{meant.name}'" if meant else did_you_mean(str(name), functions)
                raise self.mistake(f"FUNCTIONS has the unknown name {name!r}", hint)
            if not callable(entry):
                raise self.mistake(f"the entry for '{name}' is {_describe(entry)}, which cannot be called")
            try:
                as_named(functions[name], entry)
            except GauditError as error:
                raise self.mistake(error.message, error.hint) from None

    def _found(self, name: str) -> str:
        return _describe(getattr(self.module, name)) if hasattr(self.module, name) else "missing"


@cache
def framework_in(module: ModuleType) -> FrameworkFile:
    return FrameworkFile(module)


def _promoted(first: str, second: str) -> str:
    """The narrowest type that holds both."""
    if first == second:
        return first
    return np.result_type(*(name.replace("bfloat16", "float32") for name in (first, second))).name


def _shown(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _describe(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"a {type(value).__name__} of {len(value)} ({', '.join(type(each).__name__ for each in value[:4])})"
    return "None" if value is None else f"a value of type {type(value).__name__}"
