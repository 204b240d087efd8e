"""Real gradient bugs, re-enacted in NumPy. Each subject returns (output, vjp); `fixed=True` is its correct twin."""

import itertools
import math

import numpy as np

_leftovers = itertools.count(1)  # Stands in for freed memory, which holds something else each time.


def _sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def _log_softmax(x):
    shifted = x - x.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def _taps(count, kernel, stride=1, dilation=1):
    """The input position that each tap of each window reads."""
    return np.arange(count)[:, None] * stride + np.arange(kernel) * dilation


def _fold(x, taps, parts):
    """The sum of the windows' parts, at the positions in x that they were read from."""
    total = np.zeros(x.shape, x.dtype)
    np.add.at(total, (..., taps), parts)
    return total


def cumprod_divides(x, *, fixed):
    """Divides by the input, so a zero gives NaN (burn#3864)."""
    y = np.cumprod(x)

    def vjp(g):
        if not fixed:
            return (np.cumsum((g * y)[::-1])[::-1] / x,)
        after = g.copy()
        for i in reversed(range(len(x) - 1)):
            after[i] += x[i + 1] * after[i + 1]
        return (np.concatenate([np.ones_like(y[:1]), y[:-1]]) * after,)

    return y, vjp


def elu_overflows(x, *, fixed):
    """Masks the exponential branch after it has overflowed, and 0 * inf is NaN (candle#2328)."""
    low = np.minimum(x, 0)
    return np.where(x > 0, x, np.expm1(low)), lambda g: (g * ((x > 0) + (x <= 0) * np.exp(low if fixed else x)),)


def norm_of_zero(x, *, fixed):
    """Divides by the norm, which is 0 for a row of zeros (autograd#151)."""
    y = np.hypot.reduce(x, axis=1)
    divisor = np.where(y == 0, 1, y) if fixed else y
    return y, lambda g: (g[:, None] * (x / divisor[:, None]),)


def erf_flat_at_zero(x, *, fixed):
    """Differentiates sign(x) * erf(|x|), and both sign and abs are flat at 0 (tinygrad#17861)."""
    slope = 2 / math.sqrt(math.pi) * np.exp(-x * x)
    return np.vectorize(math.erf, [x.dtype])(x), lambda g: (g * slope * (1 if fixed else np.sign(x) ** 2),)


def minimum_doubles_ties(a, b, *, fixed):
    """Gives the whole gradient to each operand that equals the output (Theano#6470)."""
    y = np.minimum(a, b)
    return y, lambda g: (g * (a == y), g * (a != y if fixed else b == y))


def gather_overwrites(x, index, *, fixed):
    """Assigns where it should add, so a repeated index keeps its last contribution (pytorch#1631)."""
    where = np.arange(len(index))[:, None], index

    def vjp(g):
        dx = np.zeros_like(x)
        if fixed:
            np.add.at(dx, where, g)
        else:
            dx[where] = g
        return dx, None

    return x[where], vjp


def upsample_overwrites_branch(x, *, fixed):
    """Stores its gradient over the one that another use of x has left (candle#3507)."""
    split = 2 * x.shape[-1]

    def vjp(g):
        stored = g[..., split:] * np.cos(x)
        own = g[..., :split].reshape(*x.shape, 2).sum(-1)
        return (stored + own if fixed else own,)

    return np.concatenate([x.repeat(2, -1), np.sin(x)], -1), vjp


def matmul_transposed_view(a, b, *, fixed):
    """At some shapes, reads the transposed left operand in the wrong order (burn#5304)."""
    a_t = a.T if fixed or a.shape[1] % 2 == 0 else a.reshape(a.shape[::-1])
    return a @ b, lambda g: (g @ b.T, a_t @ g)


def avg_pool_even_channels(x, *, fixed, kernel=3):
    """At even channel counts, stale memory leaks into the gradient (burn#5308)."""
    taps = _taps(x.shape[-1] - kernel + 1, kernel)

    def vjp(g):
        dx = _fold(x, taps, g[..., None] / kernel)
        if not fixed and x.shape[1] % 2 == 0:
            dx[:, -1, -1] += next(_leftovers)
        return (dx,)

    return x[..., taps].mean(-1), vjp


def layer_norm_drops_tail(x, weight, bias, *, fixed, block=4, eps=1e-5):
    """Counts row blocks by floor division, so a partial block never reaches weight or bias (attorch#18)."""
    inverse = 1 / np.sqrt(x.var(1, keepdims=True) + eps)
    unit = (x - x.mean(1, keepdims=True)) * inverse
    rows = len(x) if fixed else len(x) // block * block

    def vjp(g):
        h = g * weight
        dx = inverse * (h - h.mean(1, keepdims=True) - unit * (h * unit).mean(1, keepdims=True))
        return dx, (g * unit)[:rows].sum(0), g[:rows].sum(0)

    return unit * weight + bias, vjp


def avg_pool_ceil_divisor(x, *, fixed, kernel=3, stride=2):
    """Divides the overhanging last window by the full kernel size (pytorch#198119)."""
    windows = [slice(i, i + kernel) for i in range(0, x.shape[-1] - kernel + stride, stride)]

    def vjp(g):
        dx = np.zeros_like(x)
        for i, window in enumerate(windows):
            dx[..., window] += g[..., i, None] / (x[..., window].shape[-1] if fixed else kernel)
        return (dx,)

    return np.stack([x[..., window].mean(-1) for window in windows], -1), vjp


