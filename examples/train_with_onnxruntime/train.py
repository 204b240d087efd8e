"""Teach the classifier to tell the inside of a circle from the outside. Only onnxruntime computes."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime

path = Path(__file__).with_name("gradient.onnx")
onnxruntime.set_default_logger_severity(3)  # It warns of each weight that can be fed.
session = onnxruntime.InferenceSession(path)
stored = {each.name: onnx.numpy_helper.to_array(each) for each in onnx.load(path).graph.initializer}
weights = {each.name: stored[each.name] for each in session.get_overridable_initializers()}

random = np.random.default_rng(0)
for step in range(301):
    points = random.normal(size=(64, 2)).astype("float32")
    labels = (np.hypot(*points.T) < 1.2).astype("int64")
    loss, *gradients = session.run(None, {"points": points, "labels": labels, **weights})
    for output, gradient in zip(session.get_outputs()[1:], gradients, strict=True):
        name = output.name.removesuffix("_grad")
        weights[name] = weights[name] - 0.5 * gradient
    if step % 100 == 0:
        print(f"step {step}: loss {loss:.3f}")
