"""Writing gradient models, and running them in onnxruntime."""

import numpy as np
import onnx
import onnxruntime

from gaudit.checks.preparation import build, working_on
from gaudit.onnx_export import save
from gaudit.problems.gradient_draft import gradient_draft


def written(case, path):
    """Write without an audit, for tests that have a judge of their own. Return the problem."""
    with working_on(case):
        problem, _ = build(case, {})
        (draft, *ports), _ = gradient_draft(problem)
        save(draft, path, *ports)
    return problem


def session_of(path):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(path, options)


def run(path, feeds):
    session = session_of(path)
    return dict(zip([each.name for each in session.get_outputs()], session.run(None, feeds), strict=True))


def upstreams_for(path, shapes=None):
    """`shapes` are those of the audited outputs, which a model with dynamic axes does not state."""
    random, inputs = np.random.default_rng(5), onnx.load(path, load_external_data=False).graph.input
    types = {each.name: each.type.tensor_type for each in inputs if each.name.startswith("upstream")}
    shapes = shapes or [[dim.dim_value for dim in each.shape.dim] for each in types.values()]
    return {
        name: np.asarray(random.normal(size=shape)).astype(onnx.helper.tensor_dtype_to_np_dtype(each.elem_type))
        for (name, each), shape in zip(types.items(), shapes, strict=False)
    }


def assert_close(actual, expected, share, name="", scale=0.0):
    """To within a share of the largest value."""
    expected = np.asarray(expected, float)
    largest = max(np.abs(expected).max(initial=0, where=np.isfinite(expected)), scale)
    assert actual.shape == expected.shape, name
    np.testing.assert_allclose(actual.astype(float), expected, 0, share * largest, err_msg=name)


def declared_axes(path):
    """Each input's sizes, with names for the dynamic ones."""
    inputs = onnx.load(path, load_external_data=False).graph.input
    return {each.name: [dim.dim_param or dim.dim_value for dim in each.type.tensor_type.shape.dim] for each in inputs}
