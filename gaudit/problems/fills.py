"""Generated values: random ones, ramps and expressions, kept inside their range."""

import hashlib
import math
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from gaudit.expressions import evaluate, names_read
from gaudit.functions.complex_tensor import held_constant
from gaudit.records.case import Source, TensorSpec
from gaudit.records.dtypes import COMPLEX, PRECISIONS, Array, Shape, real_dtype, round_to
from gaudit.records.errors import GauditError
from gaudit.records.pairs import as_complex, as_pairs, natural

_DEFAULT_INTEGERS = (0, 9)


def random_kind(spec: TensorSpec) -> str | None:
    """Return `normal` or `uniform` where the spec leaves the values to chance."""
    if spec.fill is None:
        return "uniform" if spec.range else "normal"
    return text if (text := spec.fill.text.strip()) in ("normal", "uniform") else None


def generate(
    spec: TensorSpec,
    stream: str,
    shape: Shape,
    dtype: str,
    params: Mapping[str, Any],
    default_range: tuple[float, float] | None,
) -> Array:
    """Return values that are not yet rounded. Random ones are a function of `stream` alone."""
    if (kind := random_kind(spec)) is None:
        assert spec.fill is not None
        return _evaluate(spec.fill, stream, shape, params, dtype in COMPLEX)
    if dtype in COMPLEX:
        return as_complex(generate(spec, stream, (*shape, 2), COMPLEX[dtype], params, default_range))
    generator = _generator(stream, kind)
    if dtype not in PRECISIONS:
        low, high = inner_ends(spec.range or default_range or _DEFAULT_INTEGERS, dtype)
        return generator.integers(int(low), int(high), shape, endpoint=True)
    if spec.range is None:
        return generator.standard_normal(shape) if kind == "normal" else generator.random(shape)
    low, high = spec.range
    if math.isinf(low) or math.isinf(high):
        normal = generator.standard_normal(shape)
        if low == -high:
            return normal
        return np.asarray(high - abs(normal) if math.isinf(low) else low + abs(normal))
    share = generator.random(shape)
    uniform = np.asarray(low * (1 - share) + high * share)  # Where high - low would overflow, this does not.
    if kind == "uniform":
        return uniform
    normal = generator.standard_normal(shape)
    return np.where((low <= normal) & (normal <= high), normal, uniform)  # Clipping would make ties.


def _generator(stream: str, kind: str) -> "np.random.Generator":
    digest = hashlib.blake2b(f"{stream}/{kind}".encode(errors="backslashreplace"), digest_size=16).digest()
    return np.random.Generator(np.random.PCG64(int.from_bytes(digest)))


def _evaluate(fill: Source, stream: str, shape: Shape, params: Mapping[str, Any], is_complex: bool) -> Array:
    def counting(shape: Shape) -> Array:
        return np.arange(math.prod(shape)).reshape(shape)

    def in_each_part(make: Callable[[Shape], Array]) -> Callable[[], Array]:
        return lambda: as_complex(make((*shape, 2))) if is_complex else make(shape)

    makers: dict[str, Callable[[], Array]] = {
        "i": lambda: counting(shape),
        "normal": in_each_part(lambda shape: _generator(stream, "normal").standard_normal(shape)),
        "uniform": in_each_part(lambda shape: _generator(stream, "uniform").random(shape)),
        "ramp": in_each_part(lambda shape: np.asarray(np.sin(0.37 * counting(shape) + 0.3) * 1.7 + 0.15)),
    }
    if (bare := fill.text.strip()) in makers:
        return makers[bare]()
    # The names that go unused still serve "did you mean", but cost nothing.
    used = names_read(fill)
    scope = {name: held_constant(make()) if name in used else 0 for name, make in makers.items()}
    result, *others = evaluate(fill, {**params, **scope}).outputs.values()
    if others:
        raise GauditError("a fill must give one tensor, not several", fill.locate(1, 0))
    values = natural(result.value, result.shape)
    try:
        return np.broadcast_to(values, shape)
    except ValueError:
        message = f"the fill has shape {list(values.shape)}, which does not broadcast to {list(shape)}"
        raise GauditError(message, fill.locate(1, 0)) from None


def keep_inside(values: Array, ends: tuple[float, float], dtype: str) -> Array:
    """Move rounded values that are outside a range to the nearest inside that the dtype holds."""
    if values.dtype.kind == "c":
        return as_complex(keep_inside(as_pairs(values), ends, real_dtype(dtype)))
    if not ((values < ends[0]) | (values > ends[1])).any():
        return values
    return np.asarray(np.clip(values, *inner_ends(ends, dtype)), values.dtype)


@lru_cache(maxsize=256)
def inner_ends(ends: tuple[float, float], dtype: str) -> tuple[float, float]:
    """Return the least and the greatest value of a dtype inside a range."""
    low, high = ends
    if dtype in PRECISIONS:
        if low == high:
            return (float(round_to(np.asarray(low), dtype)),) * 2
        low, high = _round_up(low, dtype), -_round_up(-high, dtype)
    else:
        least, greatest = integer_limits(dtype)
        low, high = math.ceil(max(low, least)), math.floor(min(high, greatest))
    if low > high:
        raise GauditError(f"{dtype} has no value between {ends[0]:g} and {ends[1]:g}", hint="widen the range")
    return low, high


def integer_limits(dtype: str) -> tuple[int, int]:
    """Return the ends of an integer dtype or bool, as far as int64 holds them."""
    return (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**63 - 1))


def _round_up(value: float, dtype: str) -> float:
    value = max(value, -PRECISIONS[dtype].largest)
    nudge = 0.0
    while (rounded := float(round_to(np.asarray(value + nudge), dtype))) < value:
        nudge = 2 * nudge or value - rounded
    return rounded
