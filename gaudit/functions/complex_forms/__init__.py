"""What each function does with complex arguments. One that has no form here refuses them."""

from collections.abc import Callable
from typing import Any

from gaudit.engine import Tensor, choices
from gaudit.functions.complex_forms import elementwise, matrices, reductions
from gaudit.functions.complex_forms.general import Form, Real, as_written, constant, linear, multilinear
from gaudit.functions.complex_tensor import Complex
from gaudit.records.dtypes import COMPLEX, dtype_named
from gaudit.records.errors import Refusal


def _each(names: str, form: Form) -> dict[str, Form]:
    return dict.fromkeys(names.split(), form)


def _unary(formula: Callable[[Complex], Tensor]) -> Form:
    return lambda _, x: formula(x)


def _equal(_: Real, a: Tensor, b: Tensor) -> Tensor:
    a, b = Complex.of(a), Complex.of(b)
    return choices.equal(a.real, b.real) & choices.equal(a.imag, b.imag)


def _sorting_mode(mode: str, **_: Any) -> str | None:
    return f"mode '{mode}'" if mode in ("maximum", "minimum", "median") else None


FORMS: dict[str, Form] = {
    **_each("add sub mul div neg square reciprocal scale add_scaled affine", as_written),
    **_each("real imag conj angle view_as_real fft ifft irfft fft2 ifft2 irfft2", as_written),
    **{name: _unary(formula) for name, formula in elementwise.UNARY.items()},
    "pow": lambda _, a, b: elementwise.power(a, b),
    "equal": _equal,
    "not_equal": lambda function, a, b: ~_equal(function, a, b),
    **_each("zeros ones zeros_like ones_like arange eye", constant),
    **_each("stop_gradient cast sum mean cumsum trace getitem gather index_select", linear("x")),
    **_each("split reshape flatten transpose permute squeeze unsqueeze broadcast_to", linear("x")),
    **_each("flip roll tile repeat tril triu diagonal unfold pixel_shuffle", linear("x")),
    **_each("concat stack", linear("tensors")),
    **_each("setitem masked_fill", linear("x", "value", into_first=True)),
    **_each("scatter scatter_add index_add index_copy", linear("x", "src", into_first=True)),
    "index_add_rows": linear("dst", "src", into_first=True),
    "gather_rows": linear("table"),
    "pad": linear("x", "constant_values", "end_values", into_first=True, unless=_sorting_mode),
    "where": linear("x", "y"),
    "full": linear("fill_value"),
    **_each("matmul outer cross", multilinear("a", "b")),
    **_each("linear conv1d conv2d conv3d", multilinear("x", "weight")),
    **_each("conv_transpose1d conv_transpose2d conv_transpose3d", multilinear("x", "weight")),
    "einsum": multilinear("operands"),
    **{name: getattr(reductions, name) for name in ("prod", "cumprod", "var", "std", "logsumexp", "norm")},
    **{name: getattr(matrices, name) for name in ("solve", "solve_triangular", "cholesky", "pinv")},
    **{name: getattr(matrices, name) for name in ("det", "slogdet", "eigvalsh", "svdvals")},
    **_each("inv matrix_exp", matrices.by_blocks),
    "nonzero": lambda function, x, as_tuple: function(x=~x.is_zero(), as_tuple=as_tuple),
}


def call_with_complex(name: str, function: Real, arguments: dict[str, Any]) -> Any:
    """Make a call in which a tensor, or the `dtype`, is complex."""
    if name not in FORMS:
        raise Refusal("complex numbers are not supported", hint="apply it to real(z), imag(z) or abs(z)")
    if (spelling := arguments.get("dtype")) is not None:
        if (dtype := dtype_named(spelling)) not in COMPLEX:
            raise Refusal(f"{dtype} cannot hold complex numbers", hint="take real(z), imag(z) or abs(z) first")
        arguments = arguments | {"dtype": COMPLEX[dtype]}
    return FORMS[name](function, **arguments)
