"""Special functions."""

from gaudit.engine import Tensor, special
from gaudit.engine.elementwise import where
from gaudit.functions.piecewise import as_float
from gaudit.functions.registry import function, sample

_POSITIVE = {"shape": [2, 3], "range": [0.3, 6]}
_BETWEEN_POLES = {"value": [-0.4, -1.5, -2.7, -4.3]}


@function(sample("lgamma(x)", x=_POSITIVE), sample("lgamma(x)", x=_BETWEEN_POLES), synonyms=["gammaln"])
def lgamma(x: Tensor) -> Tensor:
    """The logarithm of the magnitude of the gamma function. It has poles at 0, -1, -2 and so on."""
    return special.lgamma(as_float(x))


@function(sample("digamma(x)", x=_POSITIVE), sample("digamma(x)", x=_BETWEEN_POLES), synonyms=["psi"])
def digamma(x: Tensor) -> Tensor:
    """The slope of `lgamma`."""
    return special.polygamma(as_float(x), order=0)


@function(sample("erfinv(x)", x={"shape": [2, 3], "range": [-0.9, 0.9]}))
def erfinv(x: Tensor) -> Tensor:
    """The inverse of `erf`, between -1 and 1."""
    return special.erfinv(as_float(x))


@function(
    sample("logit(x)", x={"shape": [2, 3], "range": [0.1, 0.9]}),
    sample("logit(x, eps=0.25)", x={"value": [-1, 0.1, 0.25, 0.4, 0.75, 1]}),
)
def logit(x: Tensor, eps: float | None = None) -> Tensor:
    """`log(x / (1 - x))`, the inverse of `sigmoid`. With `eps`, `x` is first clipped to `[eps, 1 - eps]`."""
    x = as_float(x)
    if eps is not None and eps >= 0:
        x = where(x < eps, eps, where(x > 1 - eps, 1 - eps, x))
    return special.logit(x)


@function(sample("sinc(x)", x=(2, 3)), sample("sinc(x)", x={"value": [-1, 0.02, 0.5, 7]}))
def sinc(x: Tensor) -> Tensor:
    """`sin(pi * x) / (pi * x)`, and 1 at 0."""
    return special.sinc(as_float(x), order=0)


@function(sample("i0(x)", x=(2, 3)), sample("i0(x)", x={"value": [0, -9, 12]}))
def i0(x: Tensor) -> Tensor:
    """The modified Bessel function of the first kind, of order 0."""
    return special.bessel_i(as_float(x), order=0)
