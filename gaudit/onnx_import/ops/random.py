"""Random operators. Each draws once, from the case's seed and its own name, and the draw is a constant."""

from gaudit.engine import Tensor, as_tensor
from gaudit.engine.choices import argmax
from gaudit.engine.elementwise import where
from gaudit.engine.memory import reserve
from gaudit.engine.movement import broadcast_to
from gaudit.onnx_import.numbers import as_kind, in_type
from gaudit.onnx_import.registry import operator
from gaudit.onnx_import.tensors import dtype_or
from gaudit.onnx_import.values import Context, Ints, Typed
from gaudit.records.dtypes import Array
from gaudit.records.errors import Refusal


def _drawn(values: Array, dtype: str) -> Typed:
    return Typed(as_tensor(in_type(values, dtype)), dtype)


@operator("RandomNormal")
def random_normal(
    *, shape: Ints, dtype: int = 0, mean: float = 0.0, scale: float = 1.0, seed: float = 0.0, context: Context
) -> Typed:
    reserve(shape)
    return _drawn(context.random().normal(mean, scale, shape), dtype_or(dtype, "float32"))


@operator("RandomUniform")
def random_uniform(
    *, shape: Ints, dtype: int = 0, low: float = 0.0, high: float = 1.0, seed: float = 0.0, context: Context
) -> Typed:
    reserve(shape)
    return _drawn(context.random().uniform(low, high, shape), dtype_or(dtype, "float32"))


@operator("RandomNormalLike")
def random_normal_like(
    x: Typed, *, dtype: int = 0, mean: float = 0.0, scale: float = 1.0, seed: float = 0.0, context: Context
) -> Typed:
    return _drawn(context.random().normal(mean, scale, x.tensor.shape), dtype_or(dtype, x.dtype))


@operator("RandomUniformLike")
def random_uniform_like(
    x: Typed, *, dtype: int = 0, low: float = 0.0, high: float = 1.0, seed: float = 0.0, context: Context
) -> Typed:
    return _drawn(context.random().uniform(low, high, x.tensor.shape), dtype_or(dtype, x.dtype))


@operator("Bernoulli")
def bernoulli(chance: Typed, *, dtype: int = 0, seed: float = 0.0, context: Context) -> Typed:
    name = dtype_or(dtype, chance.dtype)
    return Typed(as_kind(chance.tensor > context.random().random(chance.tensor.shape), name), name)


@operator("Multinomial")
def multinomial(logits: Tensor, *, dtype: int = 0, sample_size: int = 1, seed: float = 0.0, context: Context) -> Typed:
    """The largest of the logits plus Gumbel noise is a draw from their softmax."""
    batch, classes = logits.shape
    reserve((batch, sample_size, classes))
    noise = context.random().gumbel(size=(batch, sample_size, classes))
    return Typed(argmax(logits[:, None] + noise)[..., 0], dtype_or(dtype, "int32"))


@operator("Dropout")
def dropout(
    x: Tensor, ratio: Tensor | None = None, training_mode: int = 0, *, seed: int = 0, context: Context
) -> tuple[Tensor, Tensor]:
    if not training_mode:
        return x, broadcast_to(as_tensor(True), x.shape)
    rate = as_tensor(0.5 if ratio is None else ratio).reshape(())
    if not 0 <= rate.value < 1:
        raise Refusal(f"the ratio must be at least 0 and below 1, not {rate.value}")
    kept = rate <= context.random().random(x.shape)
    return where(kept, x / (1 - rate), 0.0), kept
