"""Experiments that return numbers, and decide nothing."""
