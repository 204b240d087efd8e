# Where JAX 0.10 on the CPU gives NaN although there is a valid gradient. Each comment shows it without gaudit.
subject: jax
cases:
  #   jax.grad(jnp.linalg.norm)(jnp.zeros(3))  # NaN, where any vector no longer than 1 would do
  - name: norm at zero
    inputs: {x: [0, 0, 0]}
    graph: norm(x)
    xfail: the infinite slope of the root meets a zero

  #   jax.grad(jnp.std)(jnp.ones(3))  # NaN, where zeros would do
  - name: std of equal values
    inputs: {x: [1, 1, 1]}
    graph: std(x)
    xfail: the infinite slope of the root meets a zero
