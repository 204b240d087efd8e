"""A live function and live tensors, as the keys of a spec. No framework is imported that the caller has not."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gaudit.records.case import Layout, SubjectKind, SubjectSpec
from gaudit.records.dtypes import PRECISIONS, Array, dtype_named, widen
from gaudit.records.errors import GauditError


def spec_of_call(
    function: Callable[..., Any], positional: Sequence[Any], named: Mapping[str, Any], keys: Mapping[str, Any]
) -> dict[str, Any]:
    names = _parameter_names(function, len(positional))
    given = dict(zip(names, positional, strict=True))
    if repeated := given.keys() & named.keys():
        raise GauditError(f"the input '{min(repeated)}' is given both by position and in 'inputs'")
    # Plain values after the last tensor are settings, which the function must get as they are.
    last_tensor = max((at for at, value in enumerate(positional) if _kind_of(value)), default=len(positional))
    settings = {name: given.pop(name) for name in names[last_tensor + 1 :] if given[name] is not None}
    given |= named

    tensors = [value for value in given.values() if _kind_of(value)]
    kinds = [kind for kind in map(_kind_of, tensors) if kind != "numpy"]
    kind = _kind_of_function(function) or (kinds[0] if kinds else None) or "numpy"
    floats = [dtype for dtype in map(_dtype_of, tensors) if dtype in PRECISIONS]
    some_require_grad = any(getattr(tensor, "requires_grad", False) for tensor in tensors)

    def as_input(value: Any) -> Any:
        if not _kind_of(value):
            return _plain(value)
        tensor = {"value": _to_array(value), "layout": _layout_of(value)}
        if _dtype_of(value) not in PRECISIONS or "dtype" not in keys:
            tensor["dtype"] = _dtype_of(value)
        return tensor | ({"grad": False} if some_require_grad and not getattr(value, "requires_grad", False) else {})

    spec = {key: value if key in ("args", "init") else _plain(value) for key, value in keys.items()}
    spec |= {"inputs": {name: as_input(value) for name, value in given.items()}, "subject": SubjectSpec(kind, function)}
    if settings:
        spec["args"] = settings | dict(spec.get("args", {}))
    if callable(reference := keys.get("reference")):
        spec["reference"] = SubjectSpec("torch", reference)
    if floats:
        spec.setdefault("dtype", floats[0])
    devices = [str(tensor.device) for tensor in tensors if _kind_of(tensor) == "torch" and tensor.device.type != "cpu"]
    return {"device": devices[0], **spec} if devices else spec


def _parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    owner = getattr(function, "__self__", None) if getattr(function, "__name__", "") == "apply" else function
    has_forward = _kind_of_function(function) == "torch" and hasattr(owner, "forward")
    try:
        parameters = list(inspect.signature(owner.forward if owner and has_forward else function).parameters.values())
    except (TypeError, ValueError):  # A built-in.
        parameters = []
    names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    if has_forward and isinstance(
        owner, type
    ):  # Its first parameter is `self` or `ctx`, unless the context is set up apart.
        names = names[0 if "setup_context" in vars(owner) else 1 :]
    if not names and count == 1:
        return ["x"]
    return [*names, *(f"x{position}" for position in range(len(names), count))][:count]


def _kind_of_function(function: Callable[..., Any]) -> SubjectKind | None:
    owner = getattr(function, "__self__", function)
    bases = {base.__module__.partition(".")[0] for base in (owner if isinstance(owner, type) else type(owner)).__mro__}
    return "torch" if "torch" in bases else "jax" if bases & {"jax", "jaxlib"} else None


def _kind_of(value: Any) -> SubjectKind | None:
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        return "torch"
    if (jax := sys.modules.get("jax")) and isinstance(value, jax.Array):
        return "jax"
    return "numpy" if isinstance(value, np.ndarray | np.generic) else None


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

    axes = range(tensor.ndim)
    if is_dense(axes):
        return "contiguous"
    if tensor.ndim > 2 and is_dense([0, *axes[2:], 1]):
        return "channels-last"
    return (
        "transposed"
        if is_dense(axes[::-1]) or (tensor.ndim > 2 and is_dense([*axes[:-2], axes[-1], axes[-2]]))
        else "strided"
    )


def _plain(value: Any) -> Any:
    """Turn the tensors and dtypes anywhere inside a key's value into what a spec holds."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if _kind_of(value):
        return _to_array(value)
    if isinstance(value, np.dtype | type):
        return np.dtype(value).name
    return str(value) if type(value).__module__ == "torch" else value
