"""Looking for the inputs that break a gradient."""
