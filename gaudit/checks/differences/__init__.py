"""Whether a gradient agrees with finite differences of its own function."""
