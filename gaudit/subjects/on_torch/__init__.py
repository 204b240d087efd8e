"""PyTorch code, or a graph on PyTorch's own operators, as a subject. `subject` is the way in."""
