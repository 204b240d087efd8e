inputs: {x: {shape: [2, 3]}}
cases:
  - {name: wave, graph: "sum(sin(x) * x, axis=1)", sweep: {t: [float64, float32]}, dtype: t}
  - {name: growth, graph: exp(x)}
  - {name: left out, graph: x * x}
  - {name: lacking, graph: tanh(x)}
