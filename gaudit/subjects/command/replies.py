"""Reading a `command` subject's answer. Any bytes end in a Response or in an error that says what was wrong."""

import json
import math
from collections.abc import Collection
from typing import Any

import numpy as np

from gaudit.records.dtypes import COMPLEX, DTYPES, INEXACT, INTEGERS, Array, real_dtype
from gaudit.records.errors import GauditError, SubjectError, Unsupported, did_you_mean
from gaudit.records.pairs import as_complex
from gaudit.subjects.protocol import Request, Response

_MOST_AXES = 32
_LONGEST_QUOTE = 80
_LONGEST_REASON = 4000
_NON_FINITE = ("nan", "inf", "-inf", "infinity", "-infinity")
_TENSOR_FORM = 'a tensor is {"shape": [2], "data": [0.6, 0.8]}, with its data flat and row-major'


class ProtocolError(GauditError):
    """The program crashed or broke the protocol. Unlike its own refusals, this never satisfies `expect.error`."""

    code = SubjectError.code


def read_reply(line: bytes, number: int, request: Request, may_lack: Collection[str] = ()) -> Response:
    """`may_lack` names the inputs that may be there for the loss alone, so that the program need not mention them."""
    reply = _parse(line)
    _check_is_answer(reply, number, request)
    outputs = _outputs(reply, request)
    return Response(outputs) if request.upstream is None else Response(outputs, _gradients(reply, request, may_lack))


def _check_is_answer(reply: dict[str, Any], number: int, request: Request) -> None:
    if type(reply.get("id")) is not int or reply["id"] != number:
        found = f"the id {_quote(reply['id'])}" if "id" in reply else "no id"
        hint = "answer each line with exactly one line, which repeats the request's id"
        raise ProtocolError(f"the program answered request {number} with {found}", hint=hint)
    is_unusual = request.aliases or (request.order != "alone" and request.upstream is not None)
    if is_unusual and reply.get("heeded") is not True:
        raise Unsupported("the program does not heed the keys 'other' and 'aliases'")
    if reply.get("error") is not None:
        raise SubjectError(f"the program refused: {_reason(reply['error'])}")
    if reply.get("unsupported") is not None:
        raise Unsupported(f"the program does not support this: {_reason(reply['unsupported'])}")


def _outputs(reply: dict[str, Any], request: Request) -> list[Array]:
    floats = {real_dtype(given.dtype) for given in request.inputs.values() if given and given.dtype in INEXACT}
    output_dtype = "float32" if floats and "float64" not in floats else "float64"
    output = _field(reply, "output", "the program's answer")
    if output == []:
        raise ProtocolError("the program answered with an empty list of outputs")
    parts = output if isinstance(output, list) else [output]
    return [_tensor(part, "the program's output", output_dtype) for part in parts]


def _gradients(reply: dict[str, Any], request: Request, may_lack: Collection[str]) -> dict[str, Array | None]:
    dtypes = {name: given.dtype for name, given in request.inputs.items() if given}
    grad = _field(reply, "grad", "the program's answer")
    if not isinstance(grad, dict):
        raise ProtocolError(f"the program's 'grad' must map names to tensors, not be {_quote(grad)}")
    gradients: dict[str, Array | None] = {}
    for name in request.wrt:
        if name not in grad and name not in may_lack:
            raise ProtocolError(f"the program's 'grad' lacks '{name}'", hint="write null where there is no gradient")
        what = f"the program's gradient of {name}"
        gradients[name] = None if grad.get(name) is None else _tensor(grad[name], what, dtypes[name])
    return gradients


def _parse(line: bytes) -> dict[str, Any]:
    try:
        reply = json.loads(line.decode("utf-8-sig"))
    except (ValueError, RecursionError):
        reply = None
    if not isinstance(reply, dict):
        start = line[: _LONGEST_QUOTE + 2].decode(errors="replace").rstrip("\r\n")
        raise ProtocolError(
            f"the program answered with a line that is not a JSON object: {_quote(start)}",
            hint="standard output is for answers, one on each line; print anything else to standard error",
        )
    return reply


def _field(mapping: dict[str, Any], key: str, what: str) -> Any:
    if mapping.get(key) is None:
        found = f"its keys are {_quote(list(mapping))}" if mapping else None
        raise ProtocolError(f"{what} has no '{key}'", hint=found)
    return mapping[key]


