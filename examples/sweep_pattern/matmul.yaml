# gaudit check examples/sweep_pattern --allow-code
# It fails on purpose, and the report says for which sizes. Set `fixed` to true to see every case pass.
name: matmul
inputs:
  a: {shape: [m, k]}
  b: {shape: [k, n]}
graph: a @ b
subject: {numpy: "matmul.py:matmul"}
args: {fixed: false}
sweep: {m: 1..8, n: 1..8, k: 1..8}
