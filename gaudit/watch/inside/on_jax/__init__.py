"""The recorder for JAX.

`hooks` sees each call of a function with a rule, which `wrappers` traces back to its author. It puts `marks` around
the call, through which `recording` gets its values, and `replay` makes it again. All of JAX's private names are in
`internals`.
"""

from gaudit.watch.inside.on_jax.hooks import install

__all__ = ["install"]
