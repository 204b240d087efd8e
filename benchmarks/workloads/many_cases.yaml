# 5,000 small cases: what a second worker gains.
name: dense layer
inputs:
  x: {shape: [m, k]}
  w: {shape: [k, n]}
graph: tanh(x @ w)
sweep: {m: 1..10, k: 1..20, n: 1..25}
