# Convolutions and pooling, with each pair of settings, at sizes that the stride divides and sizes that leave a rest.
cases:
  - name: conv1d
    inputs: {x: {shape: [2, 4, n]}, w: {shape: [6, 4 // groups, 3]}, b: {shape: [6]}}
    graph: conv1d(x, w, b, stride, padding, dilation, groups)
    sweep: {n: [7, 18], stride: 1..2, padding: [0, 2], dilation: 1..2, groups: 1..2}
  # Each setting differs between the two axes, so that one cannot stand in for the other.
  - name: conv2d
    inputs: {x: {shape: [2, 4, 6, 7]}, w: {shape: [2, 4 // groups, 2, 3]}, b: {shape: [2]}}
    graph: conv2d(x, w, b, stride, padding, dilation, groups)
    sweep: {stride: [1, 2, [3, 2]], padding: [0, 1, [2, 0]], dilation: [1, [2, 1]], groups: 1..2}
  - name: conv2d that leaves a border unread
    inputs: {x: {shape: [1, 2, height, width]}, w: {shape: [2, 2, 3, 3]}}
    graph: conv2d(x, w, stride=2)
    sweep: {height: 5..6, width: 5..6}
  - name: conv2d by kernel
    inputs: {x: {shape: [batch, channels, 5, 5]}, w: {shape: [channels, channels, k, k]}}
    graph: conv2d(x, w)
    sweep: [{batch: 1, channels: 1, k: 3}, {batch: 3, channels: 3, k: 3}, {batch: 1, channels: 17, k: 1}, {batch: 2, channels: 2, k: 5}]
  - name: conv3d
    inputs: {x: {shape: [2, 2, 4, 5, 4]}, w: {shape: [2, 2 // groups, 2, 2, 3]}, b: {shape: [2]}}
    graph: conv3d(x, w, b, stride, padding, dilation, groups)
    sweep:
      - {stride: 1, padding: 0, dilation: 1, groups: 1}
      - {stride: 2, padding: 1, dilation: 1, groups: 2}
      - {stride: 2, padding: 0, dilation: [1, 2, 1], groups: 1}
      - {stride: 1, padding: 1, dilation: [1, 2, 1], groups: 1}
      - {stride: 1, padding: 0, dilation: [1, 2, 1], groups: 2}
  - name: conv_transpose1d
    inputs: {x: {shape: [2, 4, 5]}, w: {shape: [4, 3, 3]}, b: {shape: [3 * groups]}}
    graph: conv_transpose1d(x, w, b, stride, padding, extra, groups, dilation)
    sweep: &transposed
      - {stride: 1, padding: 0, extra: 0, groups: 1, dilation: 1}
      - {stride: 1, padding: 1, extra: 0, groups: 2, dilation: 2}
      - {stride: 2, padding: 0, extra: 0, groups: 2, dilation: 1}
      - {stride: 2, padding: 0, extra: 1, groups: 1, dilation: 2}
      - {stride: 2, padding: 1, extra: 0, groups: 1, dilation: 1}
      - {stride: 3, padding: 1, extra: 2, groups: 2, dilation: 1}
  - name: conv_transpose2d
    inputs: {x: {shape: [2, 4, 3, 4]}, w: {shape: [4, 1, 2, 3]}, b: {shape: [groups]}}
    graph: conv_transpose2d(x, w, b, stride, padding, extra, groups, dilation)
    sweep: *transposed
  - name: conv_transpose3d
    inputs: {x: {shape: [1, 2, 2, 3, 2]}, w: {shape: [2, 1, 2, 2, 3]}, b: {shape: [groups]}}
    graph: conv_transpose3d(x, w, b, stride, padding, extra, groups, dilation)
    sweep: *transposed
  - name: max_pool1d
    inputs: {x: {shape: [2, 2, 18]}}
    graph: max_pool1d(x, 3, stride, padding, dilation, ceil)
    sweep: &maxima {stride: [1, 3], padding: 0..1, dilation: 1..2, ceil: [false, true]}
  - name: max_pool2d
    inputs: {x: {shape: [2, 2, 7, 8]}}
    graph: max_pool2d(x, (3, 2), stride, padding, dilation, ceil)
    sweep: *maxima
  # Padding must lose to every element, which zeros would not.
  - name: max_pool2d of negative values
    inputs: {x: {shape: [1, 2, 4, 5], fill: -0.5 - uniform}}
    graph: max_pool2d(x, 3, 2, 1)
  - name: pool2d that tiles
    inputs: {x: {shape: [2, 2, n, n + 2]}}
    graph: f(x, k)
    sweep: {f: [max_pool2d, avg_pool2d], n: [6, 7], k: [2, [3, 2]]}
  - name: avg_pool1d
    inputs: {x: {shape: [2, 2, 18]}}
    graph: avg_pool1d(x, 3, stride, padding, ceil, counted)
    sweep: &means {stride: 1..2, padding: 0..1, ceil: [false, true], counted: [true, false]}
  - name: avg_pool2d
    inputs: {x: {shape: [2, 2, 6, 7]}}
    graph: avg_pool2d(x, (3, 2), stride, padding, ceil, counted)
    sweep: *means
  - name: pool3d
    inputs: {x: {shape: [2, 1, 4, 5, 3]}}
    graph: f(x, (2, 3, 2), stride, padding)
    sweep: {f: [max_pool3d, avg_pool3d], stride: 1..2, padding: 0..1}
  - {name: adaptive1d, inputs: {x: {shape: [2, 2, 6]}}, graph: "adaptive_avg_pool1d(x, n)", sweep: {n: [1, 3, 4, 8]}}
  - name: adaptive2d
    inputs: {x: {shape: [2, 2, 6, 5]}}
    graph: adaptive_avg_pool2d(x, size)
    sweep: {size: [[1, 1], [3, 5], [4, 2], [7, 3]]}
  - {name: adaptive3d, inputs: {x: {shape: [2, 1, 4, 3, 5]}}, graph: "adaptive_avg_pool3d(x, n)", sweep: {n: 1..2}}
  - name: nearest
    inputs: {x: {shape: [2, 2, 3, 5]}}
    graph: interpolate(x, size)
    sweep: {size: [[6, 10], [6, 15], [4, 7], [2, 3], [1, 1]]}
  - name: resize
    inputs: {x: {shape: [2, 2, 4, 5]}}
    graph: interpolate(x, size, mode=mode, align_corners=aligned)
    sweep: {mode: [bilinear, bicubic], size: [[8, 10], [7, 3], [1, 2]], aligned: [false, true]}
  - name: grid_sample
    inputs: {x: {shape: [2, 2, 4, 5]}, grid: {shape: [2, 2, 3, 2], fill: 2.6 * uniform - 1.3}}
    graph: grid_sample(x, grid, "bilinear", padding, aligned)
    sweep: {padding: [zeros, border, reflection], aligned: [false, true]}
