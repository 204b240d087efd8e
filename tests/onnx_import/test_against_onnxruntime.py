"""Meanings that the standard's node cases leave out, old opsets above all, against onnxruntime."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.onnx_import.support import onnxruntime_outputs, run_file, save_model

RANDOM = np.random.default_rng(0)
MS = {"domain": "com.microsoft"}


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def positive(*shape):
    return RANDOM.uniform(0.2, 2, shape).astype(np.float32)


def floats(values):
    return np.array(values, np.float32)


def ints(values, dtype=np.int64):
    return np.array(values, dtype)


def levels(*shape):
    return RANDOM.integers(0, 256, shape, np.uint8)


def case(op_type, opset, inputs, outputs=1, **attributes):
    return pytest.param(op_type, opset, inputs, outputs, attributes, id=f"{op_type}-{opset}")


def recurrent(op_type, gates, states, opset=14, extra=(), **attributes):
    weights = [normal(2, gates * 3, 2), normal(2, gates * 3, 3), normal(2, gates * 6)]
    inputs = [normal(6, 3, 2), *weights, ints([6, 2, 4], np.int32), *(normal(2, 3, 3) for _ in range(states)), *extra]
    return case(op_type, opset, inputs, 1 + states, hidden_size=3, direction="bidirectional", **attributes)


def resized(mode, transformation, scales, opset=13, **attributes):
    inputs = [normal(1, 2, 10, 7), floats([]), floats([1, 1, *scales])]
    return case("Resize", opset, inputs, mode=mode, coordinate_transformation_mode=transformation, **attributes)


IMAGE = normal(2, 3, 7, 6)
ROIS = floats([[0.3, 0.6, 4.1, 5.2], [-2, 1.1, 3.3, 9.4], [2.2, 2.3, 2.4, 2.9], [0.1, 0.2, 4.6, 4.9]])
EMPTY_ROIS = floats([[2.2, 2.3, 2.2, 2.3], [0.3, 0.6, 4.1, 5.2], [2.2, 1.1, 2.2, 4.3], [4.1, 4.2, 1.3, 1.4]])
BOXES = np.sort(positive(2, 12, 2, 2), axis=2).reshape(2, 12, 4)
REPEATED = ints([[0, 2, 0], [0, -1, 1]])
SCAN_BODY = helper.make_graph(
    [helper.make_node("Mul", ["state", "item"], ["next"]), helper.make_node("Tanh", ["next"], ["each"])],
    "body",
    [helper.make_tensor_value_info(name, TensorProto.FLOAT, [2]) for name in ("state", "item")],
    [helper.make_tensor_value_info(name, TensorProto.FLOAT, [2]) for name in ("next", "each")],
)
CASES = [
    *(case(name, opset, [IMAGE], axis=1) for name in ("Softmax", "LogSoftmax", "Hardmax") for opset in (7, 11, 13)),
    case("Softmax", 12, [IMAGE]),
    case("Clip", 9, [IMAGE], min=-0.5),
    case("Clip", 11, [IMAGE, None, floats(0.5)]),
    case("Pad", 7, [IMAGE], pads=[0, 0, 1, -2, 0, 1, 0, 3], value=1.5),
    case("Pad", 11, [IMAGE, ints([0, 0, 2, -1, 0, 0, -1, 3])], mode="reflect"),
    case("Slice", 9, [IMAGE], starts=[1, -4], ends=[1000, -1], axes=[1, 3]),
    case("Slice", 11, [IMAGE, ints([-100, 100]), ints([-(2**63), -100]), ints([2, -1]), ints([-1, -2])]),
    case("Split", 11, [IMAGE], 2, axis=-2, split=[5, 2]),
    case("Split", 18, [IMAGE], 3, axis=2, num_outputs=3),
    case("Squeeze", 11, [normal(1, 3, 1)], axes=[-1]),
    case("Unsqueeze", 11, [IMAGE], axes=[-1, 0]),
    case("Concat", 13, [normal(2, 0), normal(2, 3)], axis=1),
    case("ReduceSum", 11, [IMAGE], axes=[0, -1], keepdims=0),
    case("ReduceMean", 13, [ints([[7, 2], [-7, 2]], np.int32)], axes=[1]),
    case("ReduceL2", 13, [IMAGE], axes=[1]),
    case("TopK", 9, [IMAGE], 2, k=2, axis=2),
    case("TopK", 11, [floats([1, 3, 3, 0, 3]), ints([2])], 2),
    case("Dropout", 7, [IMAGE], ratio=0.3),
    case("Div", 14, [ints([7, -7, 7, 2**60 + 1]), ints([2, 2, -2, 1])]),
    case("Mul", 14, [ints([2**30, 3], np.int32), ints([6, 5], np.int32)]),
    case("Pow", 15, [ints([2, -3, 4]), ints([3, 3, 0])]),
    case("Cast", 13, [floats([1.9, -1.9, 0.2])], to=TensorProto.INT32),
    case("Range", 11, [floats(0), floats(0.3), floats(0.1)]),
    case("NonZero", 9, [floats([[[0, 1], [2, 0]], [[0, 0], [3, 4]]])]),
    case("OneHot", 11, [ints([[0, -1], [7, 2]]), ints(3), floats([0.5, 2])], axis=1),
    case("Gemm", 7, [normal(3, 2), normal(4, 3), normal(4)], transA=1, transB=1, alpha=0.5, beta=2.0),
    case("BatchNormalization", 9, [IMAGE, normal(3), normal(3), normal(3), positive(3)]),
    case("BatchNormalization", 7, [IMAGE, *(positive(3, 7, 6) for _ in range(4))], spatial=0),
    case("GroupNormalization", 21, [normal(2, 4, 3), normal(4), normal(4)], num_groups=2),
    case("LayerNormalization", 12, [IMAGE, normal(6), normal(6)]),
    case("SimplifiedLayerNormalization", 14, [IMAGE, normal(6)], 2),
    case("SimplifiedLayerNormalization", 14, [IMAGE, IMAGE[0, 0]], 2, axis=2),
    case("LRN", 9, [IMAGE], size=3, alpha=0.5),
    case("Conv", 11, [IMAGE, normal(6, 1, 2, 3)], group=3, strides=[2, 2], auto_pad="SAME_LOWER"),
    case("ConvTranspose", 11, [IMAGE, normal(3, 2, 3, 4)], strides=[2, 3], auto_pad="SAME_LOWER"),
    case("ConvTranspose", 11, [IMAGE, normal(3, 2, 3, 3)], strides=[2, 2], output_shape=[14, 12]),
    case("ConvTranspose", 11, [IMAGE, normal(3, 2, 3, 3)], strides=[2, 2], pads=[1, 0, 2, 1], output_padding=[1, 1]),
    case("MaxPool", 12, [IMAGE], 2, kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 0, 1], ceil_mode=1),
    case("MaxPool", 8, [IMAGE], 2, kernel_shape=[2, 2], storage_order=1),
    case("AveragePool", 19, [IMAGE], kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1, count_include_pad=1),
    case("AveragePool", 7, [IMAGE], kernel_shape=[2, 3], strides=[2, 2], auto_pad="SAME_UPPER"),
    case("Upsample", 7, [IMAGE], scales=[1.0, 1.0, 2.0, 1.5], mode="linear"),
    case("Upsample", 9, [IMAGE, floats([1, 1, 2.5, 3])]),
    case("Resize", 10, [IMAGE, floats([1, 1, 0.6, 1.7])]),
    case("Resize", 10, [IMAGE, floats([1, 1, 0.6, 1.7])], mode="linear"),
    resized("nearest", "tf_half_pixel_for_nn", [1.7, 0.6], opset=11),
    resized("nearest", "asymmetric", [0.7, 3], nearest_mode="floor"),
    resized("linear", "pytorch_half_pixel", [0.1, 1.6]),
    resized("linear", "align_corners", [0.7, 1.6]),
    resized("cubic", "half_pixel", [1.3, 0.6], exclude_outside=1),
    resized("linear", "half_pixel", [0.4, 0.6], opset=18, antialias=1, exclude_outside=1),
    case("RoiAlign", 10, [IMAGE, ROIS, ints([1, 0, 0, 1])], output_height=2, output_width=3),
    case("RoiAlign", 16, [IMAGE, ROIS, ints([1, 0, 0, 1])], output_height=2, output_width=3, spatial_scale=0.9),
    case("RoiAlign", 16, [IMAGE, ROIS, ints([1, 0, 0, 1])], mode="max", sampling_ratio=2),
    *(
        case("RoiAlign", 16, [IMAGE, EMPTY_ROIS, ints([1, 0, 0, 1])], mode=mode, output_width=2, sampling_ratio=ratio)
        for mode in ("avg", "max")
        for ratio in (0, 2)
    ),
    case("RoiAlign", 16, [IMAGE, EMPTY_ROIS[:1], ints([1])]),
    case("MaxRoiPool", 11, [IMAGE, floats([[1, 0, 1, 4, 5], [0, 2, 2, 9, 3]])], pooled_shape=[2, 3]),
    case("NonMaxSuppression", 11, [BOXES, normal(2, 3, 12), ints([4]), floats([0.2]), floats([-0.5])]),
    *(case("ScatterElements", 18, [normal(3, 3), REPEATED, normal(2, 3)], reduction=how) for how in ("mul", "min")),
    case("GatherND", 13, [IMAGE, ints([[[2, -1]], [[0, 3]]])], batch_dims=1),
    case("DFT", 17, [normal(2, 5, 2), ints(8)], inverse=1),
    case(
        "Scan", 8, [ints([3, 2]), normal(2, 2), normal(2, 3, 2)], 2, body=SCAN_BODY, num_scan_inputs=1, directions=[1]
    ),
    case(
        "Scan",
        11,
        [normal(2), normal(2, 7)],
        2,
        body=SCAN_BODY,
        num_scan_inputs=1,
        scan_input_axes=[-1],
        scan_output_axes=[1],
        scan_output_directions=[1],
    ),
    recurrent("RNN", 1, 1, 7, activations=["LeakyRelu", "Softsign"], activation_alpha=[0.3]),
    recurrent("GRU", 3, 1, linear_before_reset=1),
    recurrent("GRU", 3, 1, 7, clip=0.7),
    recurrent("LSTM", 4, 2, extra=[normal(2, 9)]),
    recurrent("LSTM", 4, 2, 7, clip=0.7, input_forget=1),
    case("QuantizeLinear", 13, [IMAGE, positive(3) / 50, ints([0, -9, 100], np.int8)]),
    case("ConvInteger", 10, [levels(1, 2, 4, 4), levels(3, 2, 2, 2), levels(), levels()], pads=[1, 1, 0, 1]),
    *(case(name, 17, [normal(2, 3, 4), normal(4)], **MS) for name in ("BiasGelu", "FastGelu")),
    case("QuickGelu", 17, [IMAGE], **MS),
    case("FusedMatMul", 17, [normal(3, 2, 4), normal(2, 5, 4)], alpha=0.5, transB=1, transBatchA=1, **MS),
    case("SkipLayerNormalization", 17, [normal(2, 3, 4), normal(2, 3, 4), normal(4), normal(4), normal(4)], 4, **MS),
    case("SkipSimplifiedLayerNormalization", 17, [normal(2, 3, 4), normal(2, 3, 4), normal(4)], 4, **MS),
    case(
        "EmbedLayerNormalization",
        17,
        [
            *(ints(ids, np.int32) for ids in ([[4, 0, 2]], [[0, 1, 1]])),
            *(normal(5, 4), normal(6, 4), normal(2, 4), normal(4), normal(4), ints([[1, 1, 0]], np.int32)),
        ],
        2,
        **MS,
    ),
    *(
        case("Attention", 17, [normal(2, 3, 4), normal(4, 12), normal(12), ints(mask, np.int32)], num_heads=2, **more)
        for mask, more in (([3, 2], MS), ([[1, 1, 1], [1, 0, 1]], MS | {"unidirectional": 1}))
    ),
    case("DynamicQuantizeMatMul", 17, [normal(2, 4), levels(4, 3), positive(3), levels(3), normal(3)], **MS),
    case("MatMulNBits", 17, [normal(2, 40), levels(3, 3, 8), positive(9), levels(6)], K=40, N=3, block_size=16, **MS),
]


@pytest.mark.parametrize(("op_type", "opset", "inputs", "outputs", "attributes"), CASES)
def test_a_node_agrees_with_onnxruntime(tmp_path, op_type, opset, inputs, outputs, attributes):
    names = ["" if values is None else f"x{position}" for position, values in enumerate(inputs)]
    given = {name: values for name, values in zip(names, inputs, strict=True) if name}
    node = helper.make_node(op_type, names, [f"y{position}" for position in range(outputs)], **attributes)
    path = save_model(tmp_path / "m.onnx", [node], given, node.output, opset=opset, domains=[MS["domain"]])

    run = run_file(path, given)
    for name, expected in onnxruntime_outputs(path, given).items():
        assert run.values[name].shape == expected.shape
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(run.values[name], expected, rtol=1e-4, atol=1e-5)
        else:
            np.testing.assert_array_equal(run.values[name], expected)
    run.assert_gradients_match_differences()
