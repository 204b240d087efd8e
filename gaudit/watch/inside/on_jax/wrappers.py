"""The functions that someone wrote, behind the wrappers that JAX, Equinox and Flax put around them."""

import inspect
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial, reduce
from typing import Any

from gaudit.records.places import innermost
from gaudit.watch.inside import places
from gaudit.watch.inside.arguments import parameter_names

# The wrappers that do not say what they wrap, with the way to it from their closure.
_WRAPPED = {
    "custom_gradient.<locals>.wrapped_fun": "fun",
    "custom_jvp.defjvps.<locals>.jvp": "jvps",
    "filter_custom_jvp.__init__.<locals>.fn_wrapper": "fn",
    "filter_custom_jvp.def_jvp.<locals>.fn_jvp_wrapper": "fn_jvp",
    "filter_custom_jvp.defjvp.<locals>._fn_jvp": "fn_jvp",
    "filter_custom_vjp._defvjp.<locals>.fn_wrapped": "self.fn",
    "filter_custom_vjp._defvjp.<locals>.fn_bwd_wrapped": "self.fn_bwd",
    "filter_custom_vjp._defvjp.<locals>.fn_fwd_wrapped": "self.fn_fwd",
    "filter_custom_vjp.defvjp.<locals>._fn_bwd": "fn_bwd",
    "custom_vjp.<locals>.inner.<locals>.f": "fn",
    "custom_vjp.<locals>.inner.<locals>.f_bwd": "backward_fn",
}
_DEEPEST = 3


def as_written(function: Any) -> Any:
    function = innermost(function)
    if (path := _WRAPPED.get(_code_name(function))) is None:
        return function
    variable, *attributes = path.split(".")
    inner = reduce(getattr, attributes, inspect.getclosurevars(function).nonlocals.get(variable, function))
    inner = next(filter(None, inner), function) if isinstance(inner, tuple) else inner
    return function if inner is function else as_written(inner)


def rule_of(custom: Any) -> Any:
    """With `custom_gradient`, the function returns its own rule."""
    if _code_name(custom.fun) == "custom_gradient.<locals>.wrapped_fun":
        return as_written(custom.fun)
    rule = getattr(custom, "bwd", None) or getattr(custom, "jvp", None)
    if not rule and getattr(custom, "remat_rules", None):
        rule = custom.remat_rules[2]
    return rule and as_written(rule)


def runs_a_tangent_solve(rule: Any) -> bool:
    """The rule of `lax.custom_root` is JAX's own, but it is only as right as the solver that it was given."""
    return _code_name(rule) == "_root_jvp"


def callable_alone(custom: Any, call: Callable[..., Any]) -> Callable[..., Any]:
    """The wrappers of Flax NNX work only within the context that it opens around them."""
    if not (tag := getattr(custom.fun, "ctxtag", None)):
        return call

    def in_context(*arguments: Any) -> Any:
        with sys.modules["flax.nnx"].update_context(tag):
            return call(*arguments)

    return in_context


def names_for(custom: Any, count: int) -> tuple[list[str], Callable[[str], str]]:
    """Name the arguments, and give what renames their tensors. Equinox regroups the user's arguments."""
    written = as_written(custom.fun)
    if not _code_name(custom.fun).startswith("filter_custom_"):
        return parameter_names(written if _code_name(custom.fun).startswith("custom_gr") else custom.fun, count), str

    def renamed(name: str) -> str:
        if match := re.match(r"(?:(?:non)?diff_array_vjp_arg|(array_args_kwargs|dynamic)_(?:0_(\d+)|1_))", name):
            position = int(match[2] or 0) + (match[1] == "array_args_kwargs")
            own = "" if match[1] and not match[2] else parameter_names(written, position + 1)[position]
            return own + name[match.end() :]
        return name

    return parameter_names(custom.fun, count), renamed


def first_hand_written(value: Any) -> Any:
    """The first function that is not JAX's own, in a rule that JAX has put together from parts."""
    return next((each for each in _functions_in(value, _DEEPEST) if not places.is_frameworks_own(each)), None)


def _functions_in(value: Any, depth: int) -> Iterator[Any]:
    parts: list[Any] = []
    if isinstance(value, partial):
        parts = [value.func, *value.args, *value.keywords.values()]
    elif isinstance(value, tuple | list):
        parts = list(value)
    elif inspect.isfunction(value):
        yield value
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # It is empty.
                parts.append(cell.cell_contents)
    for part in parts if depth else ():
        yield from _functions_in(part, depth - 1)


def _code_name(function: Any) -> str:
    return str(getattr(getattr(function, "__code__", None), "co_qualname", ""))
