# Special functions, each inside its domain.
inputs:
  x: {shape: [3, 4]}
cases:
  - {name: lgamma, graph: lgamma(x), inputs: {x: {shape: [3, 4], fill: 0.25 + 5.75 * uniform}}}
  - {name: lgamma between its poles, graph: lgamma(x), inputs: {x: [-0.25, -1.5, -2.75, -4.5]}}
  # Small arguments are audited in ../frameworks/torch.yaml, since PyTorch's slope has only nine digits there.
  - {name: digamma, graph: digamma(x), inputs: {x: {shape: [3, 4], range: [8, 30]}}}
  - {name: digamma between its poles, graph: digamma(x), inputs: {x: [-0.25, -1.5, -2.75, -4.5]}}
  - {name: erfinv, graph: erfinv(x), inputs: {x: {shape: [3, 4], range: [-1, 1]}}}
  - {name: logit, graph: logit(x), inputs: {x: {shape: [3, 4], range: [0, 1]}}}
  - {name: logit with eps, graph: "logit(x, eps=0.125)", inputs: {x: {shape: [3, 4], fill: 1.5 * uniform - 0.25}}}
  - {name: sinc, graph: sinc(x)}
  - {name: i0, graph: i0(x)}
