"""Runs a list of calls on a framework's tensors, giving each call's arguments the types that the library means.

The library knows floating-point numbers, int64 and booleans, and mixes them as NumPy does. Frameworks each have rules
of their own, so a call's operands are brought to one type first, and its results to the kind that the engine gave.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from inspect import Parameter
from types import ModuleType, UnionType
from typing import Any, NamedTuple, get_args

import numpy as np

from gaudit.engine import Tensor
from gaudit.functions.registry import Function, find
from gaudit.records.calls import Call, CallList, Ref
from gaudit.records.dtypes import dtype_named
from gaudit.records.errors import GauditError, SubjectError, Unsupported
from gaudit.subjects.in_python.python_calls import names_in
from gaudit.subjects.tables.twins import Twin, as_named, in_order, is_in_the_librarys_words

_CASE_DTYPE = "case"  # Stands for the floating-point type of a run, which is not known until then.
_COMPLEX_DTYPE = "complex"  # The complex type with such parts.
_DTYPE_OF_KIND = {"f": _CASE_DTYPE, "c": _COMPLEX_DTYPE, "i": "int64", "b": "bool"}
# Arguments that select, and so keep a type of their own beside floating-point operands.
_SELECTORS = {
    **dict.fromkeys(("index", "indices", "ids"), "int64"),
    **dict.fromkeys(("condition", "mask", "where"), "bool"),
}
_WRITE_INTO_FIRST = ("setitem", "masked_fill", "scatter", "scatter_reduce", "index_copy")
# Frameworks apply a plain number to these without first rounding it to the tensor's type.
_TAKE_NUMBERS = names_in("""
    add add_scaled affine bitwise_and bitwise_or clip div equal floor_divide greater greater_equal less less_equal mul
    not_equal pow remainder scale sub
""")
_FAMILIES_WITHOUT_INTEGER_KERNELS = ("Activations", "Convolution", "Pooling", "Resampling", "Losses")


class Framework(NamedTuple):
    name: str
    module: ModuleType | None  # What the library's own twins get. None for a framework that a file describes.
    table: Mapping[str, Callable[..., Any]]
    namespaces: Sequence[ModuleType]  # Where to look by name for what is not in the table.
    dtype_named: Callable[[str], Any]
    tensor_of: Callable[[Any, Any], Any]
    cast: Callable[[Any, Any], Any]
    is_float: Callable[[Any], bool]  # Real or complex.
    promote_types: Callable[[Any, Any], Any]

    def twin_of(self, function: Function) -> Twin | None:
        """The same function on the framework's operators."""
        entry = self.table.get(function.name)
        if self.module is None:  # A user's slip in a name must be an error, not an argument in the wrong place.
            return None if entry is None else as_named(function, entry)
        if (key := self.module.__name__) in function.twins:
            twin = function.twins[key]
            entry = None if twin is None else partial(twin, self.module)
        elif entry is None:
            namesakes = (getattr(namespace, function.name, None) for namespace in self.namespaces)
            return next((in_order(function, each) for each in namesakes if callable(each)), None)
        if entry is None:
            return None
        return (as_named if is_in_the_librarys_words(function, entry) else in_order)(function, entry)


def functions_of(*modules: ModuleType) -> dict[str, Callable[..., Any]]:
    """The public callables of a framework's table, each under its name less a trailing underscore."""
    found = {name: value for module in modules for name, value in vars(module).items()}
    return {name.rstrip("_"): value for name, value in found.items() if callable(value) and not name.startswith("_")}


class _Literal(NamedTuple):
    """A number or a list that stands for a tensor."""

    values: Any
    dtype: str


class _Step(NamedTuple):
    call: Call
    twin: Twin
    arguments: dict[str, Any]
    operands: list[str]  # The arguments that are brought to one type.
    fallback_dtype: str | None  # That type, if none of them is floating-point. None leaves them as they are.

    @property
    def needs_the_runs_dtype(self) -> bool:
        """Whether it makes a floating-point tensor from nothing, as `zeros(3)` does."""
        return "dtype" in self.arguments and not self.operands and self.fallback_dtype == _CASE_DTYPE

    @property
    def has_complex_literal(self) -> bool:
        return _holds(complex, [self.call.arguments[name] for name in self.operands])


