# For --known. docs/faults-found.md describes each of these, in tinygrad 0.14.0 on the CPU.

# Wrong gradients
"*::a cast to integers and back": {xfail: a gradient passes through integers}

# The backward pass raises
"*/operators.yaml::bitwise_and": {xfail: a mask made with &}
"*/operators.yaml::bitwise_or": {xfail: a mask made with |}

# Conventions
"*::a boolean mask with an empty row": {xfail: such a row is NaN}
"*::std of equal values": {xfail: the slope of the root at 0}
"*/reductions.yaml::sample std": {xfail: the slope of the root at 0, when: {edges: true}}

# The last few digits
"*::cumprod whose product underflows": {xfail: it divides the product by each factor}
"*/activations.yaml::selu": {xfail: its constants have five or six digits, when: {dtype: float64}}
"*/activations.yaml::gelu": &polynomial {xfail: a polynomial with the digits of float32, when: {dtype: float64}}
"*/elementwise.yaml::erf": *polynomial
"*/elementwise.yaml::asin": *polynomial
"*/elementwise.yaml::acos": *polynomial
"*/elementwise.yaml::atan": *polynomial
"*/normalization.yaml::rms_norm*": &narrow {xfail: a part of it is in float32, when: {dtype: float64}}
"*::interpolate, linear with aligned corners": *narrow
"*::interpolate, trilinear": *narrow
