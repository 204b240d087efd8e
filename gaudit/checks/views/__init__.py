"""A graph, a reference or a subject, each seen as a differentiable function of one flat vector."""