class GraphRunner:
    """Whatever can be settled before the first run is, which also leaves a compiler little to trace."""

    def __init__(self, calls: CallList, framework: Framework) -> None:
        self.framework = framework
        self.outputs = calls.outputs
        self.steps = [_prepare(call, framework) for call in calls.calls]

    def run(self, inputs: Mapping[str, Any], dtype: Any) -> list[Any]:
        """Run the graph. The floating-point constants that it makes are of type `dtype`."""
        run = _Run(self.framework, inputs, dtype)
        for step in self.steps:
            try:
                run.take(step)
            except GauditError as error:
                error.location = step.call.location
                raise
            except Exception as error:
                message = f"{self.framework.name} refused {step.call.function}: {str(error) or type(error).__name__}"
                raise SubjectError(message, step.call.location) from error
        return [run.values[name] for name in self.outputs]


class _Run:
    """The tensors of one run, by name."""

    def __init__(self, framework: Framework, inputs: Mapping[str, Any], dtype: Any) -> None:
        self.framework = framework
        self.dtype = dtype
        self.values = {name: self._widened(tensor) for name, tensor in inputs.items() if tensor is not None}

    def take(self, step: _Step) -> None:
        common = self._common_dtype(step)
        arguments = {}
        for name, value in step.arguments.items():
            wanted = common if name in step.operands else self._dtype_named(_SELECTORS.get(name))
            arguments[name] = self._resolved(value, wanted)
        if step.needs_the_runs_dtype:
            arguments["dtype"] = self.dtype
        returned = step.twin.call(arguments)
        results = returned if isinstance(returned, tuple | list) else [returned]
        if len(results) != len(step.call.results) or not all(hasattr(each, "dtype") for each in results):
            found = ", ".join(type(each).__name__ for each in results)
            entry = f"the entry for '{step.call.function}' must return {len(step.call.results)} tensor(s)"
            raise GauditError(f"in {self.framework.name}, {entry}, and returned ({found})")
        for name, kind, result in zip(step.call.results, step.call.kinds, results, strict=True):
            wanted = None if kind in "fc" else self._dtype_named(_DTYPE_OF_KIND[kind])
            self.values[name] = self._cast(result, wanted)

    def _common_dtype(self, step: _Step) -> Any:
        operands = [step.arguments[name] for name in step.operands]
        if step.call.function in _WRITE_INTO_FIRST and isinstance(operands[0], Ref):
            return self.values[operands[0].name].dtype
        tensors = [self.values[ref.name] for operand in operands for ref in _refs(operand)]
        floats = [tensor.dtype for tensor in tensors if self.framework.is_float(tensor)]
        common = reduce(self.framework.promote_types, floats) if floats else self._dtype_named(step.fallback_dtype)
        if (
            "c" in step.call.kinds
            and step.arguments.get("dtype") is None
            and any(half in str(common) for half in ("float16", "half"))
        ):
            raise Unsupported("there are no complex numbers in half precision")
        return (
            self.framework.promote_types(common, self._dtype_named(_COMPLEX_DTYPE))
            if step.has_complex_literal
            else common
        )

    def _resolved(self, value: Any, wanted: Any) -> Any:
        """The argument with the framework's tensors in it, as the type `wanted` if there is one."""
        if isinstance(value, Ref):
            return self._cast(self.values[value.name], wanted)
        if isinstance(value, _Literal):
            return self.framework.tensor_of(value.values, self._dtype_named(value.dtype) if wanted is None else wanted)
        if type(value) in (list, tuple):
            return type(value)([self._resolved(item, wanted) for item in value])
        return value

    def _widened(self, tensor: Any) -> Any:
        is_integer = not self.framework.is_float(tensor) and tensor.dtype != self._dtype_named("bool")
        return self._cast(tensor, self._dtype_named("int64")) if is_integer else tensor

    def _cast(self, tensor: Any, wanted: Any) -> Any:
        return tensor if wanted is None or tensor.dtype == wanted else self.framework.cast(tensor, wanted)

    def _dtype_named(self, name: str | None) -> Any:
        if name is None:
            return None
        if name == _COMPLEX_DTYPE:
            return self.framework.promote_types(self.dtype, self.framework.dtype_named("complex64"))
        return self.dtype if name == _CASE_DTYPE else self.framework.dtype_named(name)


