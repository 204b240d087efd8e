"""What runs in the watched program's own processes.

The recorders, `on_torch` and `on_jax`, put `calls` into the `journal`. At the process's `ending` the `auditor`, in
`isolation`, runs each call again, holds it to what was `recorded`, and audits it.

Until then, nothing here loads a library that the program's framework has not loaded, except psutil.
"""
