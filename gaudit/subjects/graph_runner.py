"""Runs a list of calls on a framework's tensors, giving each call's arguments the types that the library means."""

from collections.abc import Callable, Mapping
from functools import reduce
from types import ModuleType
from typing import Any, NamedTuple, get_args

import numpy as np

from gaudit.engine import Tensor
from gaudit.functions.registry import Function, find
from gaudit.records.calls import Call, CallList, Ref
from gaudit.records.dtypes import dtype_named
from gaudit.records.errors import GauditError, SubjectError, Unsupported
from gaudit.subjects.frameworks import names_in

# Arguments that select, and so keep a type of their own beside floating-point operands.
_SELECTORS = {"index": "int64", "ids": "int64", "condition": "bool", "mask": "bool", "where": "bool", "attn_mask": None}
_TAKE_CLASSES = ("cross_entropy", "nll_loss")
_WRITE_INTO_FIRST = ("setitem", "masked_fill", "scatter")
# Frameworks apply a plain number to these without first rounding it to the tensor's type.
_TAKE_NUMBERS = names_in("""
    add add_scaled affine bitwise_and bitwise_or clip div equal floor_divide greater greater_equal less less_equal mul
    not_equal pow remainder scale sub
""")
_FAMILIES_FOR_INTEGERS = ("Operators", "Constants", "Shape", "Indexing")
_FOR_INTEGERS = names_in("""
    abs add add_scaled affine argmax argmin cast ceil clip cummax cummin cumprod cumsum div einsum floor linear matmul
    max max_pool1d max_pool2d max_pool3d maximum min minimum mul neg outer pow prod relu round scale sign sort square
    stop_gradient sub sum topk trace where
""")


class Framework(NamedTuple):
    name: str
    function_named: Callable[[str], Callable[..., Any] | None]  # Each takes the library's arguments, in its order.
    dtype_named: Callable[[str], Any]
    tensor_of: Callable[[Any, Any], Any]
    cast: Callable[[Any, Any], Any]
    is_float: Callable[[Any], bool]
    promote_types: Callable[[Any, Any], Any]


def functions_of(*modules: ModuleType) -> dict[str, Callable[..., Any]]:
    """The public callables of a framework's table, each under its name less a trailing underscore."""
    found = {name: value for module in modules for name, value in vars(module).items()}
    return {name.rstrip("_"): value for name, value in found.items() if callable(value) and not name.startswith("_")}


class _Literal(NamedTuple):
    """A number or a list that stands for a tensor."""

    values: Any
    dtype: str | None  # None for the floating-point type of the call.


class _Step(NamedTuple):
    call: Call
    function: Callable[..., Any]
    arguments: dict[str, Any]
    positional: list[str]
    operands: list[str]  # The arguments that are brought to one type.
    is_float: bool  # Whether that type is floating-point, whatever the tensors hold.


