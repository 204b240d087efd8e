"""What each of PyTorch's low-level operators does to digits. One that is not named here rounds once."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import torch

from gaudit.records.dtypes import Precision
from gaudit.subjects.frameworks import map_leaves, names_in

# These copy or pick elements, and round nothing.
_MOVES = names_in("""
    _to_copy _unsafe_index _unsafe_view _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
    abs adaptive_max_pool2d adaptive_max_pool3d amax amin aminmax as_strided_scatter cat channel_shuffle clamp clamp_max
    clamp_min clone constant_pad_nd copy copysign cummax cummin diag_embed diagonal_backward diagonal_scatter embedding
    empty_like fill flip fmax fmin full_like gather hardshrink hardtanh im2col index index_copy index_fill index_select
    kthvalue lift_fresh_copy masked_fill masked_scatter masked_select max max_pool2d_with_indices
    max_pool3d_with_indices maximum median min minimum nan_to_num neg new_empty new_empty_strided new_full new_ones
    new_zeros ones_like pixel_shuffle pixel_unshuffle reflection_pad1d reflection_pad2d reflection_pad3d relu repeat
    replication_pad1d replication_pad2d replication_pad3d roll rot90 scatter select_backward select_scatter
    slice_backward slice_scatter sort stack take threshold topk tril triu unsafe_split unsafe_split_with_sizes
    upsample_nearest1d upsample_nearest2d upsample_nearest3d where zero zeros_like
""")
_STEPS = names_in("ceil floor floor_divide heaviside round sgn sign trunc")
_ADDS = names_in("add rsub sub")
# Each result is a sum of terms, and each term a product of elements of the floating-point arguments.
_SUMS = names_in("""
    _adaptive_avg_pool2d _adaptive_avg_pool2d_backward _adaptive_avg_pool3d _adaptive_avg_pool3d_backward
    _index_put_impl _trilinear adaptive_max_pool2d_backward adaptive_max_pool3d_backward addbmm addmm addmv addr
    avg_pool2d avg_pool2d_backward avg_pool3d avg_pool3d_backward baddbmm bmm col2im convolution convolution_backward
    cumsum dot embedding_dense_backward index_add index_put max_pool2d_with_indices_backward
    max_pool3d_with_indices_backward mm mv nansum reflection_pad1d_backward reflection_pad2d_backward
    reflection_pad3d_backward replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward
    scatter_add sum trace unfold_backward upsample_bilinear2d upsample_bilinear2d_backward upsample_linear1d
    upsample_linear1d_backward upsample_nearest1d_backward upsample_nearest2d_backward upsample_nearest3d_backward
    upsample_trilinear3d upsample_trilinear3d_backward vdot
""")
# Honest kernels find these slopes as `1 - y*y` and the like, with an error relative to 1.
_COARSE_SLOPES = names_in("elu_backward gelu_backward sigmoid_backward tanh_backward")
# The error of a factorization is that of a slightly different matrix.
FACTORS = names_in("""
    _linalg_det _linalg_eigh _linalg_slogdet _linalg_solve_ex _linalg_svd linalg_cholesky_ex linalg_inv_ex
    linalg_lu_factor_ex linalg_qr linalg_solve_triangular
""")
# These are taken apart by PyTorch's own decompositions, so that each step rounds.
_FUSED = names_in("""
    _batch_norm_no_update _batch_norm_with_update _euclidean_dist _fused_rms_norm _fused_rms_norm_backward _log_softmax
    _log_softmax_backward_data _native_batch_norm_legit _native_batch_norm_legit_no_training _prelu_kernel
    _prelu_kernel_backward _safe_softmax _softmax _softmax_backward_data _weight_norm_interface addcdiv addcmul
    batch_norm_backward binary_cross_entropy binary_cross_entropy_backward binary_cross_entropy_with_logits celu
    cudnn_batch_norm cudnn_batch_norm_backward elu gelu glu glu_backward grid_sampler_2d hardsigmoid
    hardsigmoid_backward hardswish hardswish_backward hardtanh_backward huber_loss huber_loss_backward leaky_relu
    leaky_relu_backward lerp linalg_cross linalg_vector_norm log_sigmoid_backward log_sigmoid_forward logaddexp logit
    logit_backward logsumexp mish mish_backward mse_loss mse_loss_backward native_batch_norm native_batch_norm_backward
    native_group_norm native_group_norm_backward native_layer_norm native_layer_norm_backward nll_loss2d_backward
    nll_loss2d_forward nll_loss_backward nll_loss_forward silu silu_backward smooth_l1_loss smooth_l1_loss_backward
    softplus softplus_backward softshrink std std_mean threshold_backward upsample_bicubic2d var_mean xlogy
