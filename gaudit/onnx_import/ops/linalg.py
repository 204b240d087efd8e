"""Products of matrices."""

from gaudit.engine import Tensor
from gaudit.engine.movement import broadcast_to
from gaudit.functions import linalg
from gaudit.functions.einsum import einsum
from gaudit.onnx_import.registry import binary, operator, unary
from gaudit.records.errors import Refusal

binary("MatMul", linalg.matmul)
unary("Det", linalg.det)


def transposed_if(x: Tensor, wanted: int) -> Tensor:
    return x.mT if wanted and x.ndim > 1 else x


def scaled(x: Tensor, factor: float) -> Tensor:
    """Multiply, but not by 1: the bound would count a rounding that no kernel makes."""
    return x if factor == 1 else x * factor


@operator("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    if not a.ndim or b.ndim != 2:
        raise Refusal(f"it multiplies rows by a matrix, not shape {list(a.shape)} by {list(b.shape)}")
    product = scaled(linalg.matmul(transposed_if(a, transA), transposed_if(b, transB)), alpha)
    return product if c is None or beta == 0 else product + broadcast_to(scaled(c, beta), product.shape)


@operator("Einsum")
def einsum_(*operands: Tensor, equation: str) -> Tensor:
    return einsum(equation, *operands)
