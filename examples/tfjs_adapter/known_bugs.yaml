# One case for each entry of known_bugs.js. The adapter skips them; with --known-bugs, none passes.
dtype: float32
cases:
  - {name: cumsum down the columns, inputs: {x: {shape: [3, 3]}}, graph: "cumsum(x, axis=0)"}
  - {name: max at a tie, inputs: {x: [3, 1, 3]}, graph: max(x)}
  - {name: mirrored padding, inputs: {x: {shape: [4]}}, graph: "pad(x, [[1, 2]], 'reflect')"}
  - name: padded average
    inputs: {x: {shape: [1, 1, 5]}}
    graph: avg_pool1d(x, 3, stride=1, padding=1, count_include_pad=False)
  - {name: zero to the power of zero, inputs: {x: [0, 2]}, graph: x ** 0}
  - {name: matmul with a batch on one side, inputs: {a: {shape: [2, 3, 4]}, b: {shape: [4, 2]}}, graph: a @ b}
  - {name: maximum with broadcasting, inputs: {a: {shape: [2, 3]}, b: {shape: [3]}}, graph: "maximum(a, b)"}
  - {name: a lower triangle, inputs: {x: {shape: [3, 3]}}, graph: tril(x)}
  - name: resizing an oblong image
    inputs: {x: {shape: [1, 1, 2, 3]}}
    graph: interpolate(x, (3, 3), mode="bilinear", align_corners=True)
  - {name: resizing by pixel centres, inputs: {x: {shape: [1, 1, 2, 2]}}, graph: "interpolate(x, (3, 3), mode='bilinear')"}
