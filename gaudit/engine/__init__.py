"""Reverse-mode differentiation on NumPy, over a flat recorded graph."""

# Importing the families defines the primitives behind the operators of Tensor.
from gaudit.engine import choices, elementwise, movement
from gaudit.engine.graph import Graph, Operand, Origin, Tensor, as_tensor

__all__ = ["Graph", "Operand", "Origin", "Tensor", "as_tensor", "choices", "elementwise", "movement"]
