version: 1
cases:
  - name: fills
    dtype: float32
    seed: 7
    inputs:
      a: {shape: [2, 3]}
      b: {shape: [3], fill: uniform}
      c: {shape: [3], fill: ramp, layout: strided}
      d: {shape: [3], fill: "2 * normal + i"}
      e: {shape: [3], range: [0.5, 1.5], grad: false}
      f: {shape: [3], fill: normal, range: [-0.1, 0.1], dtype: float16}
    graph: rms_norm(a, [3], b, eps=1e-6) * c + d * e + f
    upstream: {fill: normal}
  - name: structures
    inputs:
      a: {shape: [3, 3], structure: positive-definite}
      b: {shape: [3, 3], structure: symmetric}
      c: {shape: [3, 3], structure: lower}
    graph: |
      factor = cholesky(a)
      product = b @ c
      factor, product
  - name: indices
    dtype: bfloat16
    inputs:
      table: {shape: [5, 2]}
      ids: {shape: [4]}
      mask: {shape: [4, 1], dtype: bool}
    graph: where(mask, gather_rows(table, ids), 0)
    loss: sum(output ** 2)
  - name: swept
    sweep: {n: [1, 3], activation: [tanh, gelu]}
    inputs:
      x: {shape: [n, n + 1]}
    graph: activation(x)
    order: 2
  - name: typed
    inputs: {x: [1, 2]}
    graph: exp(x)
    same_as: cosh(x) + sinh(x)
    expect: {grad: {x: [2.7183, 7.3891]}}
    edges: false
