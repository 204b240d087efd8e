"""Saying what is wrong, where in the tensor, and at which node it starts. This never changes a verdict."""
