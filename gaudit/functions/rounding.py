"""Telling the rounding bound about errors that honest kernels make and a composition here does not."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from gaudit.engine import Operand, Tensor, as_tensor
from gaudit.engine.elementwise import coarse
from gaudit.functions.registry import working_dtype
from gaudit.records.dtypes import FLOAT64, PRECISIONS

# Whether a function may pick, among equal formulas, the one that keeps most digits at the recorded values.
suits_the_values = ContextVar("suits_the_values", default=True)


@contextmanager
def for_any_input() -> Iterator[None]:
    """Record only formulas that are sound far from the recorded values too."""
    token = suits_the_values.set(False)
    try:
        yield
    finally:
        suits_the_values.reset(token)


def wide_rounding() -> float:
    """One rounding of what half-precision kernels keep in float32, such as positions, in roundings of the dtype."""
    return PRECISIONS.get(working_dtype.get(), FLOAT64).accumulator_share


def stored(tensor: Tensor) -> Tensor:
    """Mark a value that kernels hold in the dtype, and whose rounding may tip a choice that follows."""
    if tensor.graph and (dtype := working_dtype.get()) != "float64":
        tensor.graph.store(tensor, dtype)
    return tensor


def inexact(factor: Operand, size: Operand, of: Tensor) -> Tensor:
    """Return a factor `of` a tensor, known only to within a rounding of `size`.

    The gradient is multiplied by the same factor, so its bound widens too. A constant is first put in the graph,
    where the bound can see it.
    """
    return coarse(of.graph.adopt(as_tensor(factor)) if of.graph else factor, size)
