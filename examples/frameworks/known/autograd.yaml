# For --known. docs/faults-found.md describes each of these, in autograd 1.9.1.

# Wrong gradients
"*::logaddexp": {xfail: the gradient is NaN where both operands are -inf, when: {edges: true}}
"*::tile by one number": {xfail: tile counts axes from the front}
"*::repeat along a negative axis": {xfail: repeat mishandles a negative axis}
"*::permute with a negative axis": {xfail: transpose mishandles a negative axis}
"*::a row that fills a matrix": {xfail: full sums the gradient over every axis}
"*::a cast to integers and back": {xfail: a gradient passes through integers}
"*/arithmetic.yaml::where": {xfail: the gradient of a broadcast operand is not summed}
"*/linalg.yaml::solve": {xfail: the gradient of a broadcast operand is not summed}
"*/linalg.yaml::cross": {xfail: the gradient of a broadcast operand is not summed}
"*/reductions.yaml::prod with zeros": {xfail: it divides by each factor}
"*/reductions.yaml::prod": &divides {xfail: it divides by each factor, when: {edges: true}}
"*::complex_reductions[f=prod]": *divides
"*/special.yaml::sinc": {xfail: the slope at 0 is 0 / 0, when: {edges: true}}
"*::sinc at zero, to second order": {xfail: the slope at 0 is 0 / 0}
"*::largest magnitude": {xfail: the formula for a finite order is used for inf}
"*::complex_elementwise[f=acosh]": {xfail: the sign is wrong left of the imaginary axis}
"*::complex_parts[f=sign]": {xfail: a complex sign has no gradient}
"*::complex_matrices[f=slogdet]": {xfail: a complex sign has no gradient}
"*::complex_cholesky": {xfail: it transposes without conjugating}
"*::complex_matrices[f=pinv]": {xfail: it is wrong unless the matrix is square, when: {edges: true}}
"*::complex_elementwise[f=tanh]": {xfail: it divides by a cosh that overflows, when: {edges: true}}
"*/arithmetic.yaml::atan2": {xfail: the squares of tiny operands underflow, when: {edges: true, dtype: float16}}
"*/arithmetic.yaml::div": {xfail: the square of a tiny divisor underflows, when: {edges: true, dtype: float16}}

# The backward pass raises
"*::det of a singular matrix": {xfail: it inverts the matrix}
"*/linalg.yaml::det": &inverts {xfail: it inverts the matrix, when: {edges: true}}
"*::complex_det": *inverts
"*::einsum of a diagonal": {xfail: a repeated subscript}
"*/shapes.yaml::broadcast_to": {xfail: new leading axes}
"*/shapes.yaml::roll": {xfail: several shifts}
"*/shapes.yaml::repeat": {xfail: a count for each element}

# Conventions
"*::norm at zero": {xfail: the slope of the root at 0}
"*::std of equal values": {xfail: the slope of the root at 0}
"*/reductions.yaml::sample std": &at_zeros {xfail: the slope of the root at 0, when: {edges: true}}
"*/reductions.yaml::norm": *at_zeros
"*/reductions.yaml::norm of order 3": *at_zeros
"*/reductions.yaml::Frobenius norm": *at_zeros
"*::complex_reductions[f=std]": *at_zeros
"*::complex_norms[p=2]": *at_zeros
"*::complex_norms[p=3]": *at_zeros

# The last few digits
"*::complex_elementwise[f=log1p]": {xfail: NumPy's loses the real part at tiny inputs, when: {edges: true}}
"*/arithmetic.yaml::hypot": &half {xfail: NumPy adds up rows in float16, when: {edges: true, dtype: float16}}
"*/arithmetic.yaml::logaddexp": *half
"*::sinc next to zero": {skip: rounding hides the slope}

# In specs/sweeps
"*/binary.yaml::where[s=[[3,4],[1,4],*": &unsummed {xfail: the gradient of a broadcast operand is not summed}
"*/binary.yaml::where[s=[[3,4],[3,4],[3,1]]]": *unsummed
"*/binary.yaml::where[s=[[3,4],[],*": *unsummed
"*/moving.yaml::permute[*order=[-1,*": {xfail: transpose mishandles a negative axis}
"*/moving.yaml::repeat[count=3,axis=-1]": {xfail: repeat mishandles a negative axis}
"*/moving.yaml::broadcast_to[s=[]]": &leading {xfail: new leading axes}
"*/moving.yaml::broadcast_to[s=[?]]": *leading
"*/moving.yaml::broadcast_to[s=[?,?]]": *leading
"*/reducing.yaml::zeros in a product*": {xfail: it divides by each factor}
"*/reducing.yaml::norm of an order[order=inf,*": {xfail: the formula for a finite order is used for inf}
"*/spectra.yaml::of complex values[f=irfft,*backward]": &scaled {xfail: a norm other than ortho scales the gradient wrongly}
"*/spectra.yaml::of real values[axis=1,*": *scaled
"*/reducing.yaml::large logits*": &hidden {skip: rounding hides the gradient, when: {dtype: float16}}
"*/binary.yaml::far apart*": *hidden

# What this file does not list the faults of. To see them, take an entry out.
---
"*/sweeps/*": {skip: the edges of each function are tried in specs/functions, when: {edges: true}}
