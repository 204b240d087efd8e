# gaudit check examples/jax_custom_vjp --allow-code
inputs:
  gate: {shape: [4, 16]}
  value: {shape: [4, 16]}
graph: silu(gate) * value
dtype: t
sweep: {t: [float64, float32, bfloat16]}
cases:
  - name: eager and under jit
    subject: {jax: "swiglu.py:swiglu"}
    modes: [compiled]

  - name: with a term left out
    subject: {jax: "swiglu.py:forgetful_swiglu"}
    xfail: the backward pass treats the sigmoid as a constant  # Delete this line to see the report.
