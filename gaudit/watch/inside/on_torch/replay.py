"""A recorded PyTorch call, made again on the program's own function and objects."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from gaudit.records import generators
from gaudit.subjects.on_torch.state import State
from gaudit.subjects.on_torch.tensors import is_inexact, standing_for, to_array
from gaudit.watch.inside.arguments import fresh_name
from gaudit.watch.inside.calls import Obstacle, Replay, Results, Tensor
from gaudit.watch.inside.on_torch import internals
from gaudit.watch.inside.on_torch.recording import TorchCall
from gaudit.watch.inside.on_torch.tensors import copy_of, oddity, tensor_of
from gaudit.watch.messages import Source

_READ_NO_VALUES = frozenset(
    {"__get__", "__len__", "size", "dim", "numel", "stride", "is_contiguous", "is_floating_point", "element_size"}
)
_ELEMENTS_FOR_THREADS = 1 << 16  # With fewer, waking a team of threads costs more than it saves.
_LOST_GRADIENT = "it reads a computed tensor that needs a gradient and that is not among its arguments"


def replays_of(call: TorchCall) -> Iterator[AbstractContextManager[Replay]]:
    """First with new tensors. If that gives other results, the function also reaches its inputs by itself."""
    alive = {name: each for name, original in call.originals.items() if (each := original()) is not None}
    originals = {name: each for name, each in alive.items() if is_inexact(each)}
    yield _replaying(call, originals, {})
    if originals:
        yield _replaying(call, {}, originals)


@contextmanager
def _replaying(
    call: TorchCall, decoys: Mapping[str, torch.Tensor], tied: Mapping[str, torch.Tensor]
) -> Iterator[Replay]:
    with ExitStack() as stack:
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(call.default_dtype)
        if sum(each.values.size for each in (*call.inputs.values(), *call.outputs.values())) < _ELEMENTS_FOR_THREADS:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        for module, was_training in call.training:
            stack.callback(setattr, module, "training", module.training)
            module.training = was_training
        for name, original in decoys.items():  # They get other values, so that a use of them shows.
            _lend(stack, original, tensor_of(call.inputs[name]._replace(values=1.5 * call.inputs[name].values + 0.25)))
        for name, original in tied.items():
            _lend(stack, original, tensor_of(call.inputs[name]))
        for name, values in call.reached_values.items():
            _lend(stack, call.reached[name], tensor_of(values))
        yield _TorchReplay(call, tied, stack, known={*map(id, decoys.values())})


def _lend(stack: ExitStack, tensor: torch.Tensor, values: torch.Tensor) -> None:
    """Give one of the program's tensors other values, until the stack closes."""
    if tensor.is_leaf:
        stack.enter_context(internals.without_hooks(tensor))
        stack.callback(setattr, tensor, "grad", tensor.grad)
        tensor.grad = None
    stack.callback(setattr, tensor, "data", tensor.data)
    tensor.data = values


def _without_history(tensor: torch.Tensor) -> None:
    if tensor.grad_fn is not None:
        with suppress(RuntimeError):  # It is a view.
            tensor.detach_()


