"""The calls of submodules and of hand-written functions within one run of PyTorch code."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch

from gaudit.records.errors import Location
from gaudit.records.places import place_of
from gaudit.subjects.in_python.nests import map_with_paths, tensors_in
from gaudit.subjects.on_torch.custom import as_written, intercepted
from gaudit.subjects.on_torch.tensors import is_inexact, to_array, widest
from gaudit.subjects.protocol import Layer


@contextmanager
def recording(modules: Mapping[str, torch.nn.Module]) -> Iterator[list[Layer]]:
    """Yield the outermost calls, which hold the others. Each is filled in as its call ends."""
    levels: list[list[Layer]] = [[]]
    started: list[tuple[str, Callable[..., Any], Any]] = []

    def begin(path: str, function: Callable[..., Any], positional: Any, keywords: Any) -> None:
        started.append((path, function, _copied((positional, keywords))))
        levels.append([])

    def end(kind: str, result: Any, place: Location | None = None) -> tuple[Layer, list[torch.Tensor]]:
        (path, function, arguments), children = started.pop(), levels.pop()
        outputs = [each for each in tensors_in(result).values() if is_inexact(each)]
        layer = Layer(
            path, kind, *_alone(function, arguments), [to_array(each) for each in outputs], {}, children, place
        )
        levels[-1].append(layer)
        return layer, outputs

    def end_module(module: torch.nn.Module, _: object, result: Any) -> None:
        layer, outputs = end(type(module).__name__, result)
        for position, output in enumerate(outputs):
            if output.requires_grad:
                output.register_hook(partial(_keep_gradient, layer, position))

    def forward(owner: type[torch.autograd.Function], context: Any, arguments: tuple[Any, ...]) -> Any:
        begin(started[-1][0] if started else "", owner.apply, arguments, {})
        result = as_written(owner, context, arguments)
        layer, outputs = end(owner.__name__, result, place_of(owner.backward))
        positions = {id(output): position for position, output in enumerate(outputs)}
        order = [positions.get(id(each)) for each in (result if isinstance(result, tuple) else [result])]

        def keep_gradients(gradients: Sequence[torch.Tensor | None]) -> None:
            for position, gradient in zip(order, gradients, strict=False):
                if position is not None:
                    _keep_gradient(layer, position, gradient)

        context.register_prehook(keep_gradients)
        return result

    with ExitStack() as stack:
        for path, module in modules.items():
            if path and not isinstance(module, torch.jit.ScriptModule):  # Which takes no hooks.
                stack.enter_context(
                    module.register_forward_pre_hook(partial(begin, path), with_kwargs=True, prepend=True)
                )
                stack.enter_context(module.register_forward_hook(end_module))
        stack.enter_context(intercepted(forward))
        yield levels[0]


def _keep_gradient(layer: Layer, position: int, gradient: torch.Tensor | None) -> None:
    if gradient is not None:
        layer.gradients[position] = to_array(gradient)


def _copied(arguments: Any) -> Any:
    """A call may write to its tensors, and to objects such as a cache of keys and values."""

    def copied(_: str, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.detach().clone()
        if isinstance(value, torch.nn.Module) or callable(value):
            return value
        with suppress(Exception), _DetachingCopies():
            return copy.deepcopy(value)
        return value

    return map_with_paths(copied, arguments)


class _DetachingCopies(torch.overrides.TorchFunctionMode):
    """`deepcopy` refuses a tensor with a history."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0].detach().clone() if func is torch.Tensor.__deepcopy__ else func(*args, **(kwargs or {}))


def _alone(function: Callable[..., Any], arguments: Any) -> tuple[Callable[..., Any], dict[str, torch.Tensor]]:
    """The call as a function of its floating-point tensors, and those. What is not finite is a mask, and stays."""
    found = {path: each for path, each in tensors_in(arguments).items() if is_inexact(each)}
    paths = [path for path, each in found.items() if bool((each.abs() < torch.finfo(each.dtype).max).all())]

    def alone(*tensors: torch.Tensor) -> Any:
        given, like = dict(zip(paths, tensors, strict=True)), next(iter(tensors), None)

        def filled(path: str, leaf: Any) -> Any:
            return given.get(
                path,
                leaf.to(widest(leaf.dtype))
                if path in found and like is not None and like.dtype == widest(like.dtype)
                else leaf,
            )

        positional, keywords = map_with_paths(filled, _copied(arguments))
        return function(*positional, **keywords)

    names = ["input"] if len(paths) == 1 else [f"input{position}" for position in range(len(paths))]
    return alone, {name: found[path] for name, path in zip(names, paths, strict=True)}
