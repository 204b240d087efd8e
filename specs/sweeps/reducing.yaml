# Reductions over each axis and its negative, with and without keepdims.
graph: f(x, axis=axis, keepdims=keep)
cases:
  - name: rank 1
    inputs: {x: {shape: [5]}}
    sweep: {f: &functions [sum, mean, prod, max, min, var, std, logsumexp, norm, median], axis: -1..0, keep: [false]}
  # Along equal sizes a gradient that is spread over the wrong axis still has the right shape.
  - {name: rank 2, inputs: {x: {shape: [4, 4]}}, sweep: {f: *functions, axis: -2..1, keep: [false]}}
  - {name: rank 3, inputs: {x: {shape: [4, 3, 5]}}, sweep: {f: *functions, axis: -3..2, keep: [false, true]}}
  - {name: rank 4, inputs: {x: {shape: [3, 3, 4, 3]}}, sweep: {f: *functions, axis: 0..3, keep: [true]}}
  - {name: rank 4 from the end, inputs: {x: {shape: [3, 3, 4, 3]}}, sweep: {f: [sum, mean, max], axis: -4..-1, keep: [false]}}
  - name: long axis
    inputs: {x: {shape: [17, 34], fill: 1 + 0.25 * normal}}
    sweep: {f: *functions, axis: 0..1, keep: [true]}
  - name: axis of one
    inputs: {x: {shape: [3, 1, 2]}}
    sweep: {f: [sum, mean, prod, max, min, logsumexp], axis: [1], keep: [false]}
  - name: several axes
    inputs: {x: {shape: [2, 3, 2, 3]}}
    sweep: {f: [sum, mean, prod, max, min, var, logsumexp], axis: [[0, 2], [-1, 1], [1, 2, 3]], keep: [false]}
  - {name: everything, inputs: {x: {shape: s}}, graph: f(x), sweep: {f: *functions, s: [[19], [2, 3, 1, 2]]}}
  - {name: everything with keepdims, inputs: {x: {shape: [3, 5]}}, graph: "f(x, keepdims=True)", sweep: {f: [sum, mean, prod, max, min, var, std, logsumexp]}}
  - name: spread over several axes
    inputs: {x: {shape: [2, 3, 4]}}
    graph: f(x, axis=(0, 2), ddof=ddof)
    sweep: {f: [var, std], ddof: 0..1}
  - {name: rank 0, inputs: {x: {shape: []}}, graph: f(x), sweep: {f: [sum, mean, prod, max, min, logsumexp]}}
  - name: tied
    inputs: {x: {value: [[1, 3, 3], [1, 1, 3]]}}
    sweep: {f: [max, min], axis: 0..1, keep: [true]}
  - name: zeros in a product
    inputs: {x: {value: [[2, 0, 3], [0, 0, 5], [1.5, 4, -2]]}}
    sweep: {f: [prod], axis: 0..1, keep: [true]}
  - name: large logits
    inputs: {x: {shape: [3, 4], fill: shift + normal}}
    sweep: {f: [logsumexp], shift: [-800, 100, 800], axis: [1], keep: [false]}
  - name: with ddof
    inputs: {x: {shape: [4, 3, 5]}}
    graph: f(x, axis=axis, ddof=1, keepdims=keep)
    sweep: {f: [var, std], axis: [0, 1, -1], keep: [false, true]}
  - name: norm of an order
    inputs: {x: {shape: [2, 3, 4]}}
    graph: norm(x, order, axis=axis)
    sweep: {order: [1, 1.5, 3, inf], axis: [0, 1]}
  - name: quantile
    inputs: {x: {shape: [4, 6, 3]}}
    graph: quantile(x, 0.3, axis, keepdims=keep)
    sweep: {axis: [0, 1, -1], keep: [false, true]}