class _TorchReplay(Replay):
    """`tied` are the program's own tensors for some inputs. The leaves among them are passed as they are."""

    def __init__(self, call: TorchCall, tied: Mapping[str, torch.Tensor], stack: ExitStack, known: set[int]) -> None:
        self._call, self._tied, self._obstacle = call, tied, None
        leaves = {id(each): name for name, each in tied.items() if each.is_leaf and each.requires_grad}
        self._weights = {name: tied[name] for name in leaves.values() if name in call.varied}
        super().__init__(call, [name for name in call.inputs if name not in self._weights])
        read = self._tensors_read(known | {*map(id, tied.values())})
        names = {id(each): name for name, each in call.reached.items()}
        found = {name: call.reached[name] for name in call.sums if name in call.reached}
        for tensor in read:
            if not tensor.requires_grad:  # If `forward` writes to it, its run as a reference gives it a history.
                stack.callback(_without_history, tensor)
            elif not tensor.is_leaf:
                self._obstacle = _LOST_GRADIENT
            elif kind := oddity(tensor):
                self._obstacle = f"it reads a weight that is {kind}, and gaudit audits plain tensors"
            else:
                found[names.get(id(tensor)) or fresh_name("weight", {*call.inputs, *call.reached, *found})] = tensor
        for name in found.keys() - call.reached_values.keys():
            _lend(stack, found[name], found[name].detach().clone())
        self._weights |= found
        self.inputs = call.inputs | {name: copy_of(name, each) for name, each in found.items()}
        self.varied = [*call.varied, *found]
        constants = {name: call.reached[name] for name in call.reached_values if name not in found}
        if self._weights or constants:
            self.state = State(loose=self._weights | constants)
            self.state.constant = list(constants)
            self.state.paths = {name: name for name in self._weights}

    def __call__(self, /, *tensors: Any, **named: Any) -> list[Any]:
        call, inputs = self._call, self.__signature__.bind(*tensors, **named).arguments
        for name in inputs.keys() & self._tied.keys():
            self._tied[name].data = inputs[name].detach()
        positional, keywords = call.arguments.filled(inputs | self._weights, internals.map_with_paths)
        if call.generators:
            generators.restore(call.generators)
        with torch.autocast(call.autocast[0], getattr(torch, call.autocast[1])) if call.autocast else nullcontext():
            result = call.watched.callee(*positional, **keywords)
        outputs = [leaf for leaf in internals.leaves_of(result) if isinstance(leaf, torch.Tensor)]
        return [outputs[position] for position in call.audited_outputs]

    def rerun(self, inputs: Mapping[str, Tensor]) -> Results:
        if self._obstacle:
            raise Obstacle(self._obstacle)
        values = {name: tensor_of(inputs[name]) for name in self._weights}
        with (self.state or State()).holding(values, lambda same: same):
            leaves, outputs = self._forward(inputs)
            found = dict(zip(self.call.audited_outputs, map(to_array, outputs), strict=True))
            if not self.call.upstream:
                return Results(found, {})
            torch.autograd.backward(outputs, [tensor_of(self.call.upstream[at]) for at in found])
            gradients = {name: each.grad for name, each in (leaves | self._weights).items()}
            return Results(found, {name: None if each is None else to_array(each) for name, each in gradients.items()})

    def source(self) -> Source:
        if self._weights:
            return Source(obstacle="it reaches weights through an object, which a spec cannot state")
        source = self._call.watched.source(self._call.arguments, self._call.stack)
        return source._replace(autocast=self._call.autocast, outputs=self.call.audited_outputs)

    def _forward(self, inputs: Mapping[str, Tensor]) -> tuple[dict[str, torch.Tensor], list[torch.Tensor]]:
        """Return the leaves at which the gradients arrive, and the outputs."""
        tensors = {name: tensor_of(inputs[name]) for name in self.__signature__.parameters}
        leaves = {
            name: torch.empty_like(each).requires_grad_() for name, each in tensors.items() if name in self.varied
        }
        return leaves, self(**tensors | {name: standing_for(leaf, tensors[name]) for name, leaf in leaves.items()})

    def _tensors_read(self, known: set[int]) -> list[torch.Tensor]:
        """The other tensors that both of two runs read. Those that a run makes are new."""
        runs = [_Reading(), _Reading()]
        lent = State(loose={name: self._call.reached[name] for name in self._call.reached_values})
        for run in runs:
            with suppress(Exception), lent.holding({}, lambda same: same), run:  # `rerun` meets it again, and tells.
                self._forward(self.inputs)
        return [each for key, each in runs[0].tensors.items() if key in runs[1].tensors and key not in known]


class _Reading(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.tensors: dict[int, torch.Tensor] = {}

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name not in _READ_NO_VALUES or getattr(getattr(func, "__self__", None), "__name__", "") in (
            "T",
            "mT",
            "data",
        ):
            tensors = (each for each in internals.leaves_of((args, kwargs)) if isinstance(each, torch.Tensor))
            self.tensors |= {id(each): each for each in tensors}
        return func(*args, **(kwargs or {}))
