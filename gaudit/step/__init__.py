"""`gaudit step`: is the gradient that a program's optimizer gets the true one, over all micro-batches and ranks?

The `session` runs the program as `watch` does. Its processes record each step `inside`, write it as a `tape`, and send
`messages` to the `roster`. The tapes of all ranks become one `graph` of `variables`, whose `replay` in float64 is the
`truth`. The `audit` has the `judge` hold each of the optimizer's `claims` to that, by its `verdict`. Of a failure it
asks what it `looks` like and who the `culprit` is. `same_as` compares two programs. The results become `cases`.
"""
