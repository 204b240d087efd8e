"""A live function and live tensors, as the keys of a spec. No framework is imported that the caller has not."""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gaudit.records.case import Layout, SubjectKind, SubjectSpec
from gaudit.records.dtypes import PRECISIONS, Array, dtype_named, widen
from gaudit.records.errors import GauditError

_PASSED_AS_THEY_ARE = ("args", "init")


def name_of(function: Callable[..., Any]) -> str:
    owner = _owner(function)
    return getattr(owner, "__name__", type(owner).__name__)


def spec_of_call(
    function: Callable[..., Any], positional: Sequence[Any], named: Mapping[str, Any], keys: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the spec that audits `function(*positional, *named.values())`, with the further `keys`."""
    if not callable(function):
        raise GauditError(f"the first argument must be the function to audit, not a {type(function).__name__}")
    if "subject" in keys:
        raise GauditError("the function is the subject, so 'subject' cannot be given as well")
    names = _parameter_names(function, len(positional))
    inputs, settings = _sort_arguments(function, dict(zip(names, positional, strict=True)), named)
    tensors = [value for value in inputs.values() if _kind_of(value)]
    # PyTorch's users mark the tensors that they differentiate. Where none is marked, all are meant.
    is_marked = any(map(_requires_grad, tensors))

    def as_input(value: Any) -> Any:
        if not _kind_of(value):
            return _plain(value)
        tensor = {
            "value": _to_array(value),
            "layout": _layout_of(value),
            "grad": _requires_grad(value) or not is_marked,
        }
        is_converted = "dtype" in keys and _dtype_of(value) in PRECISIONS
        return tensor if is_converted else tensor | {"dtype": _dtype_of(value)}

    spec = _implied_keys(tensors)
    spec |= {key: value if key in _PASSED_AS_THEY_ARE else _plain(value) for key, value in keys.items()}
    spec["inputs"] = {name: as_input(value) for name, value in inputs.items()}
    if _kind_of(keys.get("upstream")):
        spec["upstream"] = {"value": spec["upstream"], "layout": _layout_of(keys["upstream"])}
    if settings:
        spec["args"] = settings | dict(keys.get("args") or {})

    # Settings travel as keywords, which will not do for one that comes before an input, or for a built-in.
    is_misplaced = names[len(names) - len(settings) :] != list(settings) or not _positional_parameters(function)

    def arranged(target: Callable[..., Any]) -> Callable[..., Any]:
        return _by_position(target, names) if settings and is_misplaced and not _has_forward(target) else target

    spec["subject"] = SubjectSpec(_framework_of(function, tensors), arranged(function))
    if callable(reference := keys.get("reference")):
        spec["reference"] = SubjectSpec("torch", arranged(reference))
    return spec


def _sort_arguments(
    function: Callable[..., Any], given: Mapping[str, Any], named: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the inputs, and the settings: plain values beside tensors, which the function gets as they are."""
    if repeated := given.keys() & named.keys():
        raise GauditError(f"the input '{min(repeated)}' is given both by position and in 'inputs'")
    for name, value in given.items():
        if isinstance(value, list | tuple) and any(_kind_of(item) and item.ndim for item in value):
            hint = "wrap the function in one that takes each tensor as an argument of its own"
            raise GauditError(f"the input '{name}' is a {type(value).__name__} of tensors", hint=hint)
    has_tensors = any(map(_kind_of, given.values()))
    settings = {name: value for name, value in given.items() if has_tensors and _is_setting(value)}
    inputs = {name: value for name, value in {**given, **named}.items() if name not in settings}
    in_order = [name for name in _parameter_names(function, len(given) + len(named)) if name not in settings]
    return {name: inputs[name] for name in (in_order if inputs.keys() == set(in_order) else inputs)}, settings


def _is_setting(value: Any) -> bool:
    """None is an absent tensor, and a mapping may describe one as a spec does."""
    describes_tensor = isinstance(value, Mapping) and bool(value.keys() & {"value", "shape", "file"})
    return not (value is None or _kind_of(value) or describes_tensor)


def _by_position(function: Callable[..., Any], names: Sequence[str]) -> Callable[..., Any]:
    def call(*inputs: Any, **keywords: Any) -> Any:
        remaining = iter(inputs)
        positional = [keywords.pop(name) if name in keywords else next(remaining) for name in names]
        return function(*positional, *remaining, **keywords)

    return call


def _implied_keys(tensors: Sequence[Any]) -> dict[str, Any]:
    """The dtype of the first floating-point tensor, and the device of the first that is not on the CPU."""
    dtypes = [dtype for dtype in map(_dtype_of, tensors) if dtype in PRECISIONS]
    devices = [str(each.device) for each in tensors if _kind_of(each) == "torch" and each.device.type != "cpu"]
    return {key: found[0] for key, found in (("dtype", dtypes), ("device", devices)) if found}


def _owner(function: Callable[..., Any]) -> Any:
    """The `autograd.Function` behind its `apply`, or the function inside a `partial`."""
    if isinstance(function, functools.partial):
        return _owner(function.func)
    return getattr(function, "__self__", function) if getattr(function, "__name__", "") == "apply" else function


def _has_forward(function: Callable[..., Any]) -> bool:
    """Whether it is a module or an `autograd.Function`."""
    owner = _owner(function)
    return _framework_behind(owner) == "torch" and hasattr(owner, "forward")


def _parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    names = _positional_parameters(function)
    if not names and count == 1:
        return ["x"]
    return [*names, *(f"x{position}" for position in range(len(names), count))][:count]


def _positional_parameters(function: Callable[..., Any]) -> list[str]:
    owner, has_forward = _owner(function), _has_forward(function)
    try:
        parameters = list(inspect.signature(owner.forward if has_forward else function).parameters.values())
    except (TypeError, ValueError):  # A built-in.
        return []
    if has_forward and isinstance(owner, type) and not _sets_up_context_apart(owner):
        parameters = parameters[1:]  # `self` or `ctx`.
    return [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]


def _sets_up_context_apart(owner: type) -> bool:
    inherited = sys.modules["torch"].autograd.Function.setup_context
    return getattr(owner, "setup_context", inherited) is not inherited


def _framework_of(function: Callable[..., Any], tensors: Sequence[Any]) -> SubjectKind:
    kinds = (_framework_behind(_owner(function)), *map(_kind_of, tensors))
    return next((kind for kind in kinds if kind and kind != "numpy"), "numpy")


def _framework_behind(owner: object) -> SubjectKind | None:
    """The framework of whose classes this is a subclass or an instance."""
    bases = (owner if isinstance(owner, type) else type(owner)).__mro__
    packages = {base.__module__.partition(".")[0] for base in bases}
    if "torch" in packages:
        return "torch"
    return "jax" if packages & {"jax", "jaxlib"} else None


def _kind_of(value: Any) -> SubjectKind | None:
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        return "torch"
    if (jax := sys.modules.get("jax")) and isinstance(value, jax.Array):
        return "jax"
    return "numpy" if isinstance(value, np.ndarray | np.generic) else None


def _requires_grad(tensor: Any) -> bool:
    return bool(getattr(tensor, "requires_grad", False))


def _dtype_of(tensor: Any) -> str:
    return dtype_named(getattr(tensor.dtype, "name", None) or str(tensor.dtype))


def _to_array(tensor: Any) -> Array:
    if _kind_of(tensor) == "torch":
        tensor = tensor.detach().cpu()
        tensor = (tensor.double() if tensor.is_floating_point() else tensor).numpy()
    return np.array(widen(np.asarray(tensor)), order="C")


def _layout_of(tensor: Any) -> Layout:
    """The nearest of the layouts that a spec can name."""
    if _kind_of(tensor) == "jax" or not tensor.ndim:
        return "contiguous"

    def is_dense(order: Sequence[int]) -> bool:
        if _kind_of(tensor) == "torch":
            return bool(tensor.permute(*order).is_contiguous())
        return bool(tensor.transpose(order).flags.c_contiguous)

    axes = list(range(tensor.ndim))
    if is_dense(axes):
        return "contiguous"
    if tensor.ndim > 2 and is_dense([0, *axes[2:], 1]):
        return "channels-last"
    last_two_swapped = [*axes[:-2], *reversed(axes[-2:])]
    return "transposed" if is_dense(axes[::-1]) or is_dense(last_two_swapped) else "strided"


def _plain(value: Any) -> Any:
    """Turn the tensors and dtypes anywhere inside a key's value into what a spec holds."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    if _kind_of(value):
        return _to_array(value)
    if isinstance(value, type) and _framework_behind(value) == "torch":  # A `reference` that is a module's class.
        return value
    if isinstance(value, np.dtype | type):
        return np.dtype(value).name
    return str(value) if type(value).__module__ == "torch" else value
