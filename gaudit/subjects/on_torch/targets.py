"""A user's function, `autograd.Function` or `nn.Module`, behind one way of calling it."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import torch

from gaudit.records.case import Case, DtypeArgument, SubjectSpec
from gaudit.records.errors import GauditError, SubjectError
from gaudit.records.generators import reseed
from gaudit.subjects.in_python.nests import Nest, map_leaves
from gaudit.subjects.in_python.python_calls import keywords_for
from gaudit.subjects.in_python.signatures import Signature
from gaudit.subjects.in_python.user_code import load_target, users_frames
from gaudit.subjects.live.call import Call
from gaudit.subjects.on_torch.custom import takes_context
from gaudit.subjects.on_torch.device import where_float64_exists
from gaudit.subjects.on_torch.state import State, private_copy
from gaudit.subjects.on_torch.tensors import torch_dtype, widest

Tensors: TypeAlias = Mapping[str, torch.Tensor | None]
Arguments: TypeAlias = tuple[list[Any], dict[str, Any]]  # The positional ones, and the keywords.


class Target:
    """A function or a module: it gets the inputs and `args`, but for the inputs that set its `state`."""

    def __init__(self, function: Callable[..., Any], args: Mapping[str, Any], state: State | None = None) -> None:
        self.function = function
        self.signature = signature_of(function)
        self.args = args
        self.args_for_the_cpu = map_leaves(where_float64_exists, args)
        self.state = state or State()
        # From the name of an input to the parameter or buffer that it sets.
        self.paths = {
            name: path
            for name, path in self.state.paths.items()
            if path in self.state.inputs or (path in self.state.buffers and name not in self.signature.names)
        }

    def arrange(self, inputs: Tensors, dtype: torch.dtype, widened: bool, device: torch.device) -> Arguments:
        """Return the arguments of one call of `function`."""
        args = self.args_for_the_cpu if device.type == "cpu" else self.args
        arguments = {name: tensor for name, tensor in inputs.items() if name not in self.paths}
        return self.signature.arrange(arguments, _with_dtypes(args, widened))


class AutogradTarget(Target):
    """`apply` takes no keywords, so `args` find their places among the parameters of `forward`."""

    def __init__(self, owner: type[torch.autograd.Function], args: Mapping[str, Any]) -> None:
        super().__init__(owner.apply, args)
        parameters = list(inspect.signature(owner.forward).parameters.values())
        self.bind = inspect.Signature(parameters[takes_context(owner) :]).bind

    def arrange(self, inputs: Tensors, dtype: torch.dtype, widened: bool, device: torch.device) -> Arguments:
        positional, keywords = super().arrange(inputs, dtype, widened, device)
        bound = self.bind(*positional, **keywords)
        bound.apply_defaults()  # `backward` answers for every parameter.
        return list(bound.args), bound.kwargs


def open_target(spec: SubjectSpec, case: Case) -> Target:
    if isinstance(spec.target, str) and spec.target.lower().endswith(".pt2"):
        found = (program := load_program(spec)).module()
        case = case._replace(args={**_nests_of(program, found), **case.args})
    else:
        found = load_target(spec)
    if isinstance(found, type) and issubclass(found, torch.nn.Module):
        if isinstance(nested := case.args.get("init"), Mapping):  # It may stand within `args`, too.
            args = {name: each for name, each in case.args.items() if name != "init"}
            case = case._replace(init={**nested, **case.init}, args=args)
        reseed(case.seed)
        with users_frames():
            module = found(**_with_dtypes(keywords_for(spec, case, found, case.init), widened=False))
        return Target(module, keywords_for(spec, case, module.forward, case.args), State({"": module}))
    if isinstance(found, torch.nn.Module):
        module = found if spec.state else private_copy(found)
        return Target(module, keywords_for(spec, case, found.forward, case.args), spec.state or State({"": module}))
    if owner := _autograd_function(found):
        return AutogradTarget(owner, keywords_for(spec, case, owner.forward, case.args))
    return Target(found, keywords_for(spec, case, found, case.args), spec.state)


def load_program(spec: SubjectSpec) -> torch.export.ExportedProgram:
    if not (path := spec.folder / str(spec.target)).is_file():
        raise GauditError(f"cannot read '{path}': there is no such file", spec.location)
    try:
        with users_frames():
            return torch.export.load(path)
    except SubjectError as error:
        raise GauditError(f"cannot load '{path}' as a torch.export program: {error.message}", spec.location) from error


def _nests_of(program: torch.export.ExportedProgram, module: torch.nn.Module) -> dict[str, Nest]:
    """The arguments that hold tensors in lists or dictionaries, as the program's example inputs have them."""
    positional, named = program.example_inputs or ((), {})
    settings = Call(signature_of(module), positional, named, {}).settings
    return {name: each for name, each in settings.items() if isinstance(each, Nest)}


def signature_of(target: Any) -> Signature:
    """The parameters that a caller fills: of a module or its class, of an `autograd.Function`, or of a function."""
    if isinstance(target, torch.nn.Module):
        return Signature.of(target.forward)
    if isinstance(target, type) and issubclass(target, torch.nn.Module):
        return Signature.of(target.forward, skip=1)
    if owner := _autograd_function(target):
        return Signature.of(owner.forward, skip=takes_context(owner))
    if schema := _schema_of(target):
        by_position = tuple(each.name for each in schema.arguments if not each.kwarg_only)
        by_name = tuple(each.name for each in schema.arguments if each.kwarg_only)
        return Signature(
            by_position, (), by_name, frozenset(each.name for each in schema.arguments if each.has_default_value())
        )
    return Signature.of(target)


def _schema_of(target: Any) -> Any:
    """That of a `torch.library` operator, unless it has several overloads."""
    if isinstance(target, torch._ops.OpOverloadPacket):
        return target.default._schema if target.overloads() == ["default"] else None
    operator = getattr(target, "_opoverload", target)  # Of what `custom_op` returns.
    return operator._schema if isinstance(operator, torch._ops.OpOverload) else None


def _autograd_function(target: Any) -> type[torch.autograd.Function] | None:
    """The class, given either itself or its `apply`."""
    owner = getattr(target, "__self__", None) if getattr(target, "__name__", None) == "apply" else target
    return owner if isinstance(owner, type) and issubclass(owner, torch.autograd.Function) else None


def _with_dtypes(arguments: Mapping[str, Any], widened: bool) -> dict[str, Any]:
    def convert(value: Any) -> Any:
        value = torch_dtype(value.name) if isinstance(value, DtypeArgument) else value
        return widest(value) if widened and isinstance(value, torch.dtype) else value

    return {name: map_leaves(convert, value) for name, value in arguments.items()}
