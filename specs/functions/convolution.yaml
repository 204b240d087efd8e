# Convolutions and their transposes. Each audits the input, the weight and the bias.
cases:
  - name: conv1d with stride and padding
    inputs: {x: {shape: [2, 3, 9]}, w: {shape: [4, 3, 3]}, b: {shape: [4]}}
    graph: conv1d(x, w, b, stride=2, padding=1)
  - name: conv1d, same padding for an even kernel, no batch
    inputs: {x: {shape: [2, 7]}, w: {shape: [3, 2, 4]}}
    graph: conv1d(x, w, padding="same")
  - name: conv2d with each axis set apart
    inputs: {x: {shape: [2, 2, 6, 7]}, w: {shape: [3, 2, 3, 2]}, b: {shape: [3]}}
    graph: conv2d(x, w, b, stride=(2, 1), padding=(1, 0), dilation=(1, 2))
  - name: conv2d, depthwise
    inputs: {x: {shape: [1, 3, 5, 5]}, w: {shape: [6, 1, 3, 3]}}
    graph: conv2d(x, w, padding=1, groups=3)
  - name: conv3d
    inputs: {x: {shape: [1, 2, 3, 4, 4]}, w: {shape: [2, 2, 2, 3, 2]}, b: {shape: [2]}}
    graph: conv3d(x, w, b, stride=(1, 1, 2), padding=(0, 1, 0))
  - name: conv_transpose1d with output padding
    inputs: {x: {shape: [2, 2, 5]}, w: {shape: [2, 3, 3]}, b: {shape: [3]}}
    graph: conv_transpose1d(x, w, b, stride=2, padding=1, output_padding=1)
  - name: conv_transpose2d, doubling the size
    inputs: {x: {shape: [1, 2, 3, 3]}, w: {shape: [2, 3, 4, 4]}}
    graph: conv_transpose2d(x, w, stride=2, padding=1)
  - name: conv_transpose2d with groups and dilation
    inputs: {x: {shape: [1, 4, 3, 2]}, w: {shape: [4, 1, 2, 3]}, b: {shape: [2]}}
    graph: conv_transpose2d(x, w, b, groups=2, dilation=(2, 1))
  - name: conv_transpose3d
    inputs: {x: {shape: [1, 2, 2, 3, 2]}, weight: {shape: [2, 2, 2, 3, 2]}, bias: {shape: [2]}}
    graph: conv_transpose3d(x, weight, bias, stride=(1, 2, 1), padding=(0, 1, 0), output_padding=(0, 1, 0))
