"""Points at which a function has no single slope: kinks, ties, jumps and poles."""
