"""A call of a live function on live tensors, as the cases of a spec."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from gaudit.engine.memory import reserve_vectors
from gaudit.expressions import names_read
from gaudit.records.case import Case, DtypeArgument, Source, SubjectSpec, TensorSpec
from gaudit.records.dtypes import COMPLEX, INEXACT, PRECISIONS, real_dtype
from gaudit.records.errors import GauditError, LimitExceeded
from gaudit.records.options import Options
from gaudit.spec import case_from_mapping
from gaudit.spec.case_keys import CASE_KEYS
from gaudit.spec.nodes import node_of
from gaudit.spec.values import expression, floating_dtype
from gaudit.subjects.in_python.nests import input_name, tensors_in
from gaudit.subjects.live.call import Call
from gaudit.subjects.live.implementations import implementations_of, owner_of, signature_of
from gaudit.subjects.live.tensors import (
    device_of,
    dtype_of,
    is_inexact,
    kind_of,
    layout_of,
    plain,
    requires_grad,
    to_array,
)

_RESERVED = CASE_KEYS.keys() - {"op"}  # A function whose own parameter is named `op` gets that keyword.
_COPIES = 7  # Of all inputs and weights in float64, at the peak of a passing audit.
_EXPRESSIONS = ("graph", "loss", "same_as")


def cases_of_call(
    function: Callable[..., Any], positional: Sequence[Any], named: Mapping[str, Any], keywords: Mapping[str, Any]
) -> Iterator[Case]:
    """Yield the cases that audit `function`. `keywords` are the keys of a spec, or else the function's own."""
    function = _callable(function)
    if not callable(function):
        raise GauditError(f"the first argument must be the function to audit, not a {type(function).__name__}")
    if "subject" in keywords:
        raise GauditError("the function is the subject, so 'subject' cannot be given as well")
    signature = signature_of(function)
    own = {
        name: value
        for name, value in keywords.items()
        if (name in signature.names or (signature.takes_any_keyword and kind_of(value))) and name not in _RESERVED
    }
    keys = {key: value for key, value in keywords.items() if key not in own}
    read = names_read(*(expression(node_of(keys[key], key)) for key in _EXPRESSIONS if isinstance(keys.get(key), str)))

    call = Call(signature, positional, own, named)
    call.add_args(keys.pop("args", None) or {}, read)
    name = getattr(owner := owner_of(function), "__name__", type(owner).__name__)
    _require_room(owner, call)
    options = Options(allow_code=True, strict=bool(keys.pop("strict", False)))
    subject, reference, remarks = implementations_of(
        function, keys.pop("reference", None), call, read if "graph" in keys else None
    )
    spec = _spec_of(subject, call, keys) | ({"reference": reference} if reference else {})
    for case in case_from_mapping(spec, options, name):
        case = case._replace(
            inputs={name: _marked(each, call.inputs.get(name)) for name, each in case.inputs.items()},
            labels=call.labels,
            keeps_dtypes="dtype" not in keys and bool(subject.state and subject.state.paths),
            remarks=remarks,
        )
        yield _with_settings_in_scope(case._replace(input_devices=_apart_from_the_others(call.inputs)))


def _marked(spec: TensorSpec | None, tensor: Any) -> TensorSpec | None:
    """The values of a real tensor need no rounding to its own dtype."""
    is_exact = spec and kind_of(tensor) and spec.dtype == dtype_of(tensor) in PRECISIONS
    return spec._replace(exact=spec.value) if spec and is_exact else spec


def _require_room(owner: Any, call: Call) -> None:
    """Ask before anything is copied, as a model that is too large would take the caller's process down."""
    is_module = hasattr(owner, "named_parameters") and not isinstance(owner, type)
    weights = owner.parameters() if is_module else tensors_in(owner).values()
    tensors = (each for each in (*call.inputs.values(), *weights) if kind_of(each) and is_inexact(each))
    try:
        reserve_vectors(_COPIES, sum(math.prod(each.shape) for each in tensors if _has_a_shape(each)))
    except LimitExceeded as error:
        error.hint = "audit a smaller model of the same kind, such as one with fewer layers, or one layer at a time"
        raise


def _has_a_shape(tensor: Any) -> bool:
    return not (kind_of(tensor) == "torch" and sys.modules["torch"].nn.parameter.is_lazy(tensor))


def _callable(function: Any) -> Any:
    torch = sys.modules.get("torch")
    return function.module() if torch and isinstance(function, torch.export.ExportedProgram) else function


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


def _spec_of(subject: SubjectSpec, call: Call, keys: Mapping[str, Any]) -> dict[str, Any]:
    inputs = call.in_call_order()
    tensors = [value for value in inputs.values() if kind_of(value)]
    # PyTorch's users mark the tensors that they differentiate. Where none is marked, all are meant.
    is_marked = any(map(requires_grad, tensors))

    def as_input(name: str, value: Any) -> Any:
        if not kind_of(value):
            return plain(value)
        is_varied = requires_grad(value) or not (is_marked or name in call.constants)
        tensor = {"value": to_array(value), "layout": layout_of(value), "grad": is_varied}
        is_converted = "dtype" in keys and dtype_of(value) in INEXACT
        return tensor if is_converted else tensor | {"dtype": dtype_of(value)}

    weights = {input_name(path): each for path, each in subject.state.inputs.items()} if subject.state else {}
    spec = _implied_keys([*tensors, *weights.values()]) | {key: _as_key(key, value) for key, value in keys.items()}
    if "dtype" in keys and any(dtype_of(each) in COMPLEX for each in tensors):  # Then the real ones stay real.
        spec["dtype"] = _of_parts(spec["dtype"])
    spec["inputs"] = {name: as_input(name, value) for name, value in inputs.items()}
    for name, each in weights.items() if "dtype" not in keys else ():
        if name not in inputs and real_dtype(dtype_of(each)) != spec["dtype"]:
            spec["inputs"][name] = {"value": to_array(each), "dtype": dtype_of(each)}
    spec["subject"] = subject
    return spec | {"args": call.settings} if call.settings else spec


def _of_parts(dtype: Any) -> str:
    return real_dtype(floating_dtype(node_of(dtype, "dtype")))


def _as_key(key: str, value: Any) -> Any:
    if key == "upstream" and kind_of(value):
        return {"value": plain(value), "layout": layout_of(value)}
    if key == "onnx":
        return str(value)
    return value if key == "init" else plain(value)


def _implied_keys(tensors: Sequence[Any]) -> dict[str, Any]:
    """The dtype of the first floating-point tensor, and the device of the first that is not on the CPU."""
    dtypes = [real_dtype(dtype) for dtype in map(dtype_of, tensors) if dtype in INEXACT]
    devices = _accelerators(tensors)
    return {key: found[0] for key, found in (("dtype", dtypes), ("device", devices)) if found}


def _accelerators(values: Iterable[Any]) -> list[str]:
    return [device for device in map(device_of, values) if device and device != "cpu"]


def _apart_from_the_others(inputs: Mapping[str, Any]) -> dict[str, str]:
    """The devices of the tensors that the caller keeps elsewhere, as `pack_padded_sequence` needs its `lengths`."""
    usual = next(iter(_accelerators(inputs.values())), "cpu")
    devices = {name: device_of(value) for name, value in inputs.items() if kind_of(value) == "torch"}
    return {name: device for name, device in devices.items() if device and device != usual}
