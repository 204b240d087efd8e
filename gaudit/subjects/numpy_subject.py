"""A function on NumPy arrays that returns `(output, vjp)`."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

import numpy as np

from gaudit.build.tensors import lay_out
from gaudit.records.case import Case, DtypeArgument, SubjectSpec
from gaudit.records.dtypes import Array, numpy_dtype, widen
from gaudit.records.errors import GauditError, Unsupported
from gaudit.subjects.protocol import Given, Request, Response, Subject
from gaudit.subjects.user_code import load_target, reseed, users_frames

_FORM = "a numpy subject returns (output, vjp), and vjp(upstream) returns one gradient for each input, or None"


class NumpySubject(Subject):
    def __init__(self, spec: SubjectSpec, case: Case) -> None:
        self.function = cast(Callable[..., Any], load_target(spec))
        self.args = case.args
        self.seed = case.seed
        self.location = spec.location

    def run(self, request: Request) -> Response:
        if request.mode != "eager":
            raise Unsupported(f"a numpy subject has no '{request.mode}' mode")
        if request.second_upstream is not None:
            raise Unsupported("the backward pass of a numpy subject cannot be differentiated")
        lender = _Lender()
        inputs = [given and lender.lend(name, given) for name, given in request.inputs.items()]
        reseed(self.seed)
        # Overflow is a finding of the audit, so NumPy's warnings about it would be noise.
        with _on_threads(request.threads), np.errstate(all="ignore"):
            with users_frames():
                returned = self.function(*inputs, **_with_dtypes(self.args))
            if not (isinstance(returned, tuple | list) and len(returned) == 2 and callable(returned[1])):
                raise self._wrong_form(f"the function returned {_describe(returned)}")
            output, vjp = returned
            several = isinstance(output, tuple | list)
            parts = output if several else [output]
            outputs = [self._copy(part, "an output") for part in parts]  # At once, since the vjp may reuse them.
            if request.upstream is None:
                return Response(outputs, mutated=lender.mutated())
            if len(request.upstream) != len(parts):
                raise self._wrong_form(f"the function gave {len(parts)} outputs, not {len(request.upstream)}")
            upstreams = tuple(
                lender.lend("upstream", given) if given else np.zeros_like(part)
                for given, part in zip(request.upstream, parts, strict=True)
            )
            with users_frames():
                gradients = vjp(upstreams if several else upstreams[0])
        by_name = self._by_input(gradients, request.inputs)
        copies = {
            name: None if by_name[name] is None else self._copy(by_name[name], f"the gradient of {name}")
            for name in request.wrt
        }
        return Response(outputs, copies, mutated=lender.mutated())

    def _by_input(self, gradients: Any, inputs: Mapping[str, Given | None]) -> dict[str, Any]:
        listed = gradients if isinstance(gradients, tuple | list) else [gradients]
        if len(listed) != len(inputs):
            raise self._wrong_form(f"vjp returned {_describe(gradients)} for the inputs {', '.join(inputs)}")
        return dict(zip(inputs, listed, strict=True))

    def _copy(self, values: Any, what: str) -> Array:
        try:
            return widen(np.array(values, order="C"))
        except (GauditError, ValueError, TypeError, RuntimeError):
            raise self._wrong_form(f"{what} is {_describe(values)}, not an array of real numbers") from None

    def _wrong_form(self, message: str) -> GauditError:
        return GauditError(message, self.location, _FORM)


class _Lender:
    """Hands out fresh arrays, and remembers their bits to see whether the subject wrote to them."""

    def __init__(self) -> None:
        self.lent: list[tuple[str, Array, bytes]] = []

    def lend(self, name: str, given: Given) -> Array:
        array = lay_out(given.values, given.dtype, given.layout)
        array.flags.writeable = True  # A write to a broadcast array is a finding, not a crash.
        self.lent.append((name, array.view(), array.tobytes()))
        return array

    def mutated(self) -> list[str]:
        return list(dict.fromkeys(name for name, array, bits in self.lent if array.tobytes() != bits))


def _with_dtypes(value: Any) -> Any:
    """Copy arguments, so that no call sees what another did to them, with NumPy's dtypes put in."""
    if isinstance(value, DtypeArgument):
        return numpy_dtype(value.name)
    if isinstance(value, Mapping):
        return {key: _with_dtypes(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_with_dtypes, value))
    return value


def _on_threads(count: int | None) -> AbstractContextManager[object]:
    if count is None:
        return nullcontext()
    from threadpoolctl import threadpool_limits

    return cast(AbstractContextManager[object], threadpool_limits(count))


def _describe(value: object) -> str:
    if isinstance(value, np.ndarray):
        return f"one {value.dtype} array"
    if isinstance(value, Sequence) and not isinstance(value, str):
        return f"a {type(value).__name__} of {len(value)} ({', '.join(type(item).__name__ for item in value[:6])})"
    return "None" if value is None else f"a value of type {type(value).__name__}"
