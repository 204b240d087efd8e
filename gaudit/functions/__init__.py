"""The function library: compositions of primitives, with no gradient code."""