def _tensor(tensor: Any, what: str, default_dtype: str) -> Array:
    if not isinstance(tensor, dict):
        raise ProtocolError(f"{what} is {_quote(tensor)}, not a tensor", hint=_TENSOR_FORM)
    shape, data, dtype = _field(tensor, "shape", what), _field(tensor, "data", what), tensor.get("dtype")
    if not (isinstance(shape, list) and len(shape) <= _MOST_AXES and all(map(_is_size, shape))):
        raise ProtocolError(f"{what} has the shape {_quote(shape)}, which is not a list of sizes", hint=_TENSOR_FORM)
    if not isinstance(data, list):
        raise ProtocolError(f"{what} has the data {_quote(data)}, which is not a list", hint=_TENSOR_FORM)
    if dtype is not None and dtype not in DTYPES:
        raise ProtocolError(f"{what} has the unknown dtype {_quote(dtype)}", hint=did_you_mean(_quote(dtype), DTYPES))
    # With no dtype the data tell: pairs are complex. Where there are none, so does the input of a gradient.
    is_complex = dtype in COMPLEX if dtype else _are_pairs(data, shape) if data else default_dtype in COMPLEX
    parts = real_dtype(dtype or default_dtype)
    values = _complex_numbers(data, parts, what) if is_complex else _numbers(data, parts, what)
    try:
        return values.reshape(shape)
    except ValueError:
        counts = f"{len(data):,} values, which do not fit its shape {_quote(shape)} of {math.prod(shape):,}"
        raise ProtocolError(f"{what} has {counts}") from None


def _is_size(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**63


def _is_pair(item: Any) -> bool:
    return isinstance(item, list) and len(item) == 2


def _are_pairs(data: list[Any], shape: list[int]) -> bool:
    """The rows of a real matrix with two columns are too few to be taken for them."""
    return _is_pair(data[0]) and len(data) == math.prod(shape)


def _complex_numbers(data: list[Any], dtype: str, what: str) -> Array:
    for item in data:
        if not _is_pair(item):
            raise ProtocolError(f"{what} is complex, and holds {_quote(item)}", hint="a complex number is [re, im]")
    return as_complex(_numbers([part for pair in data for part in pair], dtype, what).reshape(-1, 2))


def _numbers(data: list[Any], dtype: str, what: str) -> Array:
    types = set(map(type, data))
    if not types <= {int, float, bool}:
        for item in data:
            if not (isinstance(item, int | float) or (isinstance(item, str) and item.lower() in _NON_FINITE)):
                hint = 'write non-finite numbers as "nan", "inf" and "-inf"' if item is None else _TENSOR_FORM
                raise ProtocolError(f"{what} holds {_quote(item)}, which is not a number", hint=hint)
        data = [float(item) if isinstance(item, str) else item for item in data]
    try:
        values = np.array(data, np.float64)
        if dtype == "bool" or types == {bool}:
            return values.astype(np.bool_)
        if dtype in INTEGERS:
            if not (values == np.floor(values)).all():
                raise ProtocolError(f"{what} has the dtype {dtype}, but holds numbers that are not whole")
            return np.array(data, np.int64)
    except OverflowError:
        raise ProtocolError(f"{what} holds a number too large for {dtype}") from None
    return values if dtype == "float64" else _as_printed(values)


def _as_printed(values: Array) -> Array:
    """Most languages print a float32 with the fewest digits that identify it, so that 0.6 means 0.60000002."""
    with np.errstate(all="ignore"):
        narrow = values.astype(np.float32)
    if np.array_equal(narrow, values, equal_nan=True):
        return values
    shortest = narrow.astype(str).astype(np.float64)
    return narrow.astype(np.float64) if np.array_equal(shortest, values, equal_nan=True) else values


def _reason(value: Any) -> str:
    return value[:_LONGEST_REASON] if isinstance(value, str) else _quote(value)


def _quote(value: Any) -> str:
    try:
        text = json.dumps(value)
    except RecursionError:
        return "a deeply nested value"
    return text if len(text) <= _LONGEST_QUOTE else f"{text[: _LONGEST_QUOTE - 3]}..."
