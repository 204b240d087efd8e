"""A function on NumPy arrays that returns `(output, vjp)`."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, cast

import numpy as np

from gaudit.problems.tensors import lay_out
from gaudit.records.case import Case, DtypeArgument, SubjectSpec
from gaudit.records.dtypes import Array, numpy_dtype, widen
from gaudit.records.errors import GauditError, Unsupported
from gaudit.records.generators import has_drawn_since, reseed
from gaudit.subjects.in_python.call_orders import Upstream, pull_back_in_order
from gaudit.subjects.in_python.device_faults import device_faults
from gaudit.subjects.in_python.nests import Nest, leaves_of, map_leaves
from gaudit.subjects.in_python.signatures import Signature
from gaudit.subjects.in_python.user_code import load_target, users_frames
from gaudit.subjects.protocol import Given, Request, Response, Subject
from gaudit.subjects.wrappers.natural_form import in_natural_form

_MOST_ITEMS_NAMED = 6
_FORM = "a numpy subject returns (output, vjp), and vjp(upstream) returns one gradient for each input, or None"


class NumpySubject(Subject):
    ways = ("calls", "aliases", "far-strided")

    def __init__(self, spec: SubjectSpec, case: Case) -> None:
        self.function = load_target(spec)
        self.signature: Signature = Signature.of(self.function)
        self.args = case.args
        self.seed = case.seed
        self.location = spec.location

    @in_natural_form
    @device_faults()  # It may call CuPy, or a kernel through ctypes.
    def run(self, request: Request) -> Response:
        if request.mode != "eager":
            raise Unsupported(f"a numpy subject has no '{request.mode}' mode")
        if request.second_upstream is not None:
            raise Unsupported("the backward pass of a numpy subject cannot be differentiated")
        copies = _InputCopies()
        # Overflow is a finding of the audit, so NumPy's warnings about it would be noise.
        with _on_threads(request.threads), np.errstate(all="ignore"):
            reseed(self.seed)
            output, vjp = self._forward(request, copies)
            outputs = [self._copy(part, "an output") for part in _parts(output)]  # At once, as the vjp may reuse them.
            gradients = {} if request.upstream is None else self._backward(request, copies, output, vjp)
        dtypes = [np.asarray(part).dtype.name for part in _parts(output)]
        return Response(outputs, gradients, mutated=copies.mutated(), dtypes=dtypes)

    def drew_random_numbers(self) -> bool:
        return has_drawn_since(self.seed)

    def _forward(self, request: Request, copies: "_InputCopies") -> tuple[Any, Callable[[Any], Any]]:
        inputs = {name: given and copies.make(name, given) for name, given in request.inputs.items()}
        inputs |= {name: inputs[first] for name, first in request.aliases.items()}
        positional, keywords = self.signature.arrange(inputs, map_leaves(_as_numpy, self.args))
        with users_frames():
            returned = self.function(*positional, **keywords)
        if not (isinstance(returned, tuple | list) and len(returned) == 2 and callable(returned[1])):
            raise self._wrong_form(f"the function returned {_describe(returned)}")
        return returned[0], returned[1]

    def _backward(
        self, request: Request, copies: "_InputCopies", output: Any, vjp: Callable[[Any], Any]
    ) -> dict[str, Array | None]:
        def forward_again(other: Request) -> Callable[[Upstream], Any]:
            return partial(self._pull_back, copies, *self._forward(other, copies))

        returned = pull_back_in_order(request, partial(self._pull_back, copies, output, vjp), forward_again)
        gradients = self._by_input(returned, request.inputs)
        return {
            name: None if gradients[name] is None else self._copy(gradients[name], f"the gradient of {name}")
            for name in request.wrt
        }

    def _pull_back(self, copies: "_InputCopies", output: Any, vjp: Callable[[Any], Any], stated: Upstream) -> Any:
        if len(stated) != len(parts := _parts(output)):
            raise self._wrong_form(f"the function gave {len(parts)} outputs, not {len(stated)}")
        upstreams = tuple(
            copies.make("upstream", given) if given else np.zeros_like(part)
            for given, part in zip(stated, parts, strict=True)
        )
        with users_frames():
            return vjp(upstreams if isinstance(output, tuple | list) else upstreams[0])

    def _by_input(self, gradients: Any, inputs: Mapping[str, Given | None]) -> dict[str, Any]:
        listed = _parts(gradients)
        if any(isinstance(each, Nest) for each in self.args.values()):  # Gradients are nested as their arguments are.
            listed = [leaf for _, leaf in leaves_of(gradients)]
        if len(listed) != len(inputs):
            raise self._wrong_form(f"vjp returned {_describe(gradients)} for the inputs {', '.join(inputs)}")
        return dict(zip(inputs, listed, strict=True))

    def _copy(self, values: Any, what: str) -> Array:
        try:
            return widen(np.array(values, order="C"))
        except (GauditError, ValueError, TypeError, RuntimeError):
            raise self._wrong_form(f"{what} is {_describe(values)}, not an array of numbers") from None

    def _wrong_form(self, message: str) -> GauditError:
        return GauditError(message, self.location, _FORM)


class _InputCopies:
    """Hands out fresh arrays, and remembers their bits to see whether the subject wrote to them."""

    def __init__(self) -> None:
        self.made: list[tuple[str, Array, bytes]] = []

    def make(self, name: str, given: Given) -> Array:
        array = lay_out(given.values, given.dtype, given.layout)
        array.flags.writeable = True  # A write to a broadcast array is a finding, not a crash.
        self.made.append((name, array.view(), array.tobytes()))
        return array

    def mutated(self) -> list[str]:
        return list(dict.fromkeys(name for name, array, bits in self.made if array.tobytes() != bits))


def _parts(value: Any) -> Sequence[Any]:
    return value if isinstance(value, tuple | list) else [value]


def _as_numpy(setting: Any) -> Any:
    return numpy_dtype(setting.name) if isinstance(setting, DtypeArgument) else setting


def _on_threads(count: int | None) -> AbstractContextManager[object]:
    if count is None:
        return nullcontext()
    from threadpoolctl import threadpool_limits

    return cast(AbstractContextManager[object], threadpool_limits(count))


def _describe(value: object) -> str:
    if isinstance(value, np.ndarray):
        return f"one {value.dtype} array"
    if isinstance(value, Sequence) and not isinstance(value, str):
        kinds = ", ".join(type(item).__name__ for item in value[:_MOST_ITEMS_NAMED])
        return f"a {type(value).__name__} of {len(value)} ({kinds})"
    return "None" if value is None else f"a value of type {type(value).__name__}"
