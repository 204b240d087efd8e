# For --known, in float32. docs/faults-in-rust.md describes each of these, in candle 0.11.1 on the CPU.
# The entries for --edges are those of specs/functions.

# Wrong gradients
"*/convolution.yaml::conv1d with stride and padding": &conv1d {xfail: a transposed operand is read as if it were not}
"*/windows.yaml::conv1d[n=*]": *conv1d
"*/windows.yaml::pool2d that tiles[f=max_pool2d,*]": {xfail: the gradient is divided by the size of the window}
"*/windows.yaml::pool2d that tiles[f=avg_pool2d,n=7,*]": {xfail: the gradient is stretched over what no window reads}
"*/indexing.yaml::scatter": &scatter {xfail: what is overwritten keeps its gradient}
"*/picking.yaml::scatter[axis=*]": *scatter
"*/indexing.yaml::scatter_add": &scatter_add {xfail: what is added to loses its gradient}
"*/picking.yaml::scatter_add[axis=*]": *scatter_add
"*/shapes.yaml::unfold": &unfold {xfail: its backward pass is that of a reshape}
"*/moving.yaml::unfold[axis=*]": *unfold
"*/reductions.yaml::max at a tie": &tie {xfail: each tied element gets the whole gradient}
"*/reducing.yaml::tied[f=m??,axis=?,keep=True]": *tie
"*/reductions.yaml::max": &made_tie {xfail: each tied element gets the whole gradient, when: {edges: true}}
"*/reductions.yaml::min": *made_tie
"*::the power of zero": {xfail: 0 times 1 / 0}
"*/unary.yaml::tails[f=mish,size=*]": {xfail: exp overflows}
"*/activations.yaml::mish": &overflows {xfail: exp overflows, when: {edges: true}}
"*/activations.yaml::selu": *overflows
"*::an image that is used again[f=interpolate,size=8,first=True]": {xfail: the other path's gradient is overwritten}
"*::conv2d that leaves a border unread[height=5,width=6]": &border {xfail: one output padding serves both axes}
"*::conv2d that leaves a border unread[height=6,width=5]": *border

# Wrong outputs
"*::whole powers in a tensor[*]": {xfail: it takes the logarithm of the base}
"*/layers.yaml::confident and wrong": {xfail: it takes the logarithm of a sigmoid that has rounded to 0 or 1}

# Conventions
"*::norm at zero": {xfail: the slope of the root at 0}

# The last few digits
"*/activations.yaml::elu*": {xfail: exp(x) - 1 cancels at tiny inputs, when: {edges: true}}
