"""What people type around the library's functions, such as `x.size(0)` or `F.pad`, in terms of those functions."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

from gaudit.engine import Tensor
from gaudit.engine.memory import reserve_parts
from gaudit.expressions.arguments import describe_value, holds_tensor, literal_tensor
from gaudit.expressions.constants import checked
from gaudit.functions.axes import checked_axis
from gaudit.records.dtypes import Shape
from gaudit.records.errors import Refusal

METHOD = "."


class Instead(NamedTuple):
    """The call of a library function that an idiom stands for."""

    name: str
    args: list[Any]
    keywords: dict[str, Any]


def expand(name: str, args: list[Any], keywords: dict[str, Any], owner: str) -> Any:
    """Return the call to make, or its value if it needs none. `owner` is a library's name, `METHOD` or empty."""
    if (idiom := _BY_OWNER.get(owner, {}).get(name) or _IDIOMS.get(name)) is None:
        return Instead(name, args, keywords)
    try:
        inspect.signature(idiom).bind(*args, **keywords)
        return idiom(*args, **keywords)
    except Refusal as error:
        error.message = f"{name}: {error.message}"
        raise
    except (TypeError, ValueError, OverflowError) as error:
        raise Refusal(f"{name}: {error}") from error


def _instead(name: str, /, *args: Any, **keywords: Any) -> Instead:
    return Instead(name, list(args), keywords)


def _shape(x: Any) -> Shape:
    if (tensor := literal_tensor(x)) is None:
        raise Refusal(f"{describe_value(x)} has no shape")
    return tensor.shape


def _size(x: Any, dim: int | None = None) -> Shape | int:
    shape = _shape(x)
    return shape if dim is None else shape[checked_axis(dim, len(shape))]


def _convert(dtype: str, x: Any) -> Instead:
    return _instead("cast", x, dtype)


def _number(kind: type, x: Any) -> Any:
    if isinstance(x, Tensor):
        raise Refusal("a tensor cannot become a plain number", hint="use cast(x, dtype)")
    return checked(kind(x))


def _array(data: Any, dtype: str | None = None) -> Any:
    if dtype is not None:
        return _convert(dtype, data)
    if isinstance(data, Tensor):
        return data
    return _instead("stack", data) if holds_tensor(data) else _instead("reshape", data, _shape(data))


_IDIOMS: dict[str, Callable[..., Any]] = {
    "len": lambda x: len(x) if isinstance(x, list | tuple) else _size(x, 0),
    "size": _size,
    "dim": lambda x: len(_shape(x)),
    "numel": lambda x: math.prod(_shape(x)),
    "range": partial(_instead, "arange"),
    "float": partial(_number, float),
    "int": partial(_number, int),
    **dict.fromkeys(("array", "asarray", "tensor"), _array),
    **dict.fromkeys(("clone", "contiguous", "copy", "resolve_conj"), lambda x: x),
    "t": lambda x: _instead("transpose", x),
    "view_as": lambda x, other: _instead("reshape", x, _shape(other)),
    "expand_as": lambda x, other: _instead("broadcast_to", x, _shape(other)),
    "clamp_min": lambda x, min: _instead("clip", x, min),
    "clamp_max": lambda x, max: _instead("clip", x, None, max),
}


def _spread(name: str, input: Any, dim: Any = None, unbiased: bool = True, keepdim: bool = False, **more: Any) -> Any:
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    correction = more.pop("correction", None)
    settings = {"axis": dim, "keepdims": keepdim, "ddof": int(unbiased) if correction is None else correction}
    return Instead(name, [input], settings | more)


def _extreme(name: str, *args: Any, **keywords: Any) -> Instead:
    of_two = "other" in keywords or (len(args) == 2 and isinstance(args[1], Tensor))
    return _instead(f"{name}imum" if of_two else name, *args, **keywords)


def _pad(input: Any, pad: list[int], mode: str = "constant", value: Any = None) -> Instead:
    rank = len(_shape(input))
    if len(pad) % 2 or len(pad) > 2 * rank:
        raise Refusal(f"{len(pad)} widths do not make pairs for the last axes of a tensor of rank {rank}")
    pairs = [*zip(pad[::2], pad[1::2], strict=True), *[(0, 0)] * (rank - len(pad) // 2)]
    return _instead("pad", input, pairs[::-1], mode, constant_values=value if mode == "constant" else value or None)


def _split(tensor: Any, split_size_or_sections: int | list[int], dim: int = 0) -> Instead:
    sizes, length = split_size_or_sections, _shape(tensor)[checked_axis(dim, len(_shape(tensor)))]
    if isinstance(sizes, int) and sizes > 0:
        reserve_parts(length // sizes)
        return _instead("split", tensor, list(range(sizes, length, sizes)), dim)
    if isinstance(sizes, int) or sum(sizes) != length or min(sizes) < 0:
        raise Refusal(f"an axis of size {length} cannot be cut into parts of size {sizes}")
    return _instead("split", tensor, list(accumulate(sizes[:-1])), dim)


def _norm(input: Any, p: Any = "fro", dim: Any = None, keepdim: bool = False, **more: Any) -> Instead:
    return Instead("norm", [input], {"p": p, "axis": dim, "keepdims": keepdim} | more)


def _cross(input: Any, other: Any, dim: int | None = None) -> Instead:
    first_of_three = next((axis for axis, size in enumerate(_shape(input)) if size == 3), -1)
    return _instead("cross", input, other, axis=first_of_three if dim is None else dim)


def _another(name: str, hint: str, *args: Any, **keywords: Any) -> Instead:
    raise Refusal(f"PyTorch's function of this name is not supported, and differs from the library's {name}", hint=hint)


# Whoever types `torch.var` means PyTorch's function, although the bare name is NumPy's.
_PYTORCH: dict[str, Callable[..., Any]] = {
    **{name: partial(_spread, name) for name in ("var", "std")},
    **{name: partial(_extreme, name) for name in ("max", "min")},
    "pad": _pad,
    "split": _split,
    "norm": _norm,
    "cross": _cross,
    "median": partial(_instead, "median", lower=True),
    "nonzero": partial(_instead, "nonzero", as_tuple=False),
    "svd": partial(_another, "svd", "write torch.linalg.svd, which gives V transposed"),
    "unfold": partial(_another, "unfold", "write x.unfold(dimension, size, step) for each axis"),
}
_CASTS = {"float": "float32", "int": "int32", **{name: name for name in ("double", "half", "bfloat16", "long", "bool")}}
_CASTS |= {"cfloat": "complex64", "cdouble": "complex128"}
_BY_OWNER: dict[str, dict[str, Callable[..., Any]]] = {
    METHOD: {method: partial(_convert, dtype) for method, dtype in _CASTS.items()},
    **dict.fromkeys(("torch", "F", "nn.functional", "torch.nn.functional"), _PYTORCH),
}
