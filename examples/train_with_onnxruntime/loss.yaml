onnx: classifier.onnx
dims: {batch: 64}
inputs:
  labels: {shape: [64], dtype: int64}
loss: cross_entropy(logits, labels)
wrt: ["*_weight", "*_bias"]