def _prepare(call: Call, framework: Framework) -> _Step:
    function = find(call.function)
    if function is None or (twin := framework.twin_of(function)) is None:
        raise Unsupported(f"{framework.name} has no function that matches {call.function}", call.location)
    parameters = function.signature.parameters
    tensors = [name for name, value in call.arguments.items() if _is_tensor(parameters[name], value)]
    operands = [name for name in tensors if name not in _SELECTORS and name not in function.selectors]
    keeps_numbers = call.function in _TAKE_NUMBERS and any(_holds(Ref, call.arguments[name]) for name in operands)

    arguments = dict(call.arguments)
    for name in tensors:
        value = arguments[name]
        if _takes_a_list(parameters[name]):
            arguments[name] = [_as_tensor(item) for item in value]
        elif keeps_numbers and name in operands and isinstance(value, int | float):
            arguments[name] = int(value) if isinstance(value, bool) else value
        else:
            arguments[name] = _as_tensor(value)
    if isinstance(arguments.get("dtype"), str):
        arguments["dtype"] = framework.dtype_named(dtype_named(arguments["dtype"]))
    step = _Step(call, twin, arguments, operands, _fallback_dtype(function, call, operands))
    _check_arguments_are_taken(step, function, framework)
    return step


def _check_arguments_are_taken(step: _Step, function: Function, framework: Framework) -> None:
    idle = set(function.defaults_among(step.call.arguments)) - ({"dtype"} if step.needs_the_runs_dtype else set())
    if lacking := [name for name in step.arguments if name not in idle and not step.twin.takes(name)]:
        names = " or ".join(f"'{name}'" for name in lacking)
        raise Unsupported(f"{function.name} in {framework.name} does not take {names}", step.call.location)


def _fallback_dtype(function: Function, call: Call, operands: list[str]) -> str | None:
    """The type in which to compute on integers and booleans. Where frameworks refuse them, float64 holds them."""
    if not {"f", "c"}.isdisjoint(call.kinds) and call.arguments.get("dtype") is None:
        return _CASE_DTYPE
    has_fraction = _holds(float | complex, [call.arguments[name] for name in operands])
    if has_fraction or function.family in _FAMILIES_WITHOUT_INTEGER_KERNELS:
        return "float64"
    if "b" not in call.kinds:
        return "int64"
    return None if function.family == "Operators" else "float64"  # `~` means one thing for a mask, another for 0 and 1.


def _takes_a_list(parameter: Parameter) -> bool:
    return parameter.kind is Parameter.VAR_POSITIONAL or get_args(parameter.annotation) == (Tensor,)


def _is_tensor(parameter: Parameter, value: Any) -> bool:
    """Whether an argument is a tensor or a list of them. A number is a setting wherever one may be."""
    options = get_args(parameter.annotation) or (parameter.annotation,)
    may_be_setting = int in options or float in options
    return Tensor in options and value is not None and (_holds(Ref, value) or not may_be_setting)


def _as_tensor(value: Any) -> Ref | _Literal:
    if isinstance(value, Ref):
        return value
    return _Literal(value, _DTYPE_OF_KIND.get(np.asarray(value).dtype.kind, _CASE_DTYPE))


def _holds(kind: type | UnionType, value: Any) -> bool:
    return any(_holds(kind, item) for item in value) if type(value) in (list, tuple) else isinstance(value, kind)


def _refs(value: Any) -> list[Ref]:
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, Ref)]
