# Reductions and scans, with the zeros and ties at which their gradients are easy to get wrong.
inputs:
  x: {shape: [2, 3, 4]}
cases:
  - {name: sum, graph: sum(x)}
  - {name: sum over two axes, graph: "sum(x, axis=(0, -1), keepdims=True)"}
  - {name: mean, graph: "mean(x, axis=1)"}
  - {name: prod, graph: "prod(x, axis=1)"}
  - {name: prod with zeros, graph: "prod(x, axis=1)", inputs: {x: [[2, 0, 3], [0, 5, 0]]}}
  - {name: max, graph: "max(x, axis=-1)"}
  - {name: max at a tie, graph: max(x), inputs: {x: [1.0, 3, 3]}}
  - {name: min, graph: "min(x, axis=(0, 1))"}
  - {name: argmax, graph: "gather(x, 1, argmax(x, axis=1, keepdims=True))"}
  - {name: argmin, graph: "gather(x, 1, argmin(x, axis=1, keepdims=True))"}
  - {name: var, graph: "var(x, axis=-1)"}
  - {name: sample std, graph: "std(x, axis=-1, ddof=1)"}
  - {name: norm, graph: "norm(x, axis=-1)"}
  - {name: norm of order 1, graph: "norm(x, 1, axis=-1)"}
  - {name: norm of order 3, graph: "norm(x, 3, axis=-1)"}
  - {name: largest magnitude, graph: "norm(x, inf, axis=-1)"}
  - {name: Frobenius norm, graph: "norm(x, 'fro', axis=(1, 2))"}
  - {name: logsumexp, graph: "logsumexp(x, axis=-1)"}
  - {name: cumsum, graph: "cumsum(x, axis=1)"}
  - {name: cumprod, graph: "cumprod(x, axis=-1)"}
  - {name: cumprod with zeros, graph: "cumprod(x, axis=1)", inputs: {x: [[2, 0, 3, 4], [0, 2, 0, 3]]}}
  - {name: cummax, graph: "cummax(x, axis=-1)"}
  - {name: cummin, graph: "cummin(x, axis=1)"}
  - {name: sort, graph: sort(x)}
  - {name: sort downwards at a tie, graph: "sort(x, descending=True)", inputs: {x: [1, 3, 3, 0]}}
  - {name: topk, graph: "topk(x, 2)"}
  - {name: smallest k, graph: "topk(x, 2, axis=1, largest=False)"}
  - {name: median, graph: median(x), inputs: {x: {shape: [3, 4]}}}
  - {name: median along an axis, graph: "median(x, axis=1)", inputs: {x: {shape: [2, 5]}}}
  - {name: quantile, graph: "quantile(x, [0, 0.375, 0.5, 1], axis=1)", inputs: {x: {shape: [2, 5]}}}
  - {name: quantile by its share, graph: "quantile(x, q)", inputs: {x: {shape: [6]}, q: {shape: [2], range: [0.1, 0.9]}}}
  - {name: quantile at the midpoint, graph: "quantile(x, 0.375, 0, method='midpoint')", inputs: {x: {shape: [5, 2]}}}
  - {name: logcumsumexp, graph: "logcumsumexp(x, 1)", inputs: {x: {shape: [2, 5]}}}
