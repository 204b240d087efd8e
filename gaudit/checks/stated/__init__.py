"""Checks against what the user states: expected values, a second graph, thread counts, and a model's test data."""
