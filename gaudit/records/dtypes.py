"""The element types that users can name, and what rounding to each of them does."""

from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from gaudit.records.errors import Refusal, Unsupported, did_you_mean

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Shape: TypeAlias = tuple[int, ...]

MAX_RANK = 31  # NumPy broadcasts up to 32 axes, and the engine adds one.
_FITS_THE_CACHE = 1 << 15  # Elements.
_EXPONENT_BITS = 0x7FF << 52


class Precision(NamedTuple):
    """How a floating-point type rounds."""

    name: str
    roundoff: float  # The largest relative error of one rounding.
    accumulator_roundoff: float  # The same for the type in which honest kernels add up long sums.
    underflow: float  # The largest absolute error near zero: JAX and GPUs flush subnormals, except float16's.
    largest: float

    @property
    def accumulator_share(self) -> float:
        """How large a rounding in the accumulator is beside one in this type."""
        return self.accumulator_roundoff / self.roundoff

    @property
    def is_half(self) -> bool:
        return self.roundoff > self.accumulator_roundoff


PRECISIONS = {
    precision.name: precision
    for precision in (
        Precision("float64", 2.0**-53, 2.0**-53, 2.0**-1022, float(np.finfo(np.float64).max)),
        Precision("float32", 2.0**-24, 2.0**-24, 2.0**-126, (2 - 2.0**-23) * 2.0**127),
        Precision("float16", 2.0**-11, 2.0**-24, 2.0**-24, 65504.0),
        Precision("bfloat16", 2.0**-8, 2.0**-24, 2.0**-126, (2 - 2.0**-7) * 2.0**127),
    )
}
FLOAT64 = PRECISIONS["float64"]
# What `compute` can name. Kernels scale their float8 operands into range, so only the digits of those count.
ARITHMETICS = {
    "tf32": PRECISIONS["float32"]._replace(name="tf32", roundoff=2.0**-11),
    "float16": PRECISIONS["float16"],
    "bfloat16": PRECISIONS["bfloat16"],
    "float8_e4m3fn": PRECISIONS["float32"]._replace(name="float8_e4m3fn", roundoff=2.0**-4),
    "float8_e5m2": PRECISIONS["float32"]._replace(name="float8_e5m2", roundoff=2.0**-3),
}
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
COMPLEX = {"complex128": "float64", "complex64": "float32"}  # With the type of their parts.
INEXACT = (*PRECISIONS, *COMPLEX)
DTYPES = (*INEXACT, *INTEGERS, "bool")

_SPELLINGS = {
    **{name: name for name in DTYPES},
    **{f"{prefix}{bits}": f"float{bits}" for prefix in ("f", "fp") for bits in (16, 32, 64)},
    **{name.replace("uint", "u").replace("int", "i"): name for name in INTEGERS},
    "double": "float64",
    "single": "float32",
    "half": "float16",
    "bf16": "bfloat16",
    **dict.fromkeys(("cdouble", "c128"), "complex128"),
    **dict.fromkeys(("cfloat", "csingle", "c64"), "complex64"),
    "long": "int64",
    "boolean": "bool",
    "torch.float": "float32",
    "torch.int": "int32",
}


def dtype_named(spelling: str) -> str:
    """Return the canonical name for a spelling such as `f32`, `double` or `torch.bfloat16`."""
    text = spelling.strip().lower()
    library, _, bare = text.rpartition(".")
    if library in ("torch", "np", "numpy", "jnp", "jax.numpy", "tf", "ml_dtypes") and text not in _SPELLINGS:
        text = bare
    if text == "float":
        raise Refusal("'float' is float64 in NumPy and float32 in PyTorch", hint="write float32 or float64")
    if text not in _SPELLINGS:
        raise Refusal(f"unknown dtype '{spelling}'", hint=did_you_mean(text, DTYPES))
    return _SPELLINGS[text]


def arithmetic_named(spelling: str) -> str:
    """Return the canonical name for a value of `compute`, such as `TF32` or `bf16`. Any dtype will do too."""
    text = spelling.strip().lower().removeprefix("torch.")
    if (name := _SPELLINGS.get(text, text)) not in ARITHMETICS | PRECISIONS:
        raise Refusal(f"unknown arithmetic '{spelling}'", hint=did_you_mean(text, ARITHMETICS))
    return name


def real_dtype(name: str) -> str:
    """Return the type of a complex type's parts, and any other type as it is."""
    return COMPLEX.get(name, name)


def complex_dtype(name: str) -> str:
    """Return the complex type that has parts of this type."""
    if real_dtype(name) not in COMPLEX.values():
        raise Unsupported(f"there are no complex numbers in {name}")
    return "complex128" if real_dtype(name) == "float64" else "complex64"


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name != "bfloat16":
        return np.dtype(name)
    import ml_dtypes

    bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return bfloat16


def widen(values: "ArrayLike") -> Array:
    """Return values as float64, int64 or bool, the three types in which gaudit computes, or as complex128."""
    array = np.asarray(values)
    kind = array.dtype.kind
    if kind in "biu":
        return array.astype(np.bool_ if kind == "b" else np.int64, copy=False)
    if kind == "f" or array.dtype.type.__module__ == "ml_dtypes":
        return array.astype(np.int64 if "int" in array.dtype.name else np.float64, copy=False)
    if kind == "c":
        return array.astype(np.complex128, copy=False)
    raise Refusal(f"expected numbers, not values of type {array.dtype}")


def round_to(values: Array, dtype: str) -> Array:
    """Return the nearest values that a floating-point type can hold, as float64 or complex128."""
    with np.errstate(over="ignore", invalid="ignore"):
        if values.dtype.kind == "c":
            return values.astype(complex_dtype(dtype), copy=False).astype(np.complex128, copy=False)
        if dtype != "bfloat16":
            return values.astype(dtype, copy=False).astype(np.float64, copy=False)
        rounded = np.array(values, np.float64, order="C")
        for start in range(0, rounded.size, _FITS_THE_CACHE):
            _round_to_bfloat16(rounded.reshape(-1)[start : start + _FITS_THE_CACHE])
        return rounded


def _round_to_bfloat16(values: Array) -> None:
    """By hand, because ml_dtypes goes through float32 and so rounds twice."""
    power_of_two = (values.view(np.int64) & _EXPONENT_BITS).view(np.float64)
    # A sum with this keeps just the 8 leading bits of a value, and fewer of a subnormal one.
    large = np.clip(power_of_two, 2.0**-126, 2.0**128) * (1.5 * 2.0**45)
    sizes = np.abs(values) + large - large
    sizes[sizes > PRECISIONS["bfloat16"].largest] = np.inf
    np.copysign(sizes, values, out=values)
