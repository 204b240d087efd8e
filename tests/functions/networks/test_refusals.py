import re

import numpy as np
import pytest

from gaudit.engine.memory import memory_limit
from gaudit.records.errors import LimitExceeded, Refusal
from tests.functions.networks.support import record

ARRAYS = {
    "x": np.ones((1, 2, 4, 4)),
    "w": np.ones((2, 2, 3, 3)),
    "m": np.ones((2, 3)),
    "v": np.ones(3),
    "t": np.array([0, 2]),
}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ctc_loss(v, t, 1, 1)", "must have a shape (time, [batch,] classes)"),
        ("ctc_loss(m, t, 2, 2)", "a target cannot be the blank"),
        ("ctc_loss(m, [3], 2, 1)", "index 3 is out of range"),
        ("ctc_loss(m, [1], 3, 1)", "'input_lengths' must be between 0 and 2, not 3"),
        ("ctc_loss(m, [1], 2, t)", "'target_lengths' must hold a length for each of the 1 sequences"),
        ("ctc_loss(x[0, :, :2], [1, 1, 1], [2, 2], [1, 1])", "or join them all"),
        ("ctc_loss(m, [1], 2, 1, blank=3)", "is out of range for 3 classes"),
        ("pixel_shuffle(x, 2)", "must be a multiple of 4"),
        ("x.unfold(2, 5, 1)", "does not fit an axis of size 4"),
        ("F.unfold(x, 2)", "PyTorch's function of this name is not supported"),
        ("conv2d(m, w)", "must have 4 axes, or 3 without a batch"),
        ("conv2d(x, m)", "the weight must have 4 axes"),
        ("conv2d(x, m, padding='same')", "the weight must have 4 axes"),
        ("conv2d(x, w, v)", "the bias must have shape [2]"),
        ("conv2d(x, w, groups=2)", "takes 4 input channels, not 2"),
        ("conv2d(x, w, groups=0)", "'groups' must be at least 1"),
        ("conv2d(x, w, groups=3)", "cannot make 3 groups"),
        ("conv2d(x, w[:0])", "is empty"),
        ("conv2d(x[:, :, :0], w, padding=2)", "empty spatial axis"),
        ("conv2d(x, w, stride=0)", "'stride' must be at least 1"),
        ("conv2d(x, w, stride=(1, 1, 1))", "'stride' must be one number or 2"),
        ("conv2d(x, w, padding=-1)", "'padding' must be at least 0"),
        ("conv2d(x, w, padding='full')", "'padding' must be"),
        ("conv2d(x, w, stride=2, padding='same')", "needs a stride of 1"),
        ("conv2d(x, w, dilation=2)", "larger than the padded input"),
        ("conv_transpose2d(x, w, output_padding=1)", "'output_padding' must be smaller"),
        ("conv_transpose2d(x, w, padding=4)", "the padding is too large"),
        ("max_pool2d(x, 2, padding=2)", "at most half of the kernel"),
        ("max_pool2d(x, 5)", "larger than the padded input"),
        ("max_pool2d(x, 0)", "'kernel_size' must be at least 1"),
        ("avg_pool2d(x, 2, divisor_override=0)", "'divisor_override' must not be 0"),
        ("avg_pool1d(m, 2, divisor_override=1)", "'divisor_override' is not supported"),
        ("adaptive_avg_pool2d(x, (1, 2, 3))", "'output_size' must be one number or 2"),
        ("interpolate(x)", "either 'size' or 'scale_factor'"),
        ("interpolate(x, 2, 2)", "either 'size' or 'scale_factor'"),
        ("interpolate(m, 2)", "(batch, channels) and 1 to 3 axes"),
        ("interpolate(x, 2, mode='linear')", "takes an input with 3 axes"),
        ("interpolate(x, 2, align_corners=True)", "'align_corners' has no meaning"),
        ("interpolate(x, 2, antialias=True)", "'antialias' is for the modes"),
        ("interpolate(x, 2, recompute_scale_factor=True)", "'recompute_scale_factor' has no meaning"),
        ("interpolate(x, scale_factor=nan)", "must be a positive number"),
        ("interpolate(x, scale_factor=0.1)", "which is empty"),
        ("grid_sample(x, x)", "the grid must be [1, any, any, 2]"),
        ("grid_sample(m, m)", "4 or 5 axes"),
        ("layer_norm(m, [2])", "must be the last sizes of the input"),
        ("layer_norm(m, [3], m)", "'weight' must have shape [3]"),
        ("group_norm(m, 2)", "3 channels cannot make 2 equal groups"),
        ("batch_norm(v, v, v)", "a batch axis and a channel axis"),
        ("batch_norm(m, None, None)", "give both"),
        ("batch_norm(m[:1], None, None, training=True)", "more than 1 value per channel"),
        ("normalize(v)", "axis 1 is out of range"),
        ("scaled_dot_product_attention(x, x, x, dropout_p=0.1)", "'dropout_p' must be 0"),
        ("scaled_dot_product_attention(x, w, w)", "must end in [L, E], [S, E] and [S, V]"),
        ("scaled_dot_product_attention(x, x, x, m)", "does not fit scores of shape [1, 2, 4, 4]"),
        ("scaled_dot_product_attention(m, m, m, t)", "not integers"),
        ("scaled_dot_product_attention(m, m, m, enable_gqa=True)", "at least 3 axes"),
        ("mse_loss(m, m, reduction='batchmean')", "'reduction' must be"),
        ("mse_loss(m, m, weight=v)", "'weight' must have the input's shape"),
        ("huber_loss(m, m, delta=0)", "'delta' must be positive"),
        ("binary_cross_entropy_with_logits(m, v)", "the target must have the input's shape"),
        ("cross_entropy(m, t + 1)", "index 3 is out of range"),
        ("nll_loss(m, t - 1)", "index -1 is out of range"),
        ("nll_loss(m, t > 0)", "not True and False"),
        ("nll_loss(m, v)", "must have shape [2]"),
        ("nll_loss(m, t, m)", "'weight' must have shape [3]"),
        ("cross_entropy(m, t, label_smoothing=2)", "between 0 and 1"),
        ("cross_entropy(m, m, ignore_index=0)", "'ignore_index' has no meaning"),
        ("cross_entropy(m, m > 0)", "must be floating-point"),
    ],
)
def test_a_refusal_names_its_cause(text, cause):
    with pytest.raises(Refusal, match=re.escape(cause)):
        record(text, ARRAYS)


@pytest.mark.parametrize(
    "text",
    [
        "conv2d(x, w, padding=10**6)",
        "conv_transpose2d(x, w, stride=10**6)",
        "max_pool2d(x, 10**6, 1, 10**6 // 2)",
        "avg_pool2d(x, 10**6, 1, 10**6 // 2)",
        "adaptive_avg_pool2d(x, 10**9)",
        "interpolate(x, 10**9)",
        "unfold(zeros(10**6), 0, 10**5, 1)",
        "interpolate(x[:0], scale_factor=1e12, mode='bicubic')",
        "scaled_dot_product_attention(*[zeros((0, 10**6, 1))] * 3, is_causal=True)",
    ],
)
def test_a_huge_result_is_refused_before_it_is_made(text):
    with memory_limit(1 << 28), pytest.raises(LimitExceeded):
        record(text, ARRAYS)
