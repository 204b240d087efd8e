inputs:
  x: {shape: [5]}
cases:
  - {name: scaled, graph: sin(x), subject: {formula: {x: 2 * upstream * cos(x)}}}
  - {name: known, graph: sin(x), subject: {formula: {x: -upstream * cos(x)}}, xfail: the sign is wrong}
  - {name: later, graph: sin(x), skip: not yet}
  - name: at an edge
    graph: cumprod(x, axis=0)
    subject: {formula: {x: flip(cumsum(flip(upstream * output))) / x}}
    edges: true
