# For --known. docs/faults-found.md describes each of these, in JAX 0.10.2 on the CPU.
# The cases in specs/frameworks/jax.yaml are marked there.

# Wrong gradients
"*::logaddexp": {xfail: the gradient is NaN where both operands are -inf, when: {edges: true}}
"*::complex_elementwise[f=acosh]": {xfail: the sign is wrong left of the imaginary axis}
"*::complex_parts[f=sign]": {xfail: a complex sign has no gradient}
"*::quantile by a share that meets an element": {xfail: the gradient of q is zero on an element}
"*::quantile by its share": {xfail: the gradient of q is zero on an element, when: {edges: true}}
"*::pinv that drops a singular value": {xfail: the formula holds only if what is dropped is zero}
"*/special.yaml::digamma between its poles": {xfail: the slope is wrong far below zero, when: {edges: true}}
"*::complex_det": {xfail: the gradient is zero at some singular matrices, when: {edges: true}}
"*/normalization.yaml::layer_norm": &rsqrt {xfail: the slope of rsqrt overflows, when: {edges: true, dtype: float16}}
"*/normalization.yaml::rms_norm*": *rsqrt
"*/normalization.yaml::group_norm": *rsqrt
"*::batch_norm in training": *rsqrt
"*/elementwise.yaml::rsqrt": *rsqrt
"*/arithmetic.yaml::div": {xfail: the slope of a division overflows, when: {edges: true, dtype: float16}}
"*/arithmetic.yaml::atan2": {xfail: the squares of tiny operands underflow, when: {edges: true, dtype: float16}}
"*::normalize by the 1-norm": {xfail: the slope of a division overflows, when: {edges: true, dtype: float16}}
"*/attention.yaml::plain": &squared {xfail: a softmax squares its sum, when: {edges: true, dtype: float16}}
"*/attention.yaml::grouped queries": *squared

# Wrong outputs
"*/linalg.yaml::det": {xfail: its products overflow, when: {edges: true, dtype: float16}}
"*::whole powers in a tensor[base=0,exponent=0]": {xfail: 0 times 1 / 0}
"*::complex_pow": {xfail: it is NaN at a base of zero, when: {edges: true}}

# What it cannot run
"*/windows.yaml::conv_transpose3d[stride=2,padding=1,*": {skip: XLA aborts while it compiles this}

# The last few digits
"*/special.yaml::sinc": {xfail: two terms cancel next to zero, when: {edges: true}}
"*/special.yaml::i0": {xfail: the slope is 0 at tiny inputs, when: {edges: true}}
"*/decompositions.yaml::matrix_exp*": {xfail: it takes one squaring too few, when: {edges: true, dtype: float64}}
"*::complex_elementwise[f=sinh]": &sinh {xfail: sinh loses its real part at tiny inputs, when: {edges: true}}
"*::complex_elementwise[f=cosh]": *sinh
"*::a wide table with many repeated ids": &half {xfail: it adds up in the half type, when: {edges: true, dtype: [float16, bfloat16]}}
"*::scatter_reduce[reduce=am*,itself=True]": *half
"*::gather_rows is index_select": &bfloat16 {xfail: it adds up in bfloat16, when: {edges: true, dtype: bfloat16}}
"*::rows never gathered get exactly zero": *bfloat16
"*::the gradient reaches dst and src": *bfloat16
"*::a transposed source adds the same": *bfloat16
"*/indexing.yaml::an index tensor": *bfloat16
"*/indexing.yaml::gather": *bfloat16
"*/indexing.yaml::index_select": *bfloat16
"*/indexing.yaml::gather_rows": *bfloat16
"*/indexing.yaml::embedding*": *bfloat16
"*::grid_sample, nearest": *bfloat16
"*::conv2d with each axis set apart": *bfloat16
"*::conv_transpose1d with output padding": *bfloat16
"*::conv_transpose2d with groups and dilation": *bfloat16
"*/convolution.yaml::conv_transpose3d": *bfloat16

# Conventions
"*/reductions.yaml::sample std": &at_zeros {xfail: the slope of the root at 0, when: {edges: true}}
"*/reductions.yaml::norm": *at_zeros
"*/reductions.yaml::norm of order 3": *at_zeros
"*/reductions.yaml::Frobenius norm": *at_zeros
"*/normalization.yaml::normalize": *at_zeros
"*::complex_reductions[f=std]": *at_zeros
"*::complex_norms[p=2]": *at_zeros
"*::complex_norms[p=3]": *at_zeros

# What this file does not list the faults of. To see them, take an entry out.
---
"*/sweeps/*": {skip: the edges of each function are tried in specs/functions, when: {edges: true}}
---
"*/sweeps/*": {skip: the sweeps have not been gone through in the half types, when: {dtype: [float16, bfloat16]}}
