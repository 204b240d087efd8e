# For --known. docs/faults-found.md describes each of these, in JAX 0.10.2 on the CPU.
# The cases in specs/frameworks/jax.yaml are marked there.

# Wrong gradients
"*::complex_elementwise[f=acosh]": {xfail: the sign is wrong left of the imaginary axis}
"*::complex_parts[f=sign]": {xfail: a complex sign has no gradient}
"*::quantile by a share that meets an element": {xfail: the gradient of q is zero on an element}
"*::pinv that drops a singular value": {xfail: the formula holds only if what is dropped is zero}

# Conventions
"*/reductions.yaml::sample std": &at_zeros {xfail: the slope of the root at 0, when: {edges: true}}
"*/reductions.yaml::norm": *at_zeros
"*/reductions.yaml::norm of order 3": *at_zeros
"*/reductions.yaml::Frobenius norm": *at_zeros
"*/normalization.yaml::normalize": *at_zeros
