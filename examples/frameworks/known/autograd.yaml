# For --known. docs/faults-found.md describes each of these, in autograd 1.9.1.

# Wrong gradients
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
