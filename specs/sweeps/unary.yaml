# Functions of one tensor at the ranks that ../functions leaves out, and at sizes with a remainder past a block of 16.
graph: f(x)
cases:
  - name: smooth
    inputs: {x: {shape: s}}
    sweep:
      f: [neg, square, exp, expm1, sin, cos, atan, sinh, cosh, tanh, asinh, erf, erfc, sinc, i0]
      s: &shapes [[], [37], [2, 17, 2], [2, 3, 1, 5]]
  - name: activation
    inputs: {x: {shape: s, fill: 2 * normal}}
    sweep:
      f: [abs, relu, leaky_relu, elu, selu, gelu, silu, mish, sigmoid, logsigmoid, softplus, hardtanh, hardsigmoid,
          hardswish]
      s: *shapes
  - name: above zero
    inputs: {x: {shape: s, fill: 0.25 + 4 * uniform}}
    sweep: {f: [sqrt, rsqrt, reciprocal, log, log2, log10, log1p, lgamma], s: *shapes}
  - name: above eight
    inputs: {x: {shape: s, fill: 8 + 20 * uniform}}
    sweep: {f: [acosh, digamma], s: *shapes}
  - name: inside one
    inputs: {x: {shape: s, fill: 1.8 * uniform - 0.9}}
    sweep: {f: [tan, asin, acos, atanh, erfinv], s: *shapes}
  - {name: a probability, inputs: {x: {shape: s, fill: 0.1 + 0.8 * uniform}}, sweep: {f: [logit], s: *shapes}}
  - name: below zero
    inputs: {x: {shape: [5], fill: -0.25 - 0.5 * uniform}}
    sweep: {f: [reciprocal, log1p]}
  - name: flat
    inputs: {x: {shape: s, fill: 3 * normal}}
    graph: x * f(x)
    sweep: {f: [sign, floor, ceil, round, stop_gradient], s: [[], [2, 17, 1, 2]]}
  # Where exp overflows float32, and then float64.
  - name: tails
    inputs: {x: {shape: [4], fill: "size * (1 - 2 * (i % 2)) + uniform"}}
    sweep: {f: [tanh, sigmoid, logsigmoid, softplus, silu, mish, gelu, elu, erf], size: [100, 800]}
  - name: at zero
    inputs: {x: {value: [0, -0.75, 0.5]}}
    sweep: {f: [abs, relu, leaky_relu, elu, gelu, silu, sigmoid, logsigmoid, softplus, square, tanh, expm1]}
  - name: with a setting
    inputs: {x: {shape: [3, 7], fill: 2 * normal}}
    graph: f(x, setting)
    sweep: {f: [leaky_relu, elu, softplus, scale], setting: [0.25, 2.5]}
  - name: clip
    inputs: {x: {shape: [3, 7]}}
    graph: clip(x, low, high)
    sweep: {low: [null, -0.5, 0], high: [0.75, 2]}
  - {name: clip from below, inputs: {x: {shape: s}}, graph: "clip(x, -0.25)", sweep: {s: *shapes}}
  - {name: hardtanh with bounds, inputs: {x: {shape: [19], fill: 4 * normal}}, graph: "hardtanh(x, 0, 6)"}
  - {name: gelu by tanh, inputs: {x: {shape: s, fill: 2 * normal}}, graph: "gelu(x, 'tanh')", sweep: {s: *shapes}}
  - {name: affine, inputs: {x: {shape: s}}, graph: "affine(x, -1.5, 2)", sweep: {s: *shapes}}
  - name: whole power
    inputs: {x: {shape: [6], fill: (0.5 + uniform) * (1 - 2 * (i % 2))}}
    graph: x ** p
    sweep: {p: [-2, -1, 1, 2, 3, 4]}
  - name: whole powers in a tensor
    inputs: {x: {shape: [2], fill: base + 2 * i}, p: {shape: [2], fill: exponent + i, grad: false}}
    graph: x ** p
    sweep: [{base: -1.5, exponent: 2}, {base: -1.5, exponent: 3}, {base: 0, exponent: 0}, {base: 0, exponent: 2}]
  - name: fractional power
    inputs: {x: {shape: [6], fill: 0.5 + uniform}}
    graph: x ** p
    sweep: {p: [-0.5, 0.5, 1.5]}