class GraphRunner:
    """Whatever can be settled before the first run is, which also leaves a compiler little to trace."""

    def __init__(self, calls: CallList, framework: Framework) -> None:
        self.framework = framework
        self.outputs = calls.outputs
        self.steps = [self._prepare(call) for call in calls.calls]

    def run(self, inputs: Mapping[str, Any], dtype: Any) -> list[Any]:
        values = dict(inputs)
        for step in self.steps:
            try:
                result = self._apply(step, values, dtype)
            except GauditError as error:
                error.location = step.call.location
                raise
            except Exception as error:
                message = f"{self.framework.name} refused {step.call.function}: {error}"
                raise SubjectError(message, step.call.location) from error
            values.update(zip(step.call.results, result if type(result) in (tuple, list) else [result], strict=True))
        return [values[name] for name in self.outputs]

    def _prepare(self, call: Call) -> _Step:
        entry, function = find(call.function), self.framework.function_named(call.function)
        if entry is None or function is None:
            raise Unsupported(f"{self.framework.name} has no {call.function}", call.location)
        parameters = entry.signature.parameters
        tensors = [name for name, value in call.arguments.items() if _is_tensor(parameters[name].annotation, value)]
        selectors = {*_SELECTORS, "target"} if call.function in _TAKE_CLASSES else _SELECTORS
        operands = [name for name in tensors if name not in selectors]
        keeps_numbers = call.function in _TAKE_NUMBERS and any(_holds(Ref, call.arguments[name]) for name in operands)

        arguments = dict(call.arguments)
        for name in tensors:
            value, annotation = arguments[name], parameters[name].annotation
            if parameters[name].kind is parameters[name].VAR_POSITIONAL or _is_list_of_tensors(annotation):
                arguments[name] = [_spelt(item) for item in value]
            elif not (keeps_numbers and name in operands and isinstance(value, int | float)):
                arguments[name] = _spelt(value)
        if isinstance(arguments.get("dtype"), str):
            arguments["dtype"] = self.framework.dtype_named(dtype_named(arguments["dtype"]))
        positional = [name for name, each in parameters.items() if each.kind is not each.KEYWORD_ONLY]
        return _Step(call, function, arguments, positional, operands, _is_float(entry, call, operands))

    def _apply(self, step: _Step, values: Mapping[str, Any], dtype: Any) -> Any:
        framework = self.framework
        held = [values[ref.name] for name in step.operands for ref in _refs(step.arguments[name])]
        floats = [tensor.dtype for tensor in held if framework.is_float(tensor)]
        common = reduce(framework.promote_types, floats) if floats else dtype if step.is_float else None
        if step.call.function in _WRITE_INTO_FIRST and isinstance(first := step.arguments[step.operands[0]], Ref):
            common = values[first.name].dtype

        def resolve(value: Any, wanted: Any) -> Any:
            if isinstance(value, Ref):
                tensor = values[value.name]
                return tensor if wanted is None or tensor.dtype == wanted else framework.cast(tensor, wanted)
            if isinstance(value, _Literal):
                own = framework.dtype_named(value.dtype) if value.dtype else dtype
                return framework.tensor_of(value.values, own if wanted is None else wanted)
            return type(value)([resolve(item, wanted) for item in value]) if type(value) in (list, tuple) else value

        arguments = {}
        for name, value in step.arguments.items():
            selects = _SELECTORS.get(name)
            arguments[name] = resolve(
                value, common if name in step.operands else selects and framework.dtype_named(selects)
            )
        if not step.operands and step.is_float and arguments.get("dtype", dtype) is None:
            arguments["dtype"] = dtype
        return step.function(*[arguments.pop(name) for name in step.positional], **arguments)


def _is_list_of_tensors(annotation: Any) -> bool:
    return get_args(annotation) == (Tensor,)


def _is_tensor(annotation: Any, value: Any) -> bool:
    """Whether an argument is a tensor or a list of them. A number is a setting wherever one may be."""
    options = get_args(annotation) or (annotation,)
    return Tensor in options and value is not None and (_holds(Ref, value) or not {int, float} & set(options))


def _is_float(entry: Function, call: Call, operands: list[str]) -> bool:
    if call.function in ("zeros", "ones", "eye"):
        return True
    if call.function == "div" and call.arguments["rounding_mode"] is None:
        return True
    numbers = [call.arguments[name] for name in operands or call.arguments] + [call.arguments.get("alpha")]
    takes_integers = entry.family in _FAMILIES_FOR_INTEGERS or call.function in _FOR_INTEGERS
    return _holds(float, numbers) or not takes_integers


def _spelt(value: Any) -> Any:
    if isinstance(value, Ref):
        return value
    kind = np.asarray(value).dtype.kind
    return _Literal(value, {"b": "bool", "i": "int64"}.get(kind))


def _holds(kind: type, value: Any) -> bool:
    return any(_holds(kind, item) for item in value) if type(value) in (list, tuple) else isinstance(value, kind)


def _refs(value: Any) -> list[Ref]:
    return [item for item in (value if type(value) is list else [value]) if isinstance(item, Ref)]
