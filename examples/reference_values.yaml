# `gaudit grad` turns this into numbers that another project's tests can load.
dtype: float32
inputs:
  x: {shape: [2, 4]}
  weight: {shape: [4], range: [0.5, 1.5]}
graph: rms_norm(x, [4], weight, eps=1e-6)
upstream: {fill: normal}
