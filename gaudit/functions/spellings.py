"""Other forms of call that NumPy's methods and PyTorch allow, rewritten to a function's own signature."""

from typing import Any

from gaudit.functions.registry import Respell, Spelling

# What NumPy and PyTorch call the operands that the library calls `a` and `b`.
OPERANDS = {"x1": "a", "x2": "b", "y": "b", "other": "b"}


def spread_from(position: int) -> Respell:
    """Let a sequence of integers be given item by item, as in `x.reshape(2, 3)`."""

    def respell(args: list[Any], keywords: dict[str, Any]) -> Spelling:
        items = args[position:]
        if len(items) > 1 and all(isinstance(item, int) for item in items):
            return [*args[:position], tuple(items)], keywords
        return args, keywords

    return respell


def keepdims_after_axis(args: list[Any], keywords: dict[str, Any]) -> Spelling:
    """Read `x.sum(1, True)` as PyTorch does. NumPy allows no boolean in that place."""
    if len(args) == 3 and isinstance(args[2], bool) and keywords.keys().isdisjoint(("keepdim", "keepdims")):
        return args[:2], {**keywords, "keepdims": args[2]}
    return args, keywords


def unbiased_after_axis(args: list[Any], keywords: dict[str, Any]) -> Spelling:
    """Read `x.var(1, False, True)` as PyTorch does. NumPy allows no boolean in that place."""
    named = dict(zip(("unbiased", "keepdim"), args[2:], strict=False))
    if len(args) in (3, 4) and isinstance(args[2], bool) and keywords.keys().isdisjoint(named):
        return args[:2], keywords | named
    return args, keywords
