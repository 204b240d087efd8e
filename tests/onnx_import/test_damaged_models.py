"""Every damaged model ends in outputs and gradients, or in a clear error."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gaudit.engine.memory import memory_limit
from gaudit.onnx_import import load_model, operators
from gaudit.records.errors import GauditError
from tests.fuzzing.support import fuzz
from tests.onnx_import.support import Run, parse_text

WHOLE = parse_text(
    """(float[1, 2, 4, 4] x, int64[2] ids) => (float[] y)
    <float[2, 2, 1, 1] w = {1, 2, 3, 4}, int64[2] shape = {4, -1}, int64 trips = {2}, float[4] scales = {1, 1, 2, 2}> {
        features = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (x, w)
        large = Resize <mode = "linear"> (features, "", scales)
        pooled = MaxPool <kernel_shape = [3, 3], strides = [3, 3]> (large)
        rows = Reshape(pooled, shape)
        picked = Gather <axis = 0> (rows, ids)
        last = Loop(trips, "", picked) <body = g (int64 i, bool c, float[] s) => (bool c, float[] t) {
            t = Softmax <axis = -1> (s) }>
        y = local.Scale <factor = 0.5> (last)
    }
    <domain: "local", opset_import: ["": 21]> Scale <factor> (p) => (q) { q = Shrink <bias: float = @factor> (p) }"""
)
NUMBERS = st.sampled_from([0, 1, -1, 2, 3, -7, 10**6, 2**62, -(2**63)])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("damaged") / "model.onnx"


def outcome(path, content):
    path.write_bytes(content)
    try:
        with memory_limit(2**24):
            model = load_model(path)
            shapes = {each: [dim if dim in range(9) else 2 for dim in each.dims or ()] for each in model.inputs}
            run = Run(model, {each.name: np.ones(shape, each.dtype) for each, shape in shapes.items()})
            run.gradients(run.random_upstreams())
    except GauditError as error:
        return "error" if error.message else "silent"
    return "ran"


def test_the_undamaged_model_runs(path):
    assert outcome(path, WHOLE.SerializeToString()) == "ran"


@fuzz(300)
@given(st.lists(st.tuples(st.integers(0, WHOLE.ByteSize() - 1), st.integers(0, 255)), min_size=1, max_size=3))
def test_changed_bytes(path, changes):
    content = bytearray(WHOLE.SerializeToString())
    for position, byte in changes:
        content[position] = byte
    assert outcome(path, content) in ("ran", "error")


@fuzz(300)
@given(st.data())
def test_changed_nodes(path, data):
    model = onnx.ModelProto.FromString(WHOLE.SerializeToString())
    graph = model.graph
    node = graph.node[data.draw(st.integers(0, len(graph.node) - 1))]
    names = st.sampled_from(["", "x", "ids", "w", "shape", "trips", "scales", "rows"])
    match data.draw(st.sampled_from(["operator", "inputs", "attributes", "constants"])):
        case "operator":
            node.op_type, node.domain = data.draw(st.sampled_from(list(operators()))), ""
            node.input[:] = data.draw(st.lists(names, min_size=1, max_size=4))
            del node.attribute[:]
        case "inputs":
            node.input[:] = data.draw(st.lists(names, max_size=4))
        case "attributes":
            for attribute in node.attribute:
                attribute.i, attribute.ints[:] = data.draw(NUMBERS), data.draw(st.lists(NUMBERS, max_size=4))
        case "constants":
            graph.initializer[1].int64_data[:] = data.draw(st.lists(NUMBERS, min_size=2, max_size=2))
            graph.initializer[3].float_data[2:] = data.draw(st.lists(st.floats(width=32), min_size=2, max_size=2))
    assert outcome(path, model.SerializeToString()) in ("ran", "error")
