# Normalization layers. The gradient also flows through the mean and the variance, which hand-written kernels forget.
cases:
  - name: layer_norm
    inputs: {x: {shape: [4, 8]}, w: {shape: [8]}, b: {shape: [8]}}
    graph: layer_norm(x, [8], w, b)
  - name: layer_norm over two axes, with a large eps
    inputs: {x: {shape: [2, 3, 4]}}
    graph: layer_norm(x, [3, 4], eps=0.1)
  - name: rms_norm
    inputs: {x: {shape: [4, 8]}, w: {shape: [8]}}
    graph: rms_norm(x, [8], w, eps=1e-6)
  - name: rms_norm with the default eps
    inputs: {x: {shape: [3, 6]}}
    graph: rms_norm(x, [6])
  - name: group_norm
    inputs: {x: {shape: [2, 4, 3, 3]}, w: {shape: [4]}, b: {shape: [4]}}
    graph: group_norm(x, 2, w, b)
  - name: batch_norm in training
    inputs: {x: {shape: [4, 3, 2, 2]}, w: {shape: [3]}, b: {shape: [3]}}
    graph: batch_norm(x, None, None, w, b, training=True)
  - name: batch_norm in evaluation
    inputs:
      x: {shape: [4, 3]}
      mean: {shape: [3], grad: false}
      var: {shape: [3], fill: 0.5 + 1.5 * uniform, range: [0, inf], grad: false}
      w: {shape: [3]}
      b: {shape: [3]}
    graph: batch_norm(x, mean, var, w, b)
  - name: normalize
    inputs: {x: {shape: [3, 5]}}
    graph: normalize(x)
  - name: normalize by the 1-norm
    inputs: {x: {shape: [4, 3]}}
    graph: normalize(x, p=1, dim=0)
