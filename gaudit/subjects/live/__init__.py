"""A call from Python, on live tensors, turned into cases. `cases` is the way in."""
