"""JAX code, or a graph on JAX's own operators, as a subject. `subject` is the way in."""
