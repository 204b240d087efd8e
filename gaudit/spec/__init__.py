"""Spec files to cases. Nothing here computes a tensor or runs a user's code."""

from gaudit.spec.loader import case_from_mapping, load_model_cases, load_spec

__all__ = ["case_from_mapping", "load_model_cases", "load_spec"]
