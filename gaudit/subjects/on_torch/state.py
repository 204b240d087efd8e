"""The parameters and buffers that PyTorch code reads beside its arguments: a module's, or those in a closure."""

import copy
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch.nn import Module
from torch.nn.modules.module import register_module_forward_pre_hook

from gaudit.records.dtypes import Array
from gaudit.records.errors import GauditError, Unsupported
from gaudit.subjects.in_python.nests import hidden_tensors, input_name, map_with_paths, scope_of, tensors_in
from gaudit.subjects.in_python.user_code import users_frames
from gaudit.subjects.on_torch.tensors import is_inexact

_OF_ANY_MODULE = frozenset(vars(Module()))


class State:
    """Modules, by the prefix of their paths, and loose tensors, by name. The `constant` paths are no inputs."""

    def __init__(self, modules: Mapping[str, Module] = {}, loose: Mapping[str, torch.Tensor] = {}) -> None:
        self.layers: dict[str, Module] = {}
        self.parameters, self.buffers = dict(loose), dict[str, torch.Tensor]()
        for prefix, module in modules.items():
            self.layers |= module.named_modules(prefix=prefix)
            self.parameters |= module.named_parameters(prefix)
            self.buffers |= module.named_buffers(prefix)
        first = {id(tensor): path for path, tensor in reversed(self.parameters.items())}
        held = (each for prefix, module in modules.items() for each in module.named_parameters(prefix, True, False))
        self.ties = {path: first[id(tensor)] for path, tensor in held if path not in self.parameters}
        self.paths: dict[str, str] = {}  # From the name of an input to the tensor that it sets.
        for path, tensor in (self.parameters | self.buffers).items():
            if torch.nn.parameter.is_lazy(tensor):
                raise GauditError(f"the module's '{path}' has no shape yet", hint="give a lazy module its sizes")
            if self.paths.setdefault(name := input_name(path), path) != path:
                raise GauditError(f"the module's '{self.paths[name]}' and '{path}' would both be named '{name}'")
        self.constant: Collection[str] = ()
        self.unseen: list[str] = []  # Tensors that the code holds or returns, and that cannot be audited.
        self.reads_an_older_graph = False

    def trained(self, parameter: torch.Tensor) -> Array | None:
        """A mask of the elements that are meant to get a gradient, unless all are."""
        embeddings = (
            each for each in self.layers.values() if isinstance(each, torch.nn.Embedding | torch.nn.EmbeddingBag)
        )
        if not (
            rows := [
                each.padding_idx for each in embeddings if each.weight is parameter and each.padding_idx is not None
            ]
        ):
            return None
        mask = np.ones(parameter.shape, bool)
        mask[rows] = False
        return mask

    @property
    def inputs(self) -> dict[str, torch.Tensor]:
        """The floating-point parameters, by path."""
        return {path: each for path, each in self.parameters.items() if is_inexact(each) and path not in self.constant}

    def writes(self) -> list[int]:
        """A count for each tensor that is no parameter, which rises when that is written to in place."""
        own = (each for layer in self.layers.values() for each in (*vars(layer).values(), *layer._buffers.values()))
        return [each._version for each in own if isinstance(each, torch.Tensor)]

    @contextmanager
    def holding(
        self, values: Mapping[str, torch.Tensor], convert: Callable[[torch.Tensor], torch.Tensor]
    ) -> Iterator[None]:
        """Give the tensors these values, by path, and the others a converted copy of their own. Then put all back.

        The tensors themselves stay in place, since checkpoints and adjoint solvers read them in the backward pass.
        """
        with ExitStack() as stack:
            for layer in self.layers.values():
                _put_back_later(stack, layer)
            for path, tensor in (self.parameters | self.buffers).items():
                data = values[path].detach() if path in values else convert(tensor.detach().clone())
                if path in self.buffers and data.device.type != tensor.device.type:  # Not every device allows a swap.
                    owner, _, name = path.rpartition(".")
                    self.layers[owner]._buffers[name] = data
                else:
                    if steps := tensor._post_accumulate_grad_hooks:  # Such a hook may step an optimizer.
                        stack.callback(steps.update, dict(steps))
                        steps.clear()
                    stack.callback(_set, tensor, tensor.data, tensor.grad if tensor.is_leaf else None)
                    _set(tensor, data, None)
            yield

    @contextmanager
    def replacing(self, path: str | None, tensor: torch.Tensor | None) -> Iterator[None]:
        """Put another tensor in the place of a parameter, as forward mode must for its tangent."""
        with ExitStack() as stack:
            if path:
                old = self.parameters[path]
                places = [
                    (layer, key)
                    for layer in self.layers.values()
                    for key, each in layer._parameters.items()
                    if each is old
                ]
                if not places:
                    raise Unsupported(f"this mode cannot reach {path}, which lies in a closure")
                for layer, key in places:
                    stack.callback(layer._parameters.__setitem__, key, old)  # type: ignore[arg-type]
                    layer._parameters[key] = tensor  # type: ignore[assignment]
            yield


