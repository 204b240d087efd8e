# Functions that work along one axis and keep it.
graph: f(x, axis)
cases:
  - name: rank 1
    inputs: {x: {shape: [5]}}
    sweep: {f: &functions [softmax, log_softmax, cumsum, cumprod, logcumsumexp, cummax, cummin, sort, flip], axis: -1..0}
  - {name: rank 2, inputs: {x: {shape: [4, 4]}}, sweep: {f: *functions, axis: -2..1}}
  - {name: rank 3, inputs: {x: {shape: [2, 3, 4]}}, sweep: {f: *functions, axis: -3..2}}
  - {name: rank 4, inputs: {x: {shape: [2, 3, 2, 3]}}, sweep: {f: *functions, axis: [0, 1, -2, -1]}}
  - {name: long axis, inputs: {x: {shape: s, fill: 1 + 0.25 * normal}}, sweep: {f: *functions, s: [[2, 35]], axis: [1]}}
  - {name: long first axis, inputs: {x: {shape: [35, 2], fill: 1 + 0.25 * normal}}, sweep: {f: *functions, axis: [0]}}
  - {name: axis of one, inputs: {x: {shape: [3, 1]}}, sweep: {f: [softmax, cumsum, cumprod, flip], axis: [1]}}
  # Without the shift by its own maximum, a row overflows or vanishes.
  - name: large logits
    inputs: {x: {shape: [3, 4], fill: shift + normal}}
    sweep: {f: [softmax, log_softmax, logcumsumexp], shift: [-800, 100, 800], axis: [1]}
  - name: rows far apart
    inputs: {x: {shape: [3, 4], fill: 800 * (i // 4 - 1) + normal}}
    sweep: {f: [softmax, log_softmax], axis: [1]}
  - name: one logit far ahead
    inputs: {x: {value: [[800, 0.5, -1], [0.25, 1, 120]]}}
    sweep: {f: [softmax, log_softmax], axis: [1]}
  - name: zeros in a product
    inputs: {x: {value: [[2, 0, 3], [0, 0, 5], [1.5, 4, -2]]}}
    sweep: {f: [cumprod], axis: 0..1}
  - name: sort downwards
    inputs: {x: {shape: [3, 4, 2]}}
    graph: sort(x, axis, descending=True)
    sweep: {axis: 0..2}
  - name: topk
    inputs: {x: {shape: [3, 4, 3]}}
    graph: topk(x, k, axis, largest)
    sweep: {k: [1, 3], axis: [0, 1, -1], largest: [true, false]}
  - name: normalize
    inputs: {x: {shape: [2, 3, 4]}}
    graph: normalize(x, p, axis)
    sweep: {p: [1, 2], axis: [0, 1, -1]}
