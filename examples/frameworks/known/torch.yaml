# For --known. docs/faults-found.md describes each of these, in PyTorch 2.16.0 on the CPU.
# The cases in specs/frameworks/torch.yaml are marked there.

# Wrong gradients
"*::logaddexp": {xfail: the gradient is NaN where both operands are -inf, when: {edges: true}}
"*/linalg.yaml::det": &singular {xfail: the gradient is zero at a singular matrix, when: {edges: true}}
"*::complex_det": *singular
"*::scatter_reduce[reduce=am??,itself=False]": {xfail: the excluded value is counted in a tie, when: {edges: true}}
"*::quantile by its share": {xfail: the gradient of q is zero on an element, when: {edges: true}}
"*/losses.yaml::ctc_loss with *": {xfail: the gradient is NaN at a probability of zero, when: {edges: true}}
"*::polar": {xfail: the gradient is zero at a length of zero, when: {edges: true, dtype: [float64, float32]}}
"*::complex_pow": {xfail: the gradient of the exponent is NaN at a base of zero, when: {edges: true}}
"*/reductions.yaml::norm of order 3": {xfail: it overflows at tiny inputs, when: {edges: true, dtype: float16}}
"*/reductions.yaml::cumprod with zeros": &overflows {xfail: a sum overflows, when: {edges: true, dtype: float16}}
"*/cumprod.yaml::two zeros": *overflows
"*::digamma between its poles": {xfail: the slope overflows, when: {edges: true, dtype: float16}}
"*/arithmetic.yaml::atan2": {xfail: the squares of tiny operands underflow, when: {edges: true, dtype: float16}}
"*/elementwise.yaml::rsqrt": {xfail: the slope overflows before it is halved, when: {edges: true, dtype: float16}}

# Wrong outputs
"*/normalization.yaml::normalize*": {xfail: its eps rounds to zero, when: {edges: true, dtype: float16}}
"*::complex_elementwise[f=sigmoid]": {xfail: it is NaN far left of the imaginary axis, when: {edges: true}}
"*/decompositions.yaml::matrix_exp*": {xfail: it is wrong in the half types, when: {dtype: [float16, bfloat16]}}

# The last few digits
"*/special.yaml::digamma between its poles": {xfail: the slope has about ten digits, when: {dtype: float64}}
"*/special.yaml::sinc": &cancels {xfail: two terms cancel next to zero, when: {edges: true}}
"*::sinc next to zero": *cancels
"*::scatter_reduce[reduce=prod,itself=True]": {xfail: the product underflows, when: {edges: true, dtype: float16}}
"*::logcumsumexp": {xfail: it subtracts its rounded output, when: {edges: true, dtype: [float16, bfloat16]}}
"*/decompositions.yaml::matrix_exp": &scaled {xfail: a large upstream costs digits, when: {edges: true, dtype: float32}}
"*::matrix_exp at equal eigenvalues": *scaled
"*::complex_matrices[f=matrix_exp]": *scaled
"*::erf": {xfail: it is 0 at tiny inputs, when: {edges: true, dtype: bfloat16}}
"*/normalization.yaml::layer_norm": &bfloat16 {xfail: it adds up in bfloat16, when: {edges: true, dtype: bfloat16}}
"*/attention.yaml::grouped queries": *bfloat16
"*/indexing.yaml::an index tensor": *bfloat16
"*/indexing.yaml::embedding": *bfloat16
"*/indexing.yaml::embedding with padding": *bfloat16
"*::grid_sample, nearest": *bfloat16
"*::grid_sample, partly *": &half {xfail: it adds up in the half type, when: {edges: true, dtype: [float16, bfloat16]}}
"*::grid_sample, bicubic with reflection": *half

# What it lacks
"*::i0 at zero, to second order": {skip: i1 has no gradient in the half types, when: {dtype: [float16, bfloat16]}}

# In specs/sweeps
"*/unary.yaml::activation[f=hardsigmoid,*": {xfail: the slope of 1/6 is a float32 constant, when: {dtype: float64}}
"*/products.yaml::square[f=matrix_exp,*": {xfail: it is wrong in the half types, when: {dtype: [float16, bfloat16]}}
"*/reducing.yaml::large logits*": &hidden {skip: rounding hides the gradient, when: {dtype: [float16, bfloat16]}}
"*/scanning.yaml::large logits[f=logcumsumexp,*": *hidden

# What this file does not list the faults of. To see them, take an entry out.
---
"*/sweeps/*": {skip: the edges of each function are tried in specs/functions, when: {edges: true}}
