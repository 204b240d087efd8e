"""Where a function has no single slope: finding such points, and the gradients that are valid there."""
