"""A call of a live function on live tensors, as the cases of a spec."""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from inspect import Parameter
from typing import Any

from gaudit.expressions import names_read
from gaudit.records.case import Case, DtypeArgument, Source, SubjectKind, SubjectSpec
from gaudit.records.dtypes import PRECISIONS
from gaudit.records.errors import GauditError
from gaudit.records.options import Options
from gaudit.spec import case_from_mapping
from gaudit.spec.case_keys import CASE_KEYS
from gaudit.spec.nodes import node_of
from gaudit.spec.values import expression
from gaudit.subjects.live_tensors import (
    device_of,
    dtype_of,
    framework_behind,
    kind_of,
    layout_of,
    plain,
    requires_grad,
    to_array,
)
from gaudit.subjects.signatures import Signature

_EXPRESSIONS = ("graph", "loss", "same_as")


def cases_of_call(
    function: Callable[..., Any], positional: Sequence[Any], named: Mapping[str, Any], keywords: Mapping[str, Any]
) -> Iterator[Case]:
    """Yield the cases that audit `function`. `keywords` are the keys of a spec, or else the function's own."""
    if not callable(function):
        raise GauditError(f"the first argument must be the function to audit, not a {type(function).__name__}")
    if "subject" in keywords:
        raise GauditError("the function is the subject, so 'subject' cannot be given as well")
    signature = _signature_of(function)
    own = {name: value for name, value in keywords.items() if name in signature.names and name not in CASE_KEYS}
    keys = {key: value for key, value in keywords.items() if key not in own}
    read = names_read(*(expression(node_of(keys[key], key)) for key in _EXPRESSIONS if isinstance(keys.get(key), str)))

    call = _Call(signature, positional, own, named)
    call.add_args(keys.pop("args", None) or {}, read)
    spec = _spec_of(function, call, keys)
    owner = _owner(function)
    for case in case_from_mapping(spec, Options(allow_code=True), getattr(owner, "__name__", type(owner).__name__)):
        yield _with_settings_in_scope(case._replace(input_devices=_apart_from_the_others(call.inputs)))


def _with_settings_in_scope(case: Case) -> Case:
    """Let the case's expressions read the settings that they name, as they read sweep variables."""
    stated = (*case.upstream.values(), *case.expect.output.values(), *case.expect.grad.values())
    read = names_read(case.graph, case.loss, case.second_graph, *(each for each in stated if isinstance(each, Source)))
    constants = {
        name: value.name if isinstance(value, DtypeArgument) else plain(value)
        for name, value in case.args.items()
        if name in read and not kind_of(value)
    }
    return case._replace(params=constants | dict(case.params))


class _Call:
    """The arguments, sorted into inputs and settings: plain values beside tensors, which the function gets as such."""

    def __init__(
        self, signature: Signature, positional: Sequence[Any], keywords: Mapping[str, Any], inputs: Mapping[str, Any]
    ) -> None:
        self.signature = signature
        self.positional_names = _positional_names(signature, len(positional))
        given = _joined(dict(zip(self.positional_names, positional, strict=True)), keywords, "as a keyword")
        for name, value in given.items():
            _check_holds_no_tensors(name, value)
        has_tensors = any(map(kind_of, given.values()))
        self.settings = {name: value for name, value in given.items() if has_tensors and _is_setting(value)}
        everything = _joined(given, inputs, "in 'inputs'")
        self.inputs = {name: value for name, value in everything.items() if name not in self.settings}
        self.constants: set[str] = set()

    def add_args(self, args: Any, read: set[str]) -> None:
        """A tensor among them becomes an input if it requires a gradient, or if an expression reads it."""
        if not isinstance(args, Mapping):
            raise GauditError(f"'args' must map names to values, and not be a {type(args).__name__}")
        for name, value in args.items():
            if name in self.signature.names and kind_of(value) and (requires_grad(value) or name in read):
                self.inputs[name] = value
                if not requires_grad(value):
                    self.constants.add(name)
            else:
                self.settings[name] = value

    def in_call_order(self) -> dict[str, Any]:
        """The inputs that are named as parameters are put in the order of those. The others keep their places."""
        parameters = (name for name in self.signature.names if name in self.inputs)
        names = [next(parameters) if name in self.signature.names else name for name in self.inputs]
        return {name: self.inputs[name] for name in names}


def _spec_of(function: Callable[..., Any], call: _Call, keys: Mapping[str, Any]) -> dict[str, Any]:
    inputs = call.in_call_order()
    tensors = [value for value in inputs.values() if kind_of(value)]
    # PyTorch's users mark the tensors that they differentiate. Where none is marked, all are meant.
    is_marked = any(map(requires_grad, tensors))

    def as_input(name: str, value: Any) -> Any:
        if not kind_of(value):
            return plain(value)
        is_varied = requires_grad(value) or not (is_marked or name in call.constants)
        tensor = {"value": to_array(value), "layout": layout_of(value), "grad": is_varied}
        is_converted = "dtype" in keys and dtype_of(value) in PRECISIONS
        return tensor if is_converted else tensor | {"dtype": dtype_of(value)}

    spec = _implied_keys(tensors) | {key: _as_key(key, value, call) for key, value in keys.items()}
    spec["inputs"] = {name: as_input(name, value) for name, value in inputs.items()}
    spec["subject"] = SubjectSpec(_framework_of(function, tensors), _with_named_places(function, call))
    return spec | {"args": call.settings} if call.settings else spec