""")


@cache
def name_of(func: Any) -> str:
    return str(func.overloadpacket.__name__)


def is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def is_random(func: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in func.tags


def is_step(func: Any, kwargs: Any) -> bool:
    """Whether the operator is piecewise constant, although its result is floating-point."""
    return name_of(func) in _STEPS or kwargs.get("rounding_mode") is not None


def reads_floats(args: Any) -> bool:
    return any(is_float(item) for arg in args for item in results_of(arg))


def results_of(result: Any) -> list[Any]:
    return list(result) if isinstance(result, tuple | list) else [result]


@cache
def out_of_place(func: Any) -> Any:
    """For an in-place operator that computes, such as `add_`, return the one that returns its result instead."""
    name = name_of(func)
    if not name.endswith("_") or name[:-1] in _MOVES or is_random(func) or torch.Tag.inplace_view in func.tags:
        return None
    pure = getattr(getattr(torch.ops.aten, name[:-1], None), func._overloadname, None)
    return pure if pure and len(pure._schema.arguments) == len(func._schema.arguments) else None


@cache
def decomposition_of(func: Any) -> Callable[..., Any] | None:
    from torch._decomp import decomposition_table

    own: dict[str, Callable[..., Any]] = {"mean": _mean, "var": _var, "remainder": _remainder}
    return decomposition_table.get(func) if name_of(func) in _FUSED else own.get(name_of(func))


def rounding_sizes(
    func: Any, args: Any, kwargs: Any, result: Any, precision: Precision
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Yield each result that is rounded, and what its error is relative to."""
    name, results = name_of(func), results_of(result)
    rounded = [at for at, part in enumerate(results) if is_float(part) and part.layout is torch.strided]
    assigns = "index_put" in name and not _argument(args, kwargs, 3, "accumulate", False)
    if not rounded or name in _MOVES or assigns or is_step(func, kwargs):
        return
    if name in _SUMS:
        changes = (abs, lambda value: value * value, _one_unless_zero)
        magnitudes, squares, counts = (results_of(_call_on(change, func, args, kwargs)) for change in changes)
        for at in rounded:
            of_terms = squares[at].sqrt().minimum(magnitudes[at])  # Their own roundings, which add up at random.
            of_partial_sums = magnitudes[at] * counts[at].sqrt() / 4 * precision.accumulator_share
            yield results[at], results[at].abs() + of_terms + of_partial_sums
    elif name in _ADDS:
        scale = abs(_argument(args, kwargs, 2, "alpha", 1))
        first, second = (args[1], args[0]) if name == "rsub" else args[:2]
        yield result, (result != 0) * (_magnitude(first) + scale * _magnitude(second))  # Equal values cancel exactly.
    elif name in _COARSE_SLOPES:
        yield result, args[0].abs().expand_as(result)
    else:
        yield from ((results[at], results[at].abs()) for at in rounded)


def _argument(args: Any, kwargs: Any, position: int, name: str, default: Any) -> Any:
    return args[position] if position < len(args) else kwargs.get(name, default)


def _magnitude(value: Any) -> Any:
    return value.double().abs() if isinstance(value, torch.Tensor) else abs(value)


def _one_unless_zero(value: Any) -> Any:
    return value.sign().abs() if isinstance(value, torch.Tensor) else 1


def _call_on(change: Callable[[Any], Any], func: Any, args: Any, kwargs: Any) -> Any:
    """Apply the operator with every factor of its terms changed."""
    factors = {name: change(kwargs[name]) for name in ("alpha", "beta") if kwargs.get(name)}
    return func(*map_leaves(lambda value: change(value) if is_float(value) else value, args), **kwargs | factors)


def _mean(x: torch.Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> torch.Tensor:
    total = x.sum(dim, keepdim)
    return total / (x.numel() // max(total.numel(), 1))


def _var(x: torch.Tensor, dim: Any = None, *, correction: float | None = None, keepdim: bool = False) -> torch.Tensor:
    total = (x - x.mean(dim, True)).square().sum(dim, keepdim)
    count = x.numel() // max(total.numel(), 1)
    return total / max(count - (1 if correction is None else correction), 0)


def _remainder(x: Any, divisor: Any) -> Any:
    return x - divisor * torch.floor_divide(x, divisor)
