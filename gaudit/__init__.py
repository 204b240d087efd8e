"""Audit gradients: of kernels, frameworks and ONNX models, in any dtype, with no tolerance to tune.

PYTEST_DONT_REWRITE: under `gaudit watch -m pytest` this package is loaded first, and pytest would warn of that.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gaudit.api import GauditError, GradientWarning, assert_gradients, audit, check

__version__ = "0.1.0"
__all__ = ["GauditError", "GradientWarning", "assert_gradients", "audit", "check"]


def __getattr__(name: str) -> object:
    """Import on first use: pytest loads this package for its plugin, in every run."""
    if name not in __all__:
        raise AttributeError(f"module 'gaudit' has no attribute '{name}'")
    return getattr(import_module("gaudit.api"), name)
