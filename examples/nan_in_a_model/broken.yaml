# Random inputs never have a norm of zero, but a batch with a row of padding does. Run build.py first.
onnx: broken.onnx
inputs:
  features: [[1, 2, 3], [0, 0, 0]]
  target: {value: [[0.6, 0.8], [0, 0]], grad: false}
loss: mse_loss(unit, target)
