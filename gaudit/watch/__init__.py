"""`gaudit watch`: record the hand-written backward passes that a program uses, and audit them once it has ended.

The `program` runs in a process of its own. When it imports a framework, the recorders (`torch_functions`,
`torch_operators`, `jax_rules`) start to write `calls` into a `journal` on disk, with their functions pickled by
`packing`. The `session` makes `cases` of those, whose subjects `replay` the calls in the usual workers.

Whatever the program's process imports from here loads no library that the program has not loaded, except cloudpickle.
"""
