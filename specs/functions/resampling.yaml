# Resizing, and sampling at a grid of points, whose own gradient is audited too.
# The typed points keep clear of where sampling jumps to another pixel: there a narrow dtype may round either way.
cases:
  - name: interpolate, nearest
    inputs: {x: {shape: [1, 2, 3, 4]}}
    graph: interpolate(x, scale_factor=2)
  - name: interpolate, nearest-exact
    inputs: {x: {shape: [1, 2, 5]}}
    graph: interpolate(x, size=8, mode="nearest-exact")
  - name: interpolate, area
    inputs: {x: {shape: [1, 2, 7, 5]}}
    graph: interpolate(x, size=(3, 2), mode="area")
  - name: interpolate, linear with aligned corners
    inputs: {x: {shape: [2, 2, 5]}}
    graph: interpolate(x, size=8, mode="linear", align_corners=True)
  - name: interpolate, bilinear by a fraction
    inputs: {x: {shape: [1, 2, 4, 7]}}
    graph: interpolate(x, scale_factor=(1.7, 0.6), mode="bilinear")
  - name: interpolate, bicubic
    inputs: {x: {shape: [1, 1, 4, 5]}}
    graph: interpolate(x, size=(7, 6), mode="bicubic")
  - name: interpolate, trilinear
    inputs: {x: {shape: [1, 1, 2, 3, 3]}}
    graph: interpolate(x, size=(3, 5, 2), mode="trilinear")
  - name: interpolate with antialiasing
    inputs: {x: {shape: [1, 1, 8, 9]}}
    graph: interpolate(x, size=(3, 4), mode="bilinear", antialias=True)
  - name: grid_sample, partly outside the image
    inputs:
      x: {shape: [1, 2, 4, 5]}
      grid: [[[[-1.1, -0.5], [0.3, 0.1], [0.9, 1.1]], [[-0.5, 0.6], [1.4, 0], [0.2, 0]]]]
    graph: grid_sample(x, grid, align_corners=False)
  - name: grid_sample, bicubic with reflection
    inputs: {x: {shape: [1, 2, 4, 4]}, grid: {shape: [1, 2, 3, 2], fill: 4 * uniform - 2}}
    graph: grid_sample(x, grid, mode="bicubic", padding_mode="reflection", align_corners=True)
  - name: grid_sample, nearest
    inputs:
      x: {shape: [1, 2, 3, 3]}
      grid: {value: [[[[-0.9, 0.1], [0.2, 0.8], [0.3, -0.2]], [[0.1, 0.2], [0.7, -0.8], [-0.7, 0.9]]]], grad: false}
    graph: grid_sample(x, grid, mode="nearest", align_corners=True)
  - name: grid_sample of a volume, with a border
    inputs:
      x: {shape: [1, 2, 3, 3, 3]}
      grid: [[[[[0.3, -0.4, 0.2], [-0.9, 0.5, -0.3]], [[1.2, -0.2, 0.9], [0.4, 0.4, -0.5]]]]]
    graph: grid_sample(x, grid, padding_mode="border", align_corners=False)
