"""Subjects that state a backward pass alone, which the engine computes."""