def _set(tensor: torch.Tensor, data: torch.Tensor, gradient: torch.Tensor | None) -> None:
    tensor.grad, tensor.data = None, data
    tensor.grad = gradient


def _put_back_later(stack: ExitStack, layer: Module) -> None:
    """A forward pass may set attributes and buffers anew, such as a cached table."""
    own = [value for name, value in vars(layer).items() if name not in _OF_ANY_MODULE]
    for value in (vars(layer), layer._buffers, *own):
        if isinstance(value, dict | list):
            refill: Any = value.update if isinstance(value, dict) else value.extend
            stack.callback(refill, value.copy())
            stack.callback(value.clear)
        elif isinstance(value, torch.Tensor) and not value.requires_grad:
            stack.callback(setattr, value, "data", value.data)
            value.data = value.detach().clone()


def private_copy(module: Module) -> Module:
    # `deepcopy` refuses a tensor with a history, such as an activation that the module kept.
    kept = (value for part in module.modules() for value in vars(part).values() if isinstance(value, torch.Tensor))
    with users_frames():
        other = copy.deepcopy(module, {id(tensor): tensor.detach().clone() for tensor in kept if not tensor.is_leaf})
    for original, parameter in zip(module.parameters(), other.parameters(), strict=True):
        if not parameter.is_leaf:  # TorchScript copies them by a differentiable clone.
            parameter.detach_().requires_grad_()
        for hook in (original._backward_hooks or {}).values() if parameter.requires_grad else ():
            parameter.register_hook(hook)  # Which may change the gradient.
    return other


def state_reached(function: Callable[..., Any], positional: Iterable[Any], keywords: Mapping[str, Any]) -> State:
    """Call the function once, and see which modules it runs and on which leaves its result depends."""
    scope = scope_of(function)
    called = {each: None for each in (function, *scope.values()) if isinstance(each, Module)}
    arguments, named = map_with_paths(_detached, (list(positional), dict(keywords)))
    result, first_node = None, torch._C._autograd._get_sequence_nr()
    with ExitStack() as stack, torch.inference_mode(False), torch.enable_grad():
        protected = set[Module]()

        def protect(module: Module, _: object = None) -> None:
            if module not in protected:
                called[module] = None
                protected.update(module.modules())
                stack.enter_context(State({"": module}).holding({}, lambda same: same))

        for module in list(called):
            protect(module)
        stack.enter_context(register_module_forward_pre_hook(protect))
        with suppress(Exception):  # The audit meets it again, and reports it.
            result = function(*arguments, **named)
    in_scope = {path: each for path, each in tensors_in(scope).items() if isinstance(each, torch.Tensor)}
    names = {id(each): name for name, each in (in_scope | scope).items()}
    roots = [each for each in called if not any(each is not other and each in set(other.modules()) for other in called)]
    roots = [each for each in roots if each is function or [*each.parameters(), *each.buffers()] or each._modules]
    modules = {
        "" if len(roots) == 1 or each is function else names.get(id(each), f"module{at}"): each
        for at, each in enumerate(roots)
    }

    nodes = nodes_behind([getattr(each, "grad_fn", None) for each in tensors_in(result).values()])
    # What was computed before the call does not follow its leaves when those move.
    stale = _leaves(nodes_behind([node for node in nodes if node._sequence_nr() < first_node]))
    leaves = _leaves(nodes) | {id(each): each for each in in_scope.values() if each.requires_grad and each.is_leaf}
    known = {id(each) for module in roots for each in module.parameters()}
    state = State(
        modules, {names.get(key, f"parameter{at}"): leaves[key] for at, key in enumerate(leaves) if key not in known}
    )
    state.constant = [path for path, each in state.parameters.items() if id(each) in stale]
    state.unseen, state.reads_an_older_graph = [*state.constant, *hidden_tensors(result, "output")], bool(stale)
    return state


def _leaves(nodes: Iterable[Any]) -> dict[int, torch.Tensor]:
    return {id(node.variable): node.variable for node in nodes if hasattr(node, "variable")}


def _detached(path: str, value: Any) -> Any:
    """A deep copy keeps the strides."""
    return copy.deepcopy(value.detach()) if isinstance(value, torch.Tensor) else value


def nodes_behind(pending: list[Any]) -> list[Any]:
    """All the nodes of autograd's graph that these lead to."""
    found: dict[Any, None] = {}
    while pending:
        if (node := pending.pop()) is not None and node not in found:
            found[node] = None
            pending.extend(earlier for earlier, _ in node.next_functions)
    return list(found)
