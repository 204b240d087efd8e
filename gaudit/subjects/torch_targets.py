"""A user's function, `autograd.Function` or `nn.Module`, behind one way of calling it."""

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import torch

from gaudit.records.case import Case, DtypeArgument, SubjectSpec
from gaudit.records.errors import GauditError
from gaudit.subjects.frameworks import keywords_for, map_leaves
from gaudit.subjects.generators import reseed
from gaudit.subjects.signatures import Signature
from gaudit.subjects.torch_device import where_float64_exists
from gaudit.subjects.torch_tensors import torch_dtype
from gaudit.subjects.user_code import load_target, users_frames

Tensors: TypeAlias = Mapping[str, torch.Tensor | None]
Arguments: TypeAlias = tuple[list[Any], dict[str, Any]]  # The positional ones, and the keywords.


class Target:
    """A plain function: it gets the inputs and `args`."""

    def __init__(self, function: Callable[..., Any], args: Mapping[str, Any]) -> None:
        self.function = function
        self.signature = Signature.of(function)
        self.args = args
        self.args_for_the_cpu = map_leaves(where_float64_exists, args)
        self.frozen: set[str] = set()  # The parameters that the module does not train.

    def parameters(self) -> dict[str, torch.Tensor]:
        return {}

    def arrange(self, inputs: Tensors, dtype: torch.dtype, widened: bool, device: torch.device) -> Arguments:
        """Return the arguments of one call of `function`."""
        args = self.args_for_the_cpu if device.type == "cpu" else self.args
        return self.signature.arrange(inputs, _with_dtypes(args, widened))


class AutogradTarget(Target):
    """`apply` takes no keywords, so `args` find their places among the parameters of `forward`."""

    def __init__(self, owner: type[torch.autograd.Function], args: Mapping[str, Any]) -> None:
        super().__init__(owner.apply, args)
        self.signature = signature_of(owner)
        parameters = list(inspect.signature(owner.forward).parameters.values())
        self.bind = inspect.Signature(parameters[_takes_context(owner) :]).bind

    def arrange(self, inputs: Tensors, dtype: torch.dtype, widened: bool, device: torch.device) -> Arguments:
        positional, keywords = super().arrange(inputs, dtype, widened, device)
        bound = self.bind(*positional, **keywords)
        bound.apply_defaults()  # `backward` answers for every parameter.
        return list(bound.args), bound.kwargs


class ModuleTarget(Target):
    """A private module, called with the request's parameters and a fresh copy of its buffers."""

    def __init__(self, module: torch.nn.Module, args: Mapping[str, Any], case: Case) -> None:
        super().__init__(self._call, args)
        self.signature = signature_of(module)
        self.stated = torch_dtype(case.dtype) if case.dtype else None
        self.module = module
        self.state: dict[str, torch.Tensor] = dict(module.named_parameters())
        self.state |= {path: where_float64_exists(buffer) for path, buffer in module.named_buffers()}
        self.paths: dict[str, str] = {}  # From an input's name to the path of the parameter or buffer that it sets.
        for path, tensor in self.state.items():
            if torch.nn.parameter.is_lazy(tensor):
                raise GauditError(f"the module's '{path}' has no shape yet", hint="give a lazy module its sizes")
            name = path.replace(".", "_")
            if name in self.paths:
                raise GauditError(f"the module's '{self.paths[name]}' and '{path}' would both be named '{name}'")
            if isinstance(tensor, torch.nn.Parameter) or name not in self.signature.names:
                self.paths[name] = path
        self.frozen = {name for name, tensor in self.parameters().items() if not tensor.requires_grad}

    def parameters(self) -> dict[str, torch.Tensor]:
        tensors = {name: self.state[path] for name, path in self.paths.items()}
        return {name: tensor for name, tensor in tensors.items() if isinstance(tensor, torch.nn.Parameter)}

    def arrange(self, inputs: Tensors, dtype: torch.dtype, widened: bool, device: torch.device) -> Arguments:
        state = {self.paths[name]: tensor for name, tensor in inputs.items() if name in self.paths}
        for path, tensor in self.state.items():
            if path not in state:
                fresh = tensor.detach().clone()
                # Rounded to the case's type first, so that a run in float64 has the same values.
                state[path] = (fresh.to(self.stated).to(dtype) if fresh.is_floating_point() else fresh).to(device)
        arguments = {name: tensor for name, tensor in inputs.items() if name not in self.paths}
        positional, keywords = super().arrange(arguments, dtype, widened, device)
        return [state, tuple(positional), keywords], {}

    def _call(self, state: dict[str, Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        return torch.func.functional_call(self.module, state, arguments, keywords)


def open_target(spec: SubjectSpec, case: Case) -> Target:
    found = load_target(spec)
    if isinstance(found, type) and issubclass(found, torch.nn.Module):
        if isinstance(nested := case.args.get("init"), Mapping):  # It may stand within `args`, too.
            args = {name: each for name, each in case.args.items() if name != "init"}
            case = case._replace(init={**nested, **case.init}, args=args)
        reseed(case.seed)
        with users_frames():
            module = found(**_with_dtypes(keywords_for(spec, case, found, case.init), widened=False))
        return ModuleTarget(module, keywords_for(spec, case, module.forward, case.args), case)
    if isinstance(found, torch.nn.Module):
        return ModuleTarget(_private_copy(found), keywords_for(spec, case, found.forward, case.args), case)
    if owner := _autograd_function(found):
        return AutogradTarget(owner, keywords_for(spec, case, owner.forward, case.args))
    return Target(found, keywords_for(spec, case, found, case.args))


def signature_of(target: Any) -> Signature:
    """The parameters that a caller fills: of a module or its class, of an `autograd.Function`, or of a function."""
    if isinstance(target, torch.nn.Module):
        return Signature.of(target.forward)
    if isinstance(target, type) and issubclass(target, torch.nn.Module):
        return Signature.of(target.forward, skip=1)
    if owner := _autograd_function(target):
        return Signature.of(owner.forward, skip=_takes_context(owner))
    return Signature.of(target)


def _autograd_function(target: Any) -> type[torch.autograd.Function] | None:
    """The class, given either itself or its `apply`."""
    owner = getattr(target, "__self__", None) if getattr(target, "__name__", None) == "apply" else target
    return owner if isinstance(owner, type) and issubclass(owner, torch.autograd.Function) else None


def _takes_context(owner: type[torch.autograd.Function]) -> bool:
    return owner.setup_context is torch.autograd.Function.setup_context


def _private_copy(module: torch.nn.Module) -> torch.nn.Module:
    # `deepcopy` refuses a tensor with a history, such as an activation that the module kept.
    kept = (value for part in module.modules() for value in vars(part).values() if isinstance(value, torch.Tensor))
    with users_frames():
        return copy.deepcopy(module, {id(tensor): tensor.detach().clone() for tensor in kept if not tensor.is_leaf})


def _with_dtypes(arguments: Mapping[str, Any], widened: bool) -> dict[str, Any]:
    def convert(value: Any) -> Any:
        value = torch_dtype(value.name) if isinstance(value, DtypeArgument) else value
        return torch.float64 if widened and isinstance(value, torch.dtype) and value.is_floating_point else value

    return {name: map_leaves(convert, value) for name, value in arguments.items()}
