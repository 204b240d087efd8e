"""The recorder for PyTorch.

`hooks` sees each call, which `recording` keeps and `replay` makes again. `graphs` looks at each backward pass for
the nodes that were not seen. All of PyTorch's private names are in `internals`.
"""

from gaudit.watch.inside.on_torch.hooks import install, install_in_compiler

__all__ = ["install", "install_in_compiler"]
