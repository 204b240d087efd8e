"""Load a text encoder in onnxruntime and run it once, on a batch of 2 by 16 tokens."""

import sys

import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
session.run(None, {each.name: np.ones((2, 16), np.int64) for each in session.get_inputs()})
