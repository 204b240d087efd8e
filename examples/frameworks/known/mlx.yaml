# For --known. docs/faults-found.md describes each of these, in MLX 0.32.5 on the CPU.

# Wrong gradients
"*::logaddexp": {xfail: the gradient is NaN where both operands are -inf, when: {edges: true}}
"*::a row that fills a matrix": {xfail: full multiplies the gradient by the value}
"*::a cast to integers and back": {xfail: a gradient passes through integers}
"*::the power of zero": {xfail: 0 times 1 / 0}
"*::whole powers in a tensor[base=0,exponent=0]": {xfail: 0 times 1 / 0}
"*::complex_reductions[f=cumprod]": {xfail: a conjugate is missing}
"*::complex_reductions[f=prod]": {xfail: a conjugate is missing at second order}
"*::complex_parts[f=sign]": {xfail: a complex sign has no gradient}
"*::complex_parts[f=abs]": {xfail: "a complex sign has no gradient, which abs needs at second order"}
"*::complex_norms[p=2]": {xfail: "a complex sign has no gradient, which abs needs at second order"}
"*::complex_norms[p=1]": &complex_norm {xfail: the norm has a complex dtype}
"*::complex_norms[p=3]": *complex_norm
"*::scatter_reduce[reduce=am??,itself=True]": {xfail: each tied value gets the whole gradient, when: {edges: true}}
"*/reductions.yaml::cumprod with zeros": &overflows {xfail: a sum overflows, when: {edges: true, dtype: float16}}
"*/cumprod.yaml::two zeros": *overflows
"*/arithmetic.yaml::atan2": {xfail: the squares of tiny operands underflow, when: {edges: true, dtype: float16}}
"*/arithmetic.yaml::div": {xfail: the square of a tiny divisor underflows, when: {edges: true, dtype: float16}}
"*/elementwise.yaml::rsqrt": {xfail: the slope overflows before it is halved, when: {edges: true, dtype: float16}}

# Wrong outputs
"*/losses.yaml::mse_loss": &mean {xfail: a mean overflows, when: {edges: true, dtype: float16}}
"*::batch_norm in training": *mean

# The backward pass raises
"*::assignment of one row to several": {xfail: a broadcast value}

# Conventions
"*::a boolean mask with an empty row": {xfail: such a row attends to every key}
"*::norm at zero": {xfail: the slope of the root at 0}
"*::std of equal values": {xfail: the slope of the root at 0}
"*/reductions.yaml::sample std": &at_zeros {xfail: the slope of the root at 0, when: {edges: true}}
"*/reductions.yaml::norm": *at_zeros
"*/reductions.yaml::norm of order 3": *at_zeros
"*/reductions.yaml::Frobenius norm": *at_zeros
"*::complex_reductions[f=std]": *at_zeros
"*::complex_reductions[f=logsumexp]": {xfail: it may take another branch of the logarithm, when: {edges: true}}

# The last few digits
"*::cumprod whose product underflows": {xfail: it divides the product by each factor}
"*::sum at two thread counts": {xfail: a long sum has one float32 accumulator, when: {edges: true}}
"*::logcumsumexp": &half {xfail: it adds up in the half type, when: {edges: true, dtype: [float16, bfloat16]}}
"*::a wide table with many repeated ids": *half
"*::cross_entropy with soft targets": *half
"*/activations.yaml::softmax": &bfloat16 {xfail: it adds up in bfloat16, when: {edges: true, dtype: bfloat16}}
"*/normalization.yaml::batch_norm in training": {xfail: a small mean is lost, when: {edges: true, dtype: bfloat16}}
"*/indexing.yaml::an index tensor": *bfloat16
"*/indexing.yaml::gather": *bfloat16
"*/indexing.yaml::gather_rows": *bfloat16
"*/indexing.yaml::index_select": *bfloat16
"*/indexing.yaml::embedding": *bfloat16
"*::cumsum": *bfloat16
"*::cummax": *bfloat16
"*::cummin": *bfloat16
"*::gather_rows is index_select": *bfloat16
"*::rows never gathered get exactly zero": *bfloat16
"*::the gradient reaches dst and src": *bfloat16
"*::a transposed source adds the same": *bfloat16
"*::huber_loss on both sides of delta": {xfail: a tiny error cancels against delta, when: {edges: true}}
"*/activations.yaml::elu*": {xfail: exp(x) - 1 cancels at tiny inputs, when: {edges: true}}
"*::erf": {xfail: it is 0 at tiny inputs, when: {edges: true, dtype: [float32, bfloat16]}}
"*/activations.yaml::selu": {xfail: its constants have five or six digits, when: {dtype: float64}}
"*/elementwise.yaml::log2": &narrow {xfail: a part of it is in float32, when: {dtype: float64}}
"*/elementwise.yaml::log10": *narrow
"*/special.yaml::erfinv": *narrow
"*/normalization.yaml::layer_norm*": *narrow
"*/normalization.yaml::rms_norm*": *narrow
"*/normalization.yaml::group_norm": *narrow
"*::a learned bias and a scale": *narrow
"*/attention.yaml::plain": &scale {xfail: its scale is a float32, when: {edges: true, dtype: float64}}
"*/attention.yaml::causal": *scale
"*/attention.yaml::grouped queries": *scale
"*::interpolate, linear with aligned corners": *narrow
---
"*/activations.yaml::selu": {xfail: exp(x) - 1 cancels at tiny inputs, when: {edges: true}}

# In specs/sweeps
"*/unary.yaml::tails[f=elu,size=800]": &overflows {xfail: the branch that is not taken overflows}
"*/unary.yaml::tails[f=elu,size=100]": {<<: *overflows, when: {dtype: [float32, float16, bfloat16]}}
"*/unary.yaml::with a setting[f=leaky_relu,setting=2.5]": {xfail: it is the maximum of the two lines}
"*/unary.yaml::activation[f=selu,*": {xfail: its constants have five or six digits, when: {dtype: float64}}
"*/unary.yaml::above zero[f=log2,*": &narrow {xfail: a part of it is in float32, when: {dtype: float64}}
"*/unary.yaml::above zero[f=log10,*": *narrow
"*/unary.yaml::inside one[f=erfinv,*": *narrow
"*/layers.yaml::layer_norm*": *narrow
"*/layers.yaml::rms_norm*": *narrow
"*/layers.yaml::group_norm*": *narrow
"*/layers.yaml::large eps*": *narrow
"*/windows.yaml::resize[*size=[8,10],aligned=True]": *narrow
"*/scanning.yaml::large logits[f=logcumsumexp,*": {skip: rounding hides the gradient, when: {dtype: [float16, bfloat16]}}

# What this file does not list the faults of. To see them, take an entry out.
---
"*/sweeps/*": {skip: the edges of each function are tried in specs/functions, when: {edges: true}}
