"""Matching a call's arguments to a function's parameters, and converting each to its annotation."""

import inspect
import types
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, Union, get_args, get_origin

import numpy as np

from gaudit.engine import Tensor
from gaudit.engine.memory import reserve_parts
from gaudit.functions.complex_tensor import Complex, held_constant, holds_complex, unheld
from gaudit.functions.registry import Function
from gaudit.records.dtypes import COMPLEX, dtype_named
from gaudit.records.errors import Refusal, did_you_mean

_MISFIT = object()
_TENSORS = Sequence[Tensor]
# Keywords of NumPy and PyTorch that are not supported, except at the value at which they do nothing.
_IDLE = {
    **dict.fromkeys(("out", "dtype", "device", "reduce")),
    **dict.fromkeys(("inplace", "sparse", "sparse_grad", "requires_grad"), False),
    **dict.fromkeys(("where", "left"), True),
    "order": "C",
}
_NOUNS = {Tensor: "a tensor", int: "an integer", float: "a number", bool: "True or False", str: "a string"}


def bind(function: Function, args: Sequence[Any], keywords: dict[str, Any]) -> dict[str, Any]:
    """Return every parameter's argument by name, defaults included."""
    if function.respell:
        args, keywords = function.respell(list(args), keywords)
    parameters = function.signature.parameters
    positional = [each for each in parameters.values() if each.kind is not each.KEYWORD_ONLY]
    last = len(positional) - 1
    if positional[last].kind is inspect.Parameter.VAR_POSITIONAL:
        args = [*args[:last], list(args[last:])] if len(args) >= last else args
    names = [*(each.name for each in positional), *function.unsupported]
    if len(args) > len(names):
        raise Refusal(f"takes at most {len(names)} arguments by position ({', '.join(names)}), not {len(args)}")
    given = {}
    for keyword, arg in [*zip(names, args, strict=False), *keywords.items()]:
        if (name := function.keywords.get(keyword)) is None:
            if keyword in _IDLE and arg == _IDLE[keyword]:
                continue
            raise Refusal(f"the argument '{keyword}' is not supported", hint=did_you_mean(keyword, parameters))
        if name in given:
            raise Refusal(f"the argument '{name}' is given twice")
        given[name] = arg
    for name, parameter in parameters.items():
        if name not in given and parameter.default is parameter.empty:
            raise Refusal(f"the argument '{name}' is missing")
    return {name: given.get(name, parameter.default) for name, parameter in parameters.items()}


def regroup(function: Function, arguments: dict[str, Any], call: Callable[..., Tensor]) -> dict[str, Any]:
    """As NumPy does, stack a list of tensors where one is wanted, and take a tensor's rows where a list is."""
    parameters = function.signature.parameters
    return {name: _regrouped(arguments[name], _annotation(each), call) for name, each in parameters.items()}


def _regrouped(value: Any, annotation: Any, call: Callable[..., Tensor]) -> Any:
    if isinstance(value, Tensor):
        if not value.ndim or annotation != _TENSORS:
            return value
        reserve_parts(value.shape[0])
        return [call("getitem", value, row) for row in range(value.shape[0])]
    if not isinstance(value, list | tuple):
        return value
    if annotation == _TENSORS:
        return type(value)(_regrouped(item, Tensor, call) for item in value)
    return call("stack", value) if annotation in (Tensor, Tensor | None) and holds_tensor(value) else value


def _annotation(parameter: inspect.Parameter) -> Any:
    starred = parameter.kind is parameter.VAR_POSITIONAL
    return types.GenericAlias(Sequence, parameter.annotation) if starred else parameter.annotation


def convert(function: Function, arguments: dict[str, Any]) -> dict[str, Any]:
    converted = {}
    for name, parameter in function.signature.parameters.items():
        value = arguments[name]
        if value is not parameter.default or isinstance(value, int | float):
            annotation = _annotation(parameter)
            if (value := _fit(value, annotation)) is _MISFIT:
                raise Refusal(f"'{name}' must be {_describe(annotation)}, not {describe_value(arguments[name])}")
        converted[name] = value
    return converted


def invoke(function: Function, converted: dict[str, Any]) -> Any:
    dtype = converted.get("dtype")
    if holds_complex([*converted.values()]) or (isinstance(dtype, str) and dtype_named(dtype) in COMPLEX):
        from gaudit.functions.complex_forms import call_with_complex

        return call_with_complex(function.name, partial(_apply, function), converted)
    return _apply(function, **converted)


def _apply(function: Function, /, **converted: Any) -> Any:
    args: list[Any] = []
    keywords = {}
    for name, parameter in function.signature.parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY:
            keywords[name] = converted[name]
        else:
            args.extend(converted[name] if parameter.kind is parameter.VAR_POSITIONAL else [converted[name]])
    return function.implementation(*args, **keywords)


def literal_tensor(value: Any) -> Tensor | None:
    """Return a tensor, a number or a nested list of numbers as a tensor, and anything else as None."""
    if isinstance(value, Tensor):
        return value
    if not isinstance(value, int | float | complex | list | tuple) or holds_tensor(value):
        return None
    try:
        array = np.asarray(value)
        if array.dtype.kind in "Ou" and all(isinstance(item, int | float) for item in array.astype(object).flat):
            array = array.astype(float)  # Integers beyond int64.
        return unheld(held_constant(array))
    except (ValueError, Refusal):
        return None


def holds_tensor(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(holds_tensor, value))
    return isinstance(value, Tensor)


def describe_value(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"a {'complex ' * isinstance(value, Complex)}tensor of shape {list(value.shape)}"
    text = "a list that holds tensors" if holds_tensor(value) else repr(value)
    return text if len(text) <= 40 else f"{text[:37]}..."


def _fit(value: Any, annotation: Any) -> Any:
    if annotation is Any:
        return value
    if annotation is Tensor:
        return _MISFIT if (tensor := literal_tensor(value)) is None else tensor
    origin, options = get_origin(annotation), get_args(annotation)
    if origin is Union or origin is types.UnionType:
        if isinstance(value, Tensor) and Tensor in options:
            return value
        plain_first = sorted(options, key=lambda option: option is Tensor)
        return next((fitted for option in plain_first if (fitted := _fit(value, option)) is not _MISFIT), _MISFIT)
    if isinstance(value, Tensor) and (value.graph is None or not value.is_float) and Tensor not in options:
        value = value.settle().tolist()  # It has no gradient to lose, so it can stand for a setting.
    if origin is Literal:
        return value if isinstance(value, int | float | str | None) and value in options else _MISFIT
    if origin is Sequence:
        items = [_fit(item, options[0]) for item in value] if isinstance(value, list | tuple) else [_MISFIT]
        return _MISFIT if any(item is _MISFIT for item in items) else tuple(items)
    if annotation is bool:
        return bool(value) if isinstance(value, int) and value in (0, 1) else _MISFIT
    if isinstance(value, bool) and annotation is int:
        return _MISFIT
    return value if isinstance(value, int | float if annotation is float else annotation or type(None)) else _MISFIT


def _describe(annotation: Any) -> str:
    origin, options = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return " or ".join(map(repr, options))
    if origin is Sequence:
        return f"a list in which each is {_describe(options[0])}"
    return " or ".join(map(_describe, options)) if options else _NOUNS.get(annotation, "None")
