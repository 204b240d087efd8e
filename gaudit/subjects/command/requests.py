"""The lines that a `command` subject receives. Their form is a promise, described in docs/adapters.md."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from gaudit.functions.registry import all_functions
from gaudit.records.calls import Call, CallList, Ref
from gaudit.records.case import Case, DtypeArgument
from gaudit.records.errors import GauditError
from gaudit.records.pairs import as_pairs
from gaudit.subjects.in_python.call_orders import other_call_of
from gaudit.subjects.protocol import Given, Request

_INDEXING = ("getitem", "setitem")


def case_fields(case: Case, calls: CallList | None) -> dict[str, Any]:
    """Return what every request of a case carries."""
    fields = {"name": case.name, "args": _plain(case.args)}
    if case.device:
        fields["device"] = case.device
    if calls:
        fields |= {"graph": [_call(call) for call in calls.calls], "outputs": calls.outputs}
    return fields


def write_request(number: int, request: Request, fields: Mapping[str, Any]) -> bytes:
    message = {
        "id": number,
        "inputs": {name: _tensor(given) for name, given in request.inputs.items()},
        "wrt": list(request.wrt),
        "upstream": _upstream(request),
        **fields,
    }
    if request.threads is not None:
        message["threads"] = request.threads
    if request.aliases:
        message["aliases"] = request.aliases
    if request.order != "alone" and request.upstream is not None:
        other = other_call_of(request)
        inputs = {name: _tensor(given) for name, given in other.inputs.items()}
        message["other"] = {"order": request.order, "inputs": inputs, "upstream": _upstream(other)}
    return json.dumps(message, allow_nan=False, separators=(",", ":")).encode() + b"\n"


def _upstream(request: Request) -> Any:
    upstreams = [_tensor(given) for given in request.upstream or ()]
    return upstreams[0] if len(upstreams) == 1 else upstreams or None


def _tensor(given: Given | None) -> dict[str, Any] | None:
    if given is None:
        return None
    data = as_pairs(given.values.ravel()).tolist()
    tensor = {"dtype": given.dtype, "shape": given.values.shape}
    if given.layout != "contiguous":
        tensor["layout"] = given.layout if isinstance(given.layout, str) else "strided"  # The protocol has names only.
    return tensor | {"data": data if np.isfinite(given.values).all() else _plain(data)}


def _call(call: Call) -> dict[str, Any]:
    arguments = dict(call.arguments)
    # JSON cannot tell `x[0, 1]` from `x[[0, 1]]`, so a key is always the list of what stands between its commas.
    if call.function in _INDEXING and type(arguments["key"]) is not tuple:
        arguments["key"] = (arguments["key"],)
    defaults = all_functions()[call.function].defaults_among(call.arguments)
    return {"function": call.function, "args": _plain(arguments), "defaults": defaults, "results": call.results}


def _plain(value: Any) -> Any:
    """Return a value in the terms of strict JSON."""
    match value:
        case float():
            return value if math.isfinite(value) else str(float(value))
        case complex():
            return {"complex": _plain([value.real, value.imag])}
        case None | int() | str():
            return value
        case Ref(name):
            return {"ref": name}
        case DtypeArgument(name):
            return {"dtype": name}
        case slice():
            return {"slice": [value.start, value.stop, value.step]}
        case list() | tuple():
            return [_plain(item) for item in value]
        case Mapping():
            return {str(key): _plain(item) for key, item in value.items()}
        case np.ndarray() | np.generic():
            return _plain(value.tolist())
    if value is ...:
        return {"ellipsis": True}
    raise GauditError(f"an argument of type {type(value).__name__} cannot be sent to a command as JSON")
