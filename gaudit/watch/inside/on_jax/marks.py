"""A primitive that hands a call's values to Python when, and only when, the program differentiates it.

A mark returns its first operands as they are, and only observes the others. On values it compiles to nothing.
Differentiation puts another on their tangents, and transposition one on the cotangents, which calls back. It declares
no effect, so that JAX treats a program with marks as it treats one without.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import Any, NamedTuple, TypeAlias

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from gaudit.watch.inside.on_jax import internals

Axes: TypeAlias = tuple[tuple[int | None, ...], ...]  # For each `vmap` around the call, the axis of each operand.
Listener: TypeAlias = Callable[..., None]  # Gets the values of the observed arrays.


class Taps(NamedTuple):
    forward: Listener | None  # In forward mode, it gets the mark's operands.
    backward: Callable[[Sequence[int]], Listener] | None  # Told which have a cotangent, it gets those and the operands.
    on_use: Callable[[], None] = lambda: None  # Told when a program that may run needs the derivative.
    on_event: Callable[[str], None] = lambda _: None  # Told if that is "differentiated" again, or "mapped".


# Learns which of the arrays are differentiated, and says who is to have their values.
OnDifferentiation: TypeAlias = Callable[[Sequence[Any], Sequence[bool], Axes], Taps | None]


def mark(arrays: Sequence[Any], observed: Sequence[Any], to: OnDifferentiation) -> list[Any]:
    return list(_values.bind(*arrays, *observed, count=len(arrays), to=to, axes=()))


def _identity(name: str) -> Primitive:
    def listener_of(to: Any) -> Listener | None:
        return to.forward if isinstance(to, Taps) else None

    def run(*operands: Any, count: int, to: Any, **_: Any) -> Sequence[Any]:
        if listener := listener_of(to):
            listener(*operands[count:])
        return list(operands[:count])

    def lower(context: Any, *operands: Any, count: int, to: Any, **_: Any) -> Any:
        if isinstance(to, Taps):
            to.on_use()
        if not (listener := listener_of(to)) or internals.is_for_export(context):
            return operands[:count]

        def calling_back(*arrays: Any) -> Sequence[Any]:
            jax.debug.callback(listener, *arrays[count:])
            return arrays[:count]

        return mlir.lower_fun(calling_back, multiple_results=True)(context, *operands)

    primitive = Primitive(name)
    primitive.multiple_results = True
    primitive.def_impl(run)
    primitive.def_abstract_eval(lambda *types, count, **_: list(types[:count]))
    mlir.register_lowering(primitive, lower)
    ad.primitive_jvps[primitive] = partial(_passing_tangents, primitive)
    ad.primitive_transposes[primitive] = _passing_cotangents
    return primitive


def _is_zero(tangent: Any) -> bool:
    return type(tangent) is ad.Zero


def _passing_tangents(primitive: Primitive, primals: Any, tangents: Any, *, count: int, **params: Any) -> Any:
    params["to"].on_event("differentiated")
    return primitive.bind(*primals, count=count, **params), list(tangents[:count])


def _passing_cotangents(cotangents: Sequence[Any], *operands: Any, count: int, **_: Any) -> list[Any]:
    """A rule may call a watched function on its tangents."""
    padded = [*cotangents, *[None] * (len(operands) - count)]
    return [each if ad.is_undefined_primal(operand) else None for each, operand in zip(padded, operands, strict=True)]


def _replacing(values: Sequence[Any], positions: Sequence[int], others: Sequence[Any]) -> list[Any]:
    replacements = dict(zip(positions, others, strict=True))
    return [replacements.get(position, each) for position, each in enumerate(values)]


def _differentiate(primals: Any, tangents: Any, *, count: int, to: OnDifferentiation, axes: Axes) -> Any:
    varied = [position for position in range(count) if not _is_zero(tangents[position])]
    taps = to(primals, [not _is_zero(each) for each in tangents], axes) if varied else None
    if taps is None:
        return list(primals[:count]), list(tangents[:count])
    marked = _tangents.bind(*(tangents[at] for at in varied), *primals, count=len(varied), to=taps, of=tuple(varied))
    return list(primals[:count]), _replacing(tangents[:count], varied, marked)


def _transpose(cotangents: Sequence[Any], *operands: Any, count: int, to: Taps, of: tuple[int, ...]) -> list[Any]:
    fed = [at for at in range(count) if not _is_zero(cotangents[at])]
    if fed:
        to.on_use()
    if fed and to.backward and not any(map(ad.is_undefined_primal, operands[count:])):
        arrays, listener = [cotangents[at] for at in fed], to.backward([of[at] for at in fed])
        marked = _cotangents.bind(*arrays, *arrays, *operands[count:], count=len(fed), to=to._replace(forward=listener))
        cotangents = _replacing(cotangents, fed, marked)
    return _passing_cotangents(cotangents, *operands, count=count)


def _keep_the_batch(operands: Any, dimensions: Any, *, count: int, to: Any, axes: Axes) -> Any:
    """The program differentiates the whole batch, so that is the call."""
    return _values.bind(*operands, count=count, to=to, axes=(*axes, tuple(dimensions))), dimensions[:count]


def _first_member(primitive: Primitive, operands: Any, dimensions: Any, *, count: int, to: Any, **params: Any) -> Any:
    """The program differentiates each member of the batch by itself, so one of them serves."""
    pairs = list(zip(operands[count:], dimensions[count:], strict=True))
    if any(axis is not None and not array.shape[axis] for array, axis in pairs):
        return operands[:count], dimensions[:count]
    first = [each if axis is None else jax.lax.index_in_dim(each, 0, axis, keepdims=False) for each, axis in pairs]
    if any(
        axis is not None for _, axis in pairs[count if primitive is _cotangents else 0 :]
    ):  # Else only the upstreams or tangents differ.
        to.on_event("mapped")
    to = to._replace(backward=None)  # Its cotangents would be those of the batch.
    return primitive.bind(*operands[:count], *first, count=count, to=to, **params), dimensions[:count]


_values, _tangents, _cotangents = (_identity(f"gaudit_{each}") for each in ("values", "tangents", "cotangents"))
ad.primitive_jvps[_values] = _differentiate
ad.primitive_transposes[_tangents] = _transpose
batching.primitive_batchers[_values] = _keep_the_batch
batching.primitive_batchers[_tangents] = partial(_first_member, _tangents)
batching.primitive_batchers[_cotangents] = partial(_first_member, _cotangents)
internals.keep_known_operands_known(_values, lambda *operands, count, **_: operands[:count])
# Else it would keep dead code alive, whose transposition JAX may refuse.
internals.drop_unused_operands(
    _tangents, lambda used, to, of, **_: {"count": sum(used), "to": to, "of": (*compress(of, used),)}
)
