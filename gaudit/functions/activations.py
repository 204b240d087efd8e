"""Activations. At a kink each gives PyTorch's gradient."""

from gaudit.engine import Tensor
from gaudit.engine.elementwise import where
from gaudit.functions.registry import function, sample


@function(sample("relu(x)", x=(2, 3)), sample("relu(x)", x={"value": [-1, 0, 2]}))
def relu(x: Tensor) -> Tensor:
    """`max(x, 0)`, with slope 0 at 0."""
    return where(x <= 0, 0, x)
