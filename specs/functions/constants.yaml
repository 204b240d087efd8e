# Tensors made from a shape or a range.
inputs:
  x: {shape: [3, 3]}
cases:
  - {name: zeros, graph: "concat([x, zeros((1, 3))])"}
  - {name: ones, graph: "x @ ones((3, 2))"}
  - {name: full, graph: "x * full((2, 1, 3), 2.5)"}
  - {name: zeros_like, graph: "maximum(x, zeros_like(x))"}
  - {name: ones_like, graph: ones_like(x) - x}
  - {name: arange, graph: "x * arange(0.5, 2, 0.5)"}
  - {name: eye, graph: "x * eye(3) + x * eye(3, k=1)"}
