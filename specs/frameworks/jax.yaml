# Where JAX 0.10 on the CPU gives NaN or a wrong slope although there is a valid gradient. Each comment shows it without gaudit.
subject: jax
cases:
  #   jax.grad(jnp.linalg.norm)(jnp.zeros(3))  # NaN, where any vector no longer than 1 would do
  - name: norm at zero
    inputs: {x: [0, 0, 0]}
    graph: norm(x)
    xfail: the infinite slope of the root meets a zero

  #   jax.grad(jnp.std)(jnp.ones(3))  # NaN, where zeros would do
  - name: std of equal values
    inputs: {x: [1.0, 1, 1]}
    graph: std(x)
    xfail: the infinite slope of the root meets a zero

  #   jax.grad(jax.scipy.special.digamma)(-20.5)  # -0.048, not 9.82
  - name: digamma far below zero
    inputs: {x: [-20.5]}
    graph: digamma(x)
    xfail: the slope leaves out the poles

  #   jax.grad(jnp.sinc)(3e-10)  # -201, not -1e-9
  - name: sinc next to zero
    inputs: {x: [3e-10, 3e-12, 0.5]}
    graph: sinc(x)
    dtype: float32
    xfail: two terms of size 1 / x cancel

  #   jax.grad(jax.grad(jnp.i0))(0.0)  # 0, not 0.5
  - name: i0 at zero, to second order
    inputs: {x: [0]}
    graph: i0(x)
    order: 2
    xfail: it is built from abs(x)
