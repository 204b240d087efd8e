"""A look at the graph of each backward pass, for the hand-written nodes that no hook has seen."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from gaudit.records.errors import Location
from gaudit.watch.inside import journal
from gaudit.watch.inside.on_torch import internals
from gaudit.watch.messages import Function, Way

_IN_CPP = "its backward pass is written in C++; pass the function that calls it to gaudit.assert_gradients"
_UNSEEN = "it was in the graph of a backward pass, but gaudit did not see its call"
_CPP_FUNCTION = re.compile(r"torch::autograd::CppNode<(?:class |struct )?(.*)>")
_PYTORCHS_OWN = ("torch::", "at::", "c10d::", "(anonymous namespace)::AllToAllSingle")


def install(is_seen: Callable[[Any], bool], function_of: Callable[[Any], Function | None]) -> None:
    @internals.hidden_from_compiler
    def look(outputs: Sequence[Any]) -> None:
        for node in _nodes_behind(outputs):
            if owner := internals.class_of(node):
                if not is_seen(owner) and (function := function_of(owner)):
                    journal.leave_out(Way(function), _UNSEEN)
            elif name := extensions_name(node):
                journal.leave_out(Way(Function("torch", name, Location("<C++>"))), _IN_CPP)

    def wrap(run: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(run)
        @functools.partial(internals.hidden_from_compiler, with_callees=False)
        def run_watched(outputs: Sequence[Any], /, *arguments: Any, **keywords: Any) -> Any:
            if journal.is_recording:
                look(outputs)
            result = run(outputs, *arguments, **keywords)
            _end_step()
            return result

        return run_watched

    internals.wrap_backward(wrap)


@internals.hidden_from_compiler
def _end_step() -> None:
    """Checkpoints and some forward passes run backward passes of their own, within the step."""
    if journal.orders.most_calls and not internals.is_in_backward():
        journal.end_step()


def extensions_name(node: Any) -> str | None:
    """Name the `Function` in C++ that a node belongs to. PyTorch's own are in its namespaces, or are made for its
    built-in operators.
    """
    if type(node).__name__ != "CppFunction":
        return None
    if match := _CPP_FUNCTION.fullmatch(name := str(node.name())):
        return None if match[1].startswith(_PYTORCHS_OWN) else match[1].replace("(anonymous namespace)::", "")
    return None if name.startswith(_PYTORCHS_OWN) or hasattr(torch._C._functions, name) else name


def _nodes_behind(outputs: Sequence[Any]) -> Iterator[Any]:
    with torch._C.DisableTorchFunction():
        pending = [each.grad_fn if isinstance(each, torch.Tensor) else each.node for each in outputs]
    seen = {None, *pending}
    while pending:
        if (node := pending.pop()) is not None:
            yield node
            for earlier, _ in node.next_functions:
                if earlier not in seen:
                    seen.add(earlier)
                    pending.append(earlier)
