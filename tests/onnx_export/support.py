"""Writing gradient models, and running them in onnxruntime."""

import numpy as np
import onnx
import onnxruntime

from gaudit.checks.preparation import build, working_on
from gaudit.onnx_export import lower, save
from gaudit.problems.gradient_ports import gradient_ports


def written(case, path):
    """Write without an audit, for tests that have a judge of their own. Return the problem."""
    with working_on(case):
        problem, _ = build(case, {})
        graph, *ports = gradient_ports(problem)
        save(lower(graph, *ports), path, *ports)
    return problem


def session_of(path):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(path, options)


def run(path, feeds):
    session = session_of(path)
    return dict(zip([each.name for each in session.get_outputs()], session.run(None, feeds), strict=True))


def upstreams_for(path):
    random, inputs = np.random.default_rng(5), onnx.load(path, load_external_data=False).graph.input
    types = {each.name: each.type.tensor_type for each in inputs if each.name.startswith("upstream")}
    return {
        name: np.asarray(random.normal(size=[dim.dim_value for dim in each.shape.dim])).astype(
            onnx.helper.tensor_dtype_to_np_dtype(each.elem_type)
        )
        for name, each in types.items()
    }


def assert_close(actual, expected, share, name="", scale=0.0):
    """To within a share of the largest value."""
    expected = np.asarray(expected, float)
    largest = max(np.abs(expected).max(initial=0, where=np.isfinite(expected)), scale)
    assert actual.shape == expected.shape, name
    np.testing.assert_allclose(actual.astype(float), expected, 0, share * largest, err_msg=name)
