"""A graph, a reference or a subject as a function that can be run anywhere, and pulled back."""
