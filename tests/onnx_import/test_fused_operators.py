"""The fused operators of the com.microsoft domain, against onnxruntime."""

import ml_dtypes
import numpy as np
import pytest
import torch
from onnx import helper

from tests.onnx_import.support import onnxruntime_outputs, run_file, save_model

RANDOM = np.random.default_rng(0)


def f(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def i32(*values):
    return np.array(values, np.int32)


def saved(tmp_path, op_type, inputs, outputs, attributes):
    names = ["" if each is None else f"x{at}" for at, each in enumerate(inputs)]
    given = {name: each for name, each in zip(names, inputs, strict=True) if name}
    stored = {name: given.pop(name) for name in list(given) if "int4" in given[name].dtype.name}
    results = [f"y{at}" for at in range(outputs)]
    node = helper.make_node(op_type, names, results, domain="com.microsoft", **attributes)
    return save_model(
        tmp_path / "m.onnx", [node], given, results, initializers=stored, domains=["com.microsoft"]
    ), given


def case(op_type, *inputs, outputs=1, **attributes):
    return pytest.param(op_type, inputs, outputs, attributes, id=op_type)


def attention(mask=None, past=None, bias=None, **attributes):
    return case("Attention", f(2, 3, 8), f(8, 24) / 3, f(24), mask, past, bias, num_heads=2, **attributes)


def multi_head(*more, **attributes):
    return case("MultiHeadAttention", f(2, 3, 8), f(2, 3, 8), f(2, 3, 8), *more, num_heads=2, **attributes)


def grouped(length, past, last_keys, total, *more, packed=False, **attributes):
    batch = len(last_keys)
    new = [f(batch, length, 128), None, None] if packed else [f(batch, length, each) for each in (64, 32, 32)]
    cache = [f(batch, 2, past, 16) if past else None for _ in "kv"]
    inputs = (*new, *cache, i32(*last_keys), np.array(total, np.int32), *more)
    return case("GroupQueryAttention", *inputs, outputs=3, num_heads=4, kv_num_heads=2, **attributes)


def levels(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return RANDOM.integers(limits.min, limits.max + 1, shape).astype(dtype)


KEYS = i32([1, 1, 0], [0, 1, 1])
PAIRS = i32([[1, 0, 1], [1, 1, 0], [0, 1, 1]], [[1, 1, 1], [0, 0, 1], [1, 0, 0]])
IDS, TABLES = np.array([[3, 0], [-1, 3]]), (f(9, 8), f(9, 8))
CASES = [
    *(case("FusedConv", f(2, 2, 5, 5), f(3, 2, 3, 3), f(3), activation=name) for name in ("Relu", "Tanh", "Sigmoid")),
    *(
        case(
            "FusedConv",
            f(1, 2, 4, 4),
            f(2, 1, 3, 3),
            None,
            f(1, 2, 4, 4),
            group=2,
            pads=[1] * 4,
            activation=name,
            activation_params=params,
        )
        for name, params in {"LeakyRelu": [0.2], "Clip": [-0.5, 1.0], "HardSigmoid": [0.3, 0.4]}.items()
    ),
    *(case("FusedGemm", f(3, 4), f(4, 5), f(5), activation=name) for name in ("Relu", "Softplus", "Softsign", "Tanh")),
    *(
        case("FusedGemm", f(3, 4), f(5, 4), transB=1, alpha=0.5, activation=name, activation_alpha=0.3)
        for name in ("LeakyRelu", "Elu", "ThresholdedRelu")
    ),
    case("FusedGemm", f(3, 4), f(4, 5), activation="Selu", activation_alpha=1.5, activation_gamma=1.1),
    case("FusedGemm", f(3, 4), f(4, 5), activation="HardSigmoid", activation_alpha=0.3, activation_beta=0.4),
    *(attention(mask) for mask in (i32(3, 2), i32(3, 2, 1, 0), KEYS, PAIRS, i32([1], [1]))),
    attention(KEYS, bias=f(1, 2, 3, 3), mask_filter_value=-2.0, scale=0.3),
    attention(i32(3, 2), unidirectional=1),
    attention(i32([1, 0, 1, 1, 1], [1, 1, 1, 1, 0]), f(2, 2, 2, 2, 4), unidirectional=1, outputs=2),
    multi_head(),
    *(multi_head(f(24), mask) for mask in (i32(3, 2), KEYS, PAIRS)),
    multi_head(None, None, f(2, 1, 3, 3), scale=0.2, unidirectional=1),
    multi_head(f(24), None, None, f(2, 2, 2, 4), f(2, 2, 2, 4), outputs=3, unidirectional=1),
    case("MultiHeadAttention", f(2, 3, 8), f(2, 5, 8), f(2, 5, 4), f(20), num_heads=2),
    case("MultiHeadAttention", f(2, 3, 8), f(2, 2, 5, 4), f(2, 2, 5, 4), f(24), num_heads=2),
    case("RotaryEmbedding", f(2, 3, 32), np.array([2]), *TABLES),
    case("RotaryEmbedding", f(2, 2, 3, 16), np.array([[0, 4, 2], [8, 1, 1]]), *TABLES, interleaved=1),
    case("RotaryEmbedding", f(2, 3, 48), np.array([1]), *TABLES, num_heads=2, rotary_embedding_dim=16),
    grouped(4, 0, [3, 3], 4),
    grouped(4, 0, [3, 3], 4, packed=True, scale=0.1, softcap=1.5),
    grouped(4, 0, [3], 4, *TABLES, do_rotary=1, local_window_size=2),
    grouped(4, 0, [3, 1], 4),
    grouped(3, 0, [2, 2], 3, *TABLES, np.array([[2, 0, 7], [5, 1, 1]]), do_rotary=1),
    grouped(1, 4, [4, 2], 5, *TABLES, do_rotary=1, rotary_interleaved=1),
    grouped(3, 2, [4], 5, *TABLES, np.array([[5, 1, 7]]), f(1, 4, 3, 5), do_rotary=1),
    grouped(1, 6, [3, 2], 4),
    grouped(3, 0, [2], 3, None, None, None, None, f(4)),
    grouped(3, 0, [2], 3, smooth_softmax=1),
    grouped(3, 0, [2], 3, causal=0),
    *(
        case("GatherBlockQuantized", levels(np.uint8, 5, 6 * bits), IDS, f(5, 3), zeros, bits=bits, block_size=16)
        for bits in (4, 8)
        for zeros in (None, levels(np.uint8, 5, (3 * bits + 7) // 8))
    ),
    *(
        case(
            "GatherBlockQuantized",
            levels(dtype, 32, 4),
            IDS,
            f(2, 4),
            zeros,
            block_size=16,
            quantize_axis=0,
            gather_axis=axis,
        )
        for dtype, axis in ((ml_dtypes.int4, 0), (ml_dtypes.uint4, 1))
        for zeros in (None, levels(dtype, 2, 4))
    ),
]


@pytest.mark.parametrize(("op_type", "inputs", "outputs", "attributes"), CASES)
def test_values_are_onnxruntimes(tmp_path, op_type, inputs, outputs, attributes):
    path, given = saved(tmp_path, op_type, inputs, outputs, attributes)
    run = run_file(path, given)
    for name, expected in onnxruntime_outputs(path, given).items():
        np.testing.assert_allclose(run.values[name], expected, 1e-4, 1e-5, err_msg=name)
    run.assert_gradients_match_differences()


@pytest.mark.parametrize("channels_last", [0, 1])
def test_group_norm_is_pytorchs(tmp_path, channels_last):
    """onnxruntime has this operator only on a GPU."""
    x, gamma, beta = f(2, 6, 3, 4), f(6), f(6)
    order = (0, 2, 3, 1) if channels_last else (0, 1, 2, 3)
    attributes = {"groups": 2, "activation": channels_last, "channels_last": channels_last}
    path, given = saved(tmp_path, "GroupNorm", [x.transpose(order), gamma, beta], 1, attributes)
    y = torch.nn.functional.group_norm(torch.tensor(x), 2, torch.tensor(gamma), torch.tensor(beta))
    expected = (torch.nn.functional.silu(y) if channels_last else y).permute(order)
    np.testing.assert_allclose(run_file(path, given).values["y0"], expected, 1e-4, 1e-5)


def test_the_forms_that_onnxruntime_has_only_on_a_gpu_equal_those_that_it_has_here(tmp_path):
    x, packed = [f(2, 3, 8), f(8, 24) / 3, f(24)], f(2, 3, 2, 3, 4)
    apart = [packed[:, :, :, part].reshape(2, 3, 8) for part in range(3)]
    longest = np.pad(PAIRS, [(0, 0), (0, 2), (0, 2)])[:, None]
    for op_type, ours, theirs in (
        ("Attention", [*x, longest], [*x, PAIRS]),
        ("Attention", [*x, i32(3, 2, 0, 3, 6, 0, 3, 6)], [*x, i32(3, 2)]),
        ("MultiHeadAttention", [packed], apart),
        ("MultiHeadAttention", [apart[0], packed[:, :, :, 1:]], apart),
    ):
        expected = onnxruntime_outputs(*saved(tmp_path, op_type, theirs, 1, {"num_heads": 2}))["y0"]
        actual = run_file(*saved(tmp_path, op_type, ours, 1, {"num_heads": 2})).values["y0"]
        np.testing.assert_allclose(actual, expected, 1e-4, 1e-5)
