# train.py::cube, called at train.py:12
name: cube
dtype: float32
inputs:
  x: [-1.0, -0.4, 0.19999999, 0.8000001, 1.4000001, 2.0]
subject:
  jax: train-cube-5b8cb7.py:call
upstream:
  0: [1.0, 1.0, 1.0, 1.0, 1.0, 1.0]
