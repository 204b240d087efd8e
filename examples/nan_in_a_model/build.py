"""Write broken.onnx and mended.onnx beside this script: an encoder that scales each embedding to unit length."""

from pathlib import Path

import onnx

ENCODER = """
<ir_version: 8, opset_import: ["": 17]>
encoder (float[batch, 3] features) => (float[batch, 2] unit)
<float[3, 2] weight = {{0.5, -1.0, 0.25, 0.75, -0.5, 1.5}}>
{{
    epsilon = Constant <value_float = 1e-6> ()
    embedding = MatMul (features, weight)
    squares = ReduceSumSquare <axes = [1]> (embedding)
    {length}
    unit = Div (embedding, length)
}}
"""
LENGTHS = {
    # The epsilon comes too late. It keeps the output finite, but the slope of Sqrt at zero is infinite.
    "broken": "norm = Sqrt (squares)  length = Add (norm, epsilon)",
    "mended": "padded = Add (squares, epsilon)  length = Sqrt (padded)",
}

if __name__ == "__main__":
    for name, length in LENGTHS.items():
        onnx.save(onnx.parser.parse_model(ENCODER.format(length=length)), Path(__file__).with_name(f"{name}.onnx"))
