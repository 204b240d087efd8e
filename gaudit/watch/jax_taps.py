"""Primitives that hand a program's values to Python when, and only when, it differentiates them.

A mark is the identity, and compiles to nothing. Differentiation turns it into a tap, which under `jit` is a callback.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
from jax._src.debugging import debug_effect
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Listener = Callable[..., None]  # Gets the values of arrays.


def mark_inputs(arrays: Sequence[Any], on_varied: Callable[[list[bool]], Listener | None]) -> list[Any]:
    """`on_varied` learns which arrays are differentiated, and says who is to have their values."""
    return list(_inputs.bind(*arrays, to=on_varied))


def mark_output(array: Any, on_upstream: Callable[[], Listener | None]) -> Any:
    return _output.bind(array, to=on_upstream)[0]


def _identity(name: str) -> Primitive:
    primitive = Primitive(name)
    primitive.multiple_results = True
    primitive.def_impl(lambda *arrays, to: arrays)
    primitive.def_abstract_eval(lambda *types, to: types)
    mlir.register_lowering(primitive, lambda context, *arrays, to: arrays)
    batching.primitive_batchers[primitive] = lambda arrays, axes, to: (primitive.bind(*arrays, to=to), axes)
    return primitive


def _is_zero(tangent: Any) -> bool:
    return type(tangent) is ad.Zero


def _send(arrays: Sequence[Any], listener: Listener | None) -> None:
    if listener:
        _tap.bind(*arrays, to=listener)


def _inputs_jvp(primals: Sequence[Any], tangents: Sequence[Any], to: Any) -> Any:
    _send(primals, to([not _is_zero(tangent) for tangent in tangents]))
    return primals, tangents


def _inputs_transpose(cotangents: Sequence[Any], *arrays: Any, to: Any) -> Any:
    """A rule may call a watched function on its tangents."""
    return [each if ad.is_undefined_primal(array) else None for each, array in zip(cotangents, arrays, strict=True)]


def _output_jvp(primals: Sequence[Any], tangents: Sequence[Any], to: Any) -> Any:
    return primals, tangents if _is_zero(tangents[0]) else _output.bind(*tangents, to=to)


def _output_transpose(cotangents: Sequence[Any], array: Any, to: Any) -> Any:
    if not _is_zero(cotangents[0]):
        _send(cotangents, to())
    return cotangents


def _tap_first_member(arrays: Sequence[Any], axes: Sequence[int | None], to: Listener) -> Any:
    """A callback by itself would run once for each member of the batch."""
    if all(axis is None or array.shape[axis] for array, axis in zip(arrays, axes, strict=True)):
        first = partial(jax.lax.index_in_dim, index=0, keepdims=False)
        _send([each if axis is None else first(each, axis=axis) for each, axis in zip(arrays, axes, strict=True)], to)
    return [], []


def _calling_back(*arrays: Any, to: Listener) -> list[Any]:
    jax.debug.callback(to, *arrays)
    return []


def _calling(*arrays: Any, to: Listener) -> list[Any]:
    to(*arrays)
    return []


_inputs, _output, _tap = _identity("gaudit_inputs"), _identity("gaudit_output"), Primitive("gaudit_tap")
ad.primitive_jvps[_inputs], ad.primitive_transposes[_inputs] = _inputs_jvp, _inputs_transpose
ad.primitive_jvps[_output], ad.primitive_transposes[_output] = _output_jvp, _output_transpose

_tap.multiple_results = True
_tap.def_impl(_calling)
_tap.def_effectful_abstract_eval(lambda *types, to: ([], {debug_effect}))
mlir.register_lowering(_tap, mlir.lower_fun(_calling_back, multiple_results=True))
batching.primitive_batchers[_tap] = _tap_first_member
ad.primitive_jvps[_tap] = lambda primals, tangents, to: (_tap.bind(*primals, to=to), [])
