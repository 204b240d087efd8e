"""Measures gaudit beside its peers in one run. Start it from the repository's root: `python -m benchmarks --help`."""
