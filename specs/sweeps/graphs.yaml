# The backward sweep itself: a value that is used twice, or that reaches the output by several paths, gets their sum.
inputs:
  x: {shape: [3, 3]}
cases:
  - name: both operands
    inputs: {x: {shape: [3, 3], fill: 0.5 + uniform}}
    graph: f(x, x)
    sweep: {f: [add, mul, pow, maximum, matmul]}
  - name: a result as both operands
    graph: |
      h = x * 1.5
      f(h, h)
    sweep: {f: [add, mul, matmul]}
  - {name: joined with itself, graph: "f([x, x], axis)", sweep: {f: [concat, stack], axis: 0..1}}
  - name: residual
    graph: x + f(x)
    sweep: {f: [exp, tanh, relu, neg]}
  # A backward pass that sets the gradient of its input, and does not add to it, loses the other path.
  - name: an image that is used again
    inputs: {x: {shape: [1, 1, 4, 4]}}
    graph: (f(x, size) + sum(x * x) if first else sum(x * x) + f(x, size))
    sweep:
      - {f: interpolate, size: 8, first: true}
      - {f: interpolate, size: 8, first: false}
      - {f: avg_pool2d, size: 2, first: true}
      - {f: avg_pool2d, size: 2, first: false}
  - name: diamond
    graph: |
      h = exp(x)
      (h + 1) * (h * 2)
  # A sweep that does not wait for all of a value's uses passes on a part of its gradient.
  - name: a short path and a long one
    graph: |
      h = x * 1.5
      long = ((h * 0.5) * h + 1) * 0.25
      (h * long if short_first else long * h)
    sweep: {short_first: [true, false]}
  - name: a ladder of diamonds
    inputs: {x: {shape: [3], fill: 0.9 + 0.2 * uniform}}
    graph: |
      a = (x + x) * 0.5
      b = a * a
      c = (b + a) * 0.5
      d = c * b
      e = (d + c) * 0.5
      e * d + x
  - name: one weight in two layers
    inputs: {x: {shape: [2, 3]}, w: {shape: [3, 3]}}
    graph: (x @ w) @ w
  # Where add hands one buffer to both operands, adding to one in place changes the other.
  - name: a sum whose operands are used again
    inputs: {y: {shape: [3, 3]}}
    graph: ((x + y) * x if sum_first else x * 2 + (x + y))
    sweep: {sum_first: [true, false]}
  - name: with its own reduction
    graph: x * f(x, axis=axis, keepdims=True)
    sweep: {f: [sum, mean, max], axis: 0..1}
  - {name: with its own transpose, graph: "f(x, x.T)", sweep: {f: [mul, matmul]}}
  - {name: slices that overlap, graph: "x[1:] * x[:-1]"}
  - {name: a constant branch, graph: x * stop_gradient(x * x) + x}
  - name: an output that is used again
    graph: |
      h = x * x
      g = h * x
      h, g
  # The second function gets a view, and the first an upstream that is one.
  - name: after a transpose
    inputs: {x: {shape: [3, 4]}}
    graph: f(x.T, *arguments)
    sweep:
      - {f: exp, arguments: []}
      - {f: reshape, arguments: [[2, 6]]}
      - {f: sum, arguments: [1]}
      - {f: softmax, arguments: [1]}
      - {f: cumsum, arguments: [0]}
  - name: before a transpose
    inputs: {x: {shape: [3, 4]}}
    graph: f(x, *arguments).T
    sweep:
      - {f: exp, arguments: []}
      - {f: reshape, arguments: [[2, 6]]}
      - {f: softmax, arguments: [1]}
      - {f: cumsum, arguments: [0]}
  - {name: after a slice, inputs: {x: {shape: [4, 5]}}, graph: "f(x[1:, 2:])", sweep: {f: [exp, relu, sum]}}
  - {name: before a sum, graph: sum(f(x)), sweep: {f: [exp, relu, transpose]}}
  - name: a product of views
    inputs: {x: {shape: [4, 3]}, w: {shape: [2, 4]}}
    graph: x.T @ w.T
