inputs:
  x: {shape: [5]}
graph: cumprod(x, axis=0)
subject:
  formula: {x: "flip(cumsum(flip(upstream * output))) / x"}
edges: true
