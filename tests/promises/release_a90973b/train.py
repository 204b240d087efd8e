import jax


@jax.custom_vjp
def cube(x):
    return x**3


cube.defvjp(lambda x: (x**3, x), lambda x, upstream: (x * x * upstream,))

if __name__ == "__main__":
    jax.grad(lambda x: cube(x).sum())(jax.numpy.linspace(-1, 2, 6))
