# Elementwise functions of two tensors, which broadcast.
inputs:
  a: {shape: [3, 4]}
  b: {shape: [4], fill: 0.5 + 1.5 * uniform}
cases:
  - {name: add, graph: a + b}
  - {name: sub, graph: a - b}
  - {name: mul, graph: a * b}
  - {name: div, graph: a / b}
  # These three are singular where both operands are zero.
  - {name: pow, graph: b ** a, inputs: &apart {b: {shape: [4], range: [0.5, 2]}}}
  - {name: hypot, graph: "hypot(a, b)", inputs: *apart}
  - {name: xlogy, graph: "xlogy(a, b)", inputs: *apart}
  - {name: atan2, graph: "atan2(a, b)"}
  - {name: logaddexp, graph: "logaddexp(a, b)"}
  - {name: maximum, graph: "maximum(a, b)"}
  - {name: minimum, graph: "minimum(a, b)"}
  - {name: maximum at a tie, graph: "maximum(a, b)", inputs: {a: [1.0, 2, 3], b: [3.0, 2, 1]}}
  - {name: where, graph: "where(a > 0, a, b)"}
  - {name: clip to a tensor, graph: "clip(a, -b, b)"}
  - {name: add_scaled, graph: "add_scaled(a, b, 0.5)", inputs: {b: {shape: [3, 4]}}}
