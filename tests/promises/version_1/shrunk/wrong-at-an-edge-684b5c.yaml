# non-finite: the gradient of x is NaN where the output is finite
name: at an edge
inputs:
  x: [0.0]
graph: cumprod(x, axis=0)
subject:
  formula:
    x: flip(cumsum(flip(upstream * output))) / x
