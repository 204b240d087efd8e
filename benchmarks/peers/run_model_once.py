"""Load a model in onnxruntime and run it once, on ones. Further arguments size its dynamic axes, as NAME=N."""

import sys

import numpy as np
import onnxruntime

sizes = {name: int(size) for name, size in (word.split("=") for word in sys.argv[2:])}
session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
inputs = {
    each.name: np.ones([sizes.get(dim, dim) for dim in each.shape], np.int64 if "int" in each.type else np.float32)
    for each in session.get_inputs()
}
session.run(None, inputs)
