# For --known, in float32 on the tch backend, without --edges. docs/faults-in-rust.md describes these, in burn 0.22.1.

# Wrong gradients
"*::whole powers in a tensor[base=0,exponent=0]": {xfail: 0 times 1 / 0}
"*/windows.yaml::conv1d[n=18,stride=2,padding=?,dilation=1,groups=2]": {xfail: the gradient of the weight is not cut to size}
"*/linalg.yaml::cross": {xfail: the gradient of a broadcast operand is not summed}
"*/unary.yaml::tails[f=elu,size=*]": {xfail: exp overflows in the branch that is not taken}

# The forward pass panics
"*::einsum of a diagonal": {skip: the forward pass refuses the dtype I32}

# Conventions
"*::norm at zero": {xfail: the slope of the root at 0}

# The last few digits
"*::cumprod whose product underflows": {xfail: it divides the product by each factor}

# No fault of burn's
"*/fourier.yaml::*rfft[n=4]": {skip: "it has order 2, which a program cannot serve"}
