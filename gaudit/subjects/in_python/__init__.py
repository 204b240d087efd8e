"""What the subjects that are Python code share: loading it, calling it, and reading what it returns."""
