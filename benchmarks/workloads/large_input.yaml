# One elementwise case at two sizes: time and memory should grow in proportion.
inputs:
  x: {shape: [n]}
graph: x * tanh(x)
cases:
  - {name: one million, sweep: {n: [1000000]}}
  - {name: ten million, sweep: {n: [10000000]}}
