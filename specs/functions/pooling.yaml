# Pooling. Overlapping windows must add their gradients, and windows at the edges have their own divisors.
cases:
  - name: max_pool1d with dilation
    inputs: {x: {shape: [2, 2, 10]}}
    graph: max_pool1d(x, 3, stride=1, dilation=2)
  - name: max_pool1d at ties
    inputs: {x: [[1, 3, 3, 0, 2, 2]]}
    graph: max_pool1d(x, 3, stride=1)
  - name: max_pool2d, overlapping and padded
    inputs: {x: {shape: [1, 2, 6, 6]}}
    graph: max_pool2d(x, kernel_size=3, stride=2, padding=1)
  - name: max_pool2d with ceil_mode
    inputs: {x: {shape: [2, 5, 7]}}
    graph: max_pool2d(x, 2, ceil_mode=True)
  - name: max_pool3d
    inputs: {x: {shape: [1, 2, 4, 4, 3]}}
    graph: max_pool3d(x, 2, stride=(2, 1, 1))
  - name: avg_pool1d with ceil_mode
    inputs: {x: {shape: [2, 2, 8]}}
    graph: avg_pool1d(x, 3, stride=2, ceil_mode=True)
  - name: avg_pool2d, not counting the padding
    inputs: {x: {shape: [1, 2, 5, 5]}}
    graph: avg_pool2d(x, 3, stride=2, padding=1, count_include_pad=False)
  - name: avg_pool2d as a sum
    inputs: {x: {shape: [2, 4, 6]}}
    graph: avg_pool2d(x, (2, 3), divisor_override=1)
  - name: avg_pool3d
    inputs: {x: {shape: [1, 2, 3, 4, 4]}}
    graph: avg_pool3d(x, 2, stride=(1, 2, 2), padding=(1, 0, 0))
  - name: adaptive_avg_pool2d with uneven windows
    inputs: {x: {shape: [1, 2, 5, 7]}}
    graph: adaptive_avg_pool2d(x, (3, 4))
  - name: adaptive_avg_pool2d, global
    inputs: {x: {shape: [2, 3, 4, 4]}}
    graph: adaptive_avg_pool2d(x, 1)
  - name: adaptive_avg_pool1d
    inputs: {x: {shape: [2, 2, 7]}}
    graph: adaptive_avg_pool1d(x, 3)
  - name: adaptive_avg_pool3d
    inputs: {x: {shape: [1, 2, 3, 2, 5]}}
    graph: adaptive_avg_pool3d(x, (2, 3, 3))