def _as_key(key: str, value: Any, call: _Call) -> Any:
    if key == "reference" and callable(value):
        return SubjectSpec("torch", _with_named_places(value, call))
    if key == "upstream" and kind_of(value):
        return {"value": plain(value), "layout": layout_of(value)}
    return value if key == "init" else plain(value)


def _joined(given: Mapping[str, Any], more: Mapping[str, Any], way: str) -> dict[str, Any]:
    if repeated := given.keys() & more.keys():
        raise GauditError(f"the input '{min(repeated)}' is given both by position and {way}")
    return {**given, **more}


def _check_holds_no_tensors(name: str, value: Any) -> None:
    if isinstance(value, list | tuple) and any(kind_of(item) and item.ndim for item in value):
        hint = "wrap the function in one that takes each tensor as an argument of its own"
        raise GauditError(f"the input '{name}' is a {type(value).__name__} of tensors", hint=hint)


def _is_setting(value: Any) -> bool:
    """None is an absent tensor, and a mapping may describe one as a spec does."""
    describes_tensor = isinstance(value, Mapping) and bool(value.keys() & {"value", "shape", "file"})
    return not (value is None or kind_of(value) or describes_tensor)


def _with_named_places(function: Callable[..., Any], call: _Call) -> Callable[..., Any]:
    """Arguments find their places by name, so a function that calls those otherwise, or nothing, gets the call's."""
    if _is_torch_class(function) or _knows_places(Signature.of(function), call):
        return function

    def named(*arguments: Any, **keywords: Any) -> Any:
        return function(*arguments, **keywords)

    places = [Parameter(name, Parameter.POSITIONAL_ONLY) for name in call.positional_names]
    others = [Parameter("_inputs", Parameter.VAR_POSITIONAL), Parameter("_args", Parameter.VAR_KEYWORD)]
    named.__signature__ = inspect.Signature([*places, *others])  # type: ignore[attr-defined]
    return named


def _knows_places(signature: Signature, call: _Call) -> bool:
    if not signature.names:
        return False
    if all(name in signature.names for name in call.positional_names if name in call.settings):
        return True
    # A reference may do without a setting of the subject's, such as a block size.
    inputs = [name for name in call.inputs if name not in signature.keyword_only]
    return signature != call.signature and len(signature.required) <= len(inputs)


def _implied_keys(tensors: Sequence[Any]) -> dict[str, Any]:
    """The dtype of the first floating-point tensor, and the device of the first that is not on the CPU."""
    dtypes = [dtype for dtype in map(dtype_of, tensors) if dtype in PRECISIONS]
    devices = _accelerators(tensors)
    return {key: found[0] for key, found in (("dtype", dtypes), ("device", devices)) if found}


def _accelerators(values: Iterable[Any]) -> list[str]:
    return [device for device in map(device_of, values) if device and device != "cpu"]


def _apart_from_the_others(inputs: Mapping[str, Any]) -> dict[str, str]:
    """The devices of the tensors that the caller keeps elsewhere, as `pack_padded_sequence` needs its `lengths`."""
    usual = next(iter(_accelerators(inputs.values())), "cpu")
    devices = {name: device_of(value) for name, value in inputs.items() if kind_of(value) == "torch"}
    return {name: device for name, device in devices.items() if device and device != usual}


def _owner(function: Callable[..., Any]) -> Any:
    """The `autograd.Function` behind its `apply`, or the function inside a `partial`."""
    if isinstance(function, functools.partial):
        return _owner(function.func)
    return getattr(function, "__self__", function) if getattr(function, "__name__", "") == "apply" else function


def _is_torch_class(function: Callable[..., Any]) -> bool:
    """Whether it is a module or an `autograd.Function`."""
    owner = _owner(function)
    return framework_behind(owner) == "torch" and hasattr(owner, "forward")


def _signature_of(function: Callable[..., Any]) -> Signature:
    if not _is_torch_class(function):
        return Signature.of(function)
    from gaudit.subjects.torch_targets import signature_of

    return signature_of(_owner(function))


def _positional_names(signature: Signature, count: int) -> list[str]:
    names = signature.positional
    if not names and count == 1:
        return ["x"]
    return [*names, *(f"x{position}" for position in range(len(names), count))][:count]


def _framework_of(function: Callable[..., Any], tensors: Sequence[Any]) -> SubjectKind:
    kinds = (framework_behind(_owner(function)), *map(kind_of, tensors))
    return next((kind for kind in kinds if kind and kind != "numpy"), "numpy")
