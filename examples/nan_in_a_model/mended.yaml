# The same batch and loss, with the epsilon under the square root. Run build.py first.
onnx: mended.onnx
inputs:
  features: [[1, 2, 3], [0, 0, 0]]
  target: {value: [[0.6, 0.8], [0, 0]], grad: false}
loss: mse_loss(unit, target)
