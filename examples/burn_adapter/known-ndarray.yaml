# For --known, in float32 on the ndarray backend. docs/faults-in-rust.md describes each of these, in burn 0.22.1.
# The entries for --edges are those of specs/functions.

# Wrong gradients
"*::whole powers in a tensor[base=0,exponent=0]": {xfail: 0 times 1 / 0}
"*/windows.yaml::conv1d[n=18,stride=2,padding=?,dilation=1,groups=2]": {xfail: the gradient of the weight is not cut to size}
"*/linalg.yaml::cross": {xfail: the gradient of a broadcast operand is not summed}
"*::ctc_loss with a repeated label and unequal lengths": {xfail: one of two equal paths gets all, when: {edges: true}}
"*/unary.yaml::tails[f=elu,size=*]": {xfail: exp overflows in the branch that is not taken}
"*/activations.yaml::elu*": &elu {xfail: "exp overflows, and exp(x) - 1 cancels", when: {edges: true}}
"*/activations.yaml::selu": *elu
"*/activations.yaml::gelu": &gelu {xfail: the gradient is that of the tanh approximation}
"*/unary.yaml::activation[f=gelu,s=*]": *gelu
"*/unary.yaml::at zero[f=gelu]": *gelu

# The forward pass panics
"*/binary.yaml::where[s=[[1,4],[3,4],[3,4]]]": &mask {skip: mask_where does not broadcast its mask}
"*/decompositions.yaml::qr of a * matrix": *mask
"*/products.yaml::oblong[f=qr,s=[3,3]]": *mask
"*/products.yaml::oblong[f=qr,s=[3,1]]": *mask
"*/products.yaml::oblong[f=qr,s=[2,2,3]]": *mask

# Conventions
"*::norm at zero": {xfail: the slope of the root at 0}
"*/reductions.yaml::norm": &at_zeros {xfail: the slope of the root at 0, when: {edges: true}}
"*/reductions.yaml::norm of order 3": *at_zeros
"*/normalization.yaml::normalize": *at_zeros

# The last few digits
"*::cumprod whose product underflows": {xfail: it divides the product by each factor}

# No fault of burn's
"*/fourier.yaml::*rfft[n=4]": {skip: "it has order 2, which a program cannot serve"}