def conv_swaps_stride_and_dilation(x, w, *, fixed, stride=2, dilation=1):
    """The weight gradient takes the stride for the dilation and the reverse (iree-turbine#1223)."""
    kernel = w.shape[-1]
    count = (x.shape[-1] - dilation * (kernel - 1) - 1) // stride + 1
    taps = _taps(count, kernel, stride, dilation)
    read = taps if fixed else _taps(count, kernel, dilation, stride)

    def vjp(g):
        return _fold(x, taps, np.einsum("not,ock->nctk", g, w)), np.einsum("not,nctk->ock", g, x[..., read])

    return np.einsum("nctk,ock->not", x[..., taps], w), vjp


def conv_kernel_layout(x, w, *, fixed):
    """The input gradient reads the kernel in memory order, as if it were contiguous (candle#3735)."""
    taps = _taps(x.shape[-1] - w.shape[-1] + 1, w.shape[-1])
    read = w if fixed else w.ravel("K").reshape(w.shape)

    def vjp(g):
        return _fold(x, taps, np.einsum("not,ock->nctk", g, read)), np.einsum("not,nctk->ock", g, x[..., taps])

    return np.einsum("nctk,ock->not", x[..., taps], w), vjp


def atan2_sign(a, b, *, fixed):
    """Puts the minus sign on the wrong one of the two partial derivatives (Enzyme-JAX#2066)."""
    factor = (1 if fixed else -1) / (a * a + b * b)
    return np.arctan2(a, b), lambda g: (g * factor * b, -g * factor * a)


def gram_trace_halved(u, *, fixed):
    """Loses the contribution of the transposed operand, which is half the gradient (Enzyme.jl#2999)."""
    return np.trace(u.T @ u), lambda g: (g * u + (g * u if fixed else 0),)


def loss_ignores_upstream(x, target, *, fixed):
    """Returns the gradient worked out in the forward pass without scaling it (warp-ctc#69)."""
    logp, hit = _log_softmax(x), target[:, None] == np.arange(x.shape[1])
    saved = np.exp(logp) - hit
    return -logp[hit].sum(), lambda g: (saved * (g if fixed else 1), None)


def roll_same_direction(x, *, fixed, shift=1):
    """Rolls the gradient onward in place of rolling it back (mxnet#15902)."""
    return np.roll(x, shift, 1), lambda g: (np.roll(g, -shift if fixed else shift, 1),)


def matmul_keeps_batch(a, b, *, fixed):
    """Never sums the broadcast operand's gradient over the batch (tfjs#8721)."""

    def vjp(g):
        db = a.swapaxes(1, 2) @ g
        return g @ b.T, db.sum(0) if fixed else db

    return a @ b, vjp


def rms_norm_overwrites_upstream(x, *, fixed, eps=1e-5):
    """Saves memory by writing the right gradient into the caller's upstream (Liger-Kernel#1305)."""
    inverse = 1 / np.sqrt((x * x).mean(-1, keepdims=True) + eps)
    y = x * inverse

    def vjp(g):
        dx = np.empty_like(g) if fixed else g
        dx[...] = inverse * (g - y * (g * y).mean(-1, keepdims=True))
        return (dx,)

    return y, vjp


def rms_norm_aliased_buffer(x, *, fixed, eps=1e-5):
    """Builds the result in the buffer of the incoming gradient, then reads that again (ggml#1491)."""
    inverse = 1 / np.sqrt((x * x).mean(-1, keepdims=True) + eps)
    y = x * inverse

    def vjp(g):
        incoming = g.copy()
        dx = np.empty_like(incoming) if fixed else incoming
        dx[...] = -y * (incoming * y).mean(-1, keepdims=True)
        dx += incoming
        return (dx * inverse,)

    return y, vjp


def embedding_short_sum(ids, table, *, fixed):
    """Accumulates in the table's dtype, and a bfloat16 sum of ones stops at 256 (tt-metal#53386)."""

    def vjp(g):
        total = np.zeros(table.shape, np.float64 if fixed else table.dtype)
        np.add.at(total, ids, g.astype(total.dtype))
        return None, total.astype(table.dtype)

    return table[ids], vjp


def hardsigmoid_never_saturates(x, *, fixed):
    """Keeps the slope of 1/6 outside (-3, 3), where the function is flat (pytorch#51408)."""
    y = np.clip(x / 6 + 0.5, 0, 1)
    return y, lambda g: (g * (np.abs(x if fixed else y) < 3) / 6,)


def nll_writes_at_ignore_index(logp, target, *, fixed, ignore_index=4):
    """An ignored row stores its 0 at the sentinel's address, which lies in the next row (FlagGems#5025)."""
    kept = target != ignore_index
    address = np.arange(len(target)) * logp.shape[1] + target
    count = int(kept.sum())

    def vjp(g):
        flat = np.zeros(logp.size, logp.dtype)
        flat[address[kept]] = -g / count
        if not fixed:
            flat[address[~kept & (address < flat.size)]] = 0
        return flat.reshape(logp.shape), None

    return -logp.ravel()[address[kept]].sum() / count, vjp


def gelu_other_approximation(x, *, fixed):
    """The forward is the sigmoid approximation, the backward that of the tanh one (cs249r_book#1399)."""
    gate = _sigmoid(1.702 * x)
    if fixed:
        slope = gate + 1.702 * x * gate * _sigmoid(-1.702 * x)
    else:
        c = math.sqrt(2 / math.pi)
        t = np.tanh(c * (x + 0.044715 * x**3))
        slope = (1 + t + x * (1 - t * t) * c * (1 + 3 * 0.044715 * x * x)) / 2
    return x * gate, lambda g: (g * slope,)


def solve_forgets_matrix(a, b, *, fixed):
    """Gives a gradient to the right-hand side only (tenferro-rs#772)."""
    y = np.linalg.solve(a, b)

    def vjp(g):
        db = np.linalg.solve(a.T, g)
        return -db @ y.T if fixed else None, db

    return y, vjp
