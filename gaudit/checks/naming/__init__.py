"""Saying what is wrong with a gradient, where in the tensor, and at which node it starts."""
