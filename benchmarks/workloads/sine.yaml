inputs:
  x: {shape: [1000000]}
graph: sin(x)
