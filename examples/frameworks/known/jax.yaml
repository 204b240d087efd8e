# For --known. docs/faults-found.md describes each of these, in JAX 0.10.2 on the CPU.
# The cases in specs/frameworks/jax.yaml are marked there.

# Conventions
"*/reductions.yaml::sample std": &at_zeros {xfail: the slope of the root at 0, when: {edges: true}}
"*/reductions.yaml::norm": *at_zeros
"*/reductions.yaml::norm of order 3": *at_zeros
"*/reductions.yaml::Frobenius norm": *at_zeros
"*/normalization.yaml::normalize": *at_zeros
