"""What runs in the program's own processes under `gaudit step`.

The `recorder` sees each operator, and keeps those that a trainable tensor reaches. `memory` knows which tensors those
are, and `modes` whether the program wants a gradient. `collectives` and `scopes` add ranks, modules and functions.
`steps` takes the losses and the gradients, and writes the tape. All of PyTorch's private names are in `internals`.
"""

from gaudit.step.inside.hooks import install, install_in_compiler

__all__ = ["install", "install_in_compiler"]
