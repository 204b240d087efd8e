# For --known. docs/faults-found.md describes each of these, in tinygrad 0.14.0 on the CPU.

# Wrong gradients
"*::logaddexp": {xfail: the gradient is NaN where both operands are -inf, when: {edges: true}}
"*::a cast to integers and back": {xfail: a gradient passes through integers}
"*/activations.yaml::elu*": &at_zero {xfail: the slope at 0 is 0, when: {edges: true}}
"*::erf": *at_zero

# Wrong outputs
"*/losses.yaml::cross_entropy": &masked {xfail: it is NaN at -inf, when: {edges: true, dtype: [float16, bfloat16]}}
"*::cross_entropy for each pixel": *masked
"*::normalize by the 1-norm": {xfail: its eps rounds to zero, when: {edges: true, dtype: float16}}
"*/decompositions.yaml::qr of a *": {xfail: its squares underflow, when: {edges: true, dtype: float16}}

# The backward pass raises
"*/operators.yaml::bitwise_and": {xfail: a mask made with &}
"*/operators.yaml::bitwise_or": {xfail: a mask made with |}
"*/indexing.yaml::scatter": {xfail: its C does not compile, when: {edges: true, dtype: float16}}

# Conventions
"*::a boolean mask with an empty row": {xfail: such a row is NaN}
"*::std of equal values": {xfail: the slope of the root at 0}
"*/reductions.yaml::sample std": &root {xfail: the slope of the root at 0, when: {edges: true}}
"*/normalization.yaml::normalize": *root

# The last few digits
"*::cumprod whose product underflows": {xfail: it divides the product by each factor}
"*/reductions.yaml::prod": &divides {xfail: it divides the product by each factor, when: {edges: true, dtype: float16}}
"*/reductions.yaml::cumprod": *divides
"*/normalization.yaml::batch_norm in training": {xfail: a small mean is lost, when: {edges: true, dtype: bfloat16}}
"*::tanh": &tiny {xfail: it cancels at tiny inputs, when: {edges: true}}
"*/elementwise.yaml::sinh": *tiny
"*/elementwise.yaml::cosh": *tiny
"*/elementwise.yaml::asinh": *tiny
"*/elementwise.yaml::atanh": *tiny
"*/activations.yaml::selu": {xfail: its constants have five or six digits, when: {dtype: float64}}
"*/activations.yaml::gelu": &polynomial {xfail: a polynomial with the digits of float32, when: {dtype: float64}}
"*/elementwise.yaml::erf": *polynomial
"*/elementwise.yaml::asin": *polynomial
"*/elementwise.yaml::acos": *polynomial
"*/elementwise.yaml::atan": *polynomial
"*/normalization.yaml::rms_norm*": &narrow {xfail: a part of it is in float32, when: {dtype: float64}}
"*::interpolate, linear with aligned corners": *narrow
"*::interpolate, trilinear": *narrow
---
"*/elementwise.yaml::asin": &at_zero {xfail: the slope at 0 is 0, when: {edges: true}}
"*/elementwise.yaml::acos": *at_zero
"*/elementwise.yaml::atan": *at_zero
"*/activations.yaml::selu": {xfail: it cancels at tiny inputs, when: {edges: true}}
"*/elementwise.yaml::cos": {xfail: it is a shifted sine, when: {edges: true, dtype: [float32, bfloat16]}}

# What it cannot run: with clang 19 on x86, these kernels call __truncsfbf2, which tinygrad does not link.
"*::qr of a tall matrix": &unlinked {skip: a conversion to bfloat16 is not linked, when: {dtype: bfloat16}}
"*::max_pool2d with ceil_mode": *unlinked
"*::pad with the edge": *unlinked
"*/reductions.yaml::cumprod*": *unlinked
"*::cummax": *unlinked
"*::logcumsumexp": *unlinked
"*/cumprod.yaml::*": *unlinked

# In specs/sweeps
"*/unary.yaml::tails[f=elu,size=800]": &overflows {xfail: the branch that is not taken overflows}
"*/unary.yaml::tails[f=elu,size=100]": {<<: *overflows, when: {dtype: float32}}
"*/unary.yaml::at zero[f=elu]": {xfail: the slope at 0 is 0}
"*/unary.yaml::activation[f=selu,*": {xfail: its constants have five or six digits, when: {dtype: float64}}
"*/unary.yaml::activation[f=gelu,*": &polynomial {xfail: a polynomial with the digits of float32, when: {dtype: float64}}
"*/unary.yaml::at zero[f=gelu]": *polynomial
"*/unary.yaml::smooth[f=erf,*": *polynomial
"*/unary.yaml::smooth[f=atan,*": *polynomial
"*/unary.yaml::inside one[f=asin,*": *polynomial
"*/unary.yaml::inside one[f=acos,*": *polynomial
"*/layers.yaml::rms_norm*": &narrow {xfail: a part of it is in float32, when: {dtype: float64}}
"*/layers.yaml::large eps[f=rms_norm]": *narrow
"*/windows.yaml::resize[mode=bilinear,size=[8,10],aligned=True]": *narrow
"*/windows.yaml::resize[mode=bilinear,size=[7,3],aligned=False]": *narrow
"*/windows.yaml::resize[mode=bilinear,size=[1,2],aligned=True]": *narrow

# What this file does not list the faults of. To see them, take an entry out.
---
"*/sweeps/*": {skip: the edges of each function are tried in specs/functions, when: {edges: true}}
---
"*/sweeps/*": {skip: the sweeps have not been gone through in the half types, when: {dtype: [float16, bfloat16]}}
