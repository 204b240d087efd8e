"""Write classifier.onnx: a small untrained network that sorts points in the plane into two classes."""

from pathlib import Path

import numpy as np
import onnx

model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 21]>
    classifier (float[batch, 2] points) => (float[batch, 2] logits) {
        [hidden] sums = Gemm(points, hidden_weight, hidden_bias)
        [bend] features = Tanh(sums)
        [head] logits = Gemm(features, head_weight, head_bias)
    }
""")
random = np.random.default_rng(0)
for name, shape in {"hidden_weight": (2, 16), "hidden_bias": 16, "head_weight": (16, 2), "head_bias": 2}.items():
    model.graph.initializer.append(onnx.numpy_helper.from_array(random.normal(0, 0.5, shape).astype("float32"), name))
onnx.save(model, Path(__file__).with_name("classifier.onnx"))
