# Activations, across their kinks and into their tails.
inputs:
  x: {shape: [4, 6], fill: 10 * uniform - 5}
cases:
  - {name: relu, graph: relu(x)}
  - {name: leaky_relu, graph: leaky_relu(x)}
  - {name: elu, graph: elu(x)}
  - {name: selu, graph: selu(x)}
  - {name: gelu, graph: gelu(x)}
  - {name: silu, graph: silu(x)}
  - {name: mish, graph: mish(x)}
  - {name: sigmoid, graph: sigmoid(x)}
  - {name: logsigmoid, graph: logsigmoid(x)}
  - {name: softplus, graph: softplus(x)}
  - {name: hardtanh, graph: hardtanh(x)}
  - {name: hardswish, graph: hardswish(x)}
  # Its slope is audited in ../frameworks/torch.yaml, since PyTorch takes the 1/6 from a float32 constant.
  - {name: hardsigmoid where it is flat, graph: hardsigmoid(x) + x, inputs: {x: [-4, -3.5, 3.5, 5]}}
  - {name: relu at zero, graph: relu(x), inputs: {x: [-1, 0, 2]}}
  - {name: elu with alpha, graph: "elu(x, alpha=0.5)"}
  - {name: gelu by tanh, graph: "gelu(x, approximate='tanh')"}
  - {name: softplus past its threshold, graph: "softplus(x, beta=8)"}
  - {name: softmax, graph: "softmax(x, axis=-1)"}
  - {name: softmax down columns, graph: "softmax(x, axis=0)"}
  - {name: log_softmax, graph: "log_softmax(x, axis=-1)"}
  - {name: log_softmax of large logits, graph: "log_softmax(x, axis=-1)", inputs: {x: [1000, 1000.5, 999]}}
