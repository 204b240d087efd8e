"""What the subjects on Python frameworks have in common: arguments in, and outputs and refused gradients out."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gaudit.records.calls import CallList
from gaudit.records.case import Case, SubjectSpec
from gaudit.records.dtypes import INEXACT, Array, Shape, real_dtype
from gaudit.records.errors import GauditError, Unsupported
from gaudit.subjects.in_python.nests import Nest, leaves_of
from gaudit.subjects.protocol import Request, Response

_NARROW = set(INEXACT) - {"float64", "complex128"}


def names_in(text: str) -> frozenset[str]:
    return frozenset(text.split())


def working_dtype(request: Request, case: Case) -> str:
    """The floating-point type of this call: the case's, unless the request runs it in another."""
    given = [real_dtype(each.dtype) for each in request.inputs.values() if each and each.dtype in INEXACT]
    if case.dtype and (case.real_dtype in given or not given):
        return case.real_dtype
    return given[0] if given else "float64"


def is_widened(request: Request, case: Case) -> bool:
    """Whether the request runs in float64 a case that is stated in a narrower type."""
    stated = {case.dtype, *(tensor.dtype for tensor in case.inputs.values() if tensor)}
    given = {each.dtype for each in request.inputs.values() if each}
    return bool(stated & _NARROW) and not given & _NARROW


def keywords_for(spec: SubjectSpec, case: Case, function: Callable[..., Any], keywords: Mapping[str, Any]) -> Any:
    """A subject gets every keyword. A `reference` gets those that it names, as it has no block size to set."""
    if spec is not case.reference:
        return keywords
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # A built-in function.
        return keywords
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return keywords
    return {name: value for name, value in keywords.items() if name in parameters or isinstance(value, Nest)}


def flatten_outputs(returned: Any, tensor_type: Any, make: Callable[[Any], Any]) -> list[Any]:
    """List the tensors and numbers in a result, in the order written. Anything else is passed over."""
    leaves = (leaf for _, leaf in leaves_of(returned) if isinstance(leaf, tensor_type | int | float | complex))
    outputs = [leaf if isinstance(leaf, tensor_type) else make(leaf) for leaf in leaves]
    if not outputs:
        raise GauditError(
            f"the subject returned no tensor, but a value of type {type(returned).__name__}",
            hint="return a tensor, or containers of them; an in-place kernel must return its result too",
        )
    return outputs


def audited_positions(request: Request, shapes: Sequence[Shape]) -> list[int]:
    """The outputs to feed. One of the wrong shape is left out, for the check of the outputs to name."""
    pairs = enumerate(zip(request.upstream or (), shapes, strict=False))
    return [position for position, (given, shape) in pairs if given and given.values.shape == shape]


def refused_gradient(request: Request, outputs: Sequence[Array], name: str, shape: Shape) -> Response:
    """The answer when the framework stops at a gradient of the wrong shape, and so computes no other."""
    others = {each: given.values for each, given in request.inputs.items() if given and each in request.wrt}
    gradients = {each: np.zeros_like(like, shape=shape if each == name else None) for each, like in others.items()}
    del others[name]
    return Response(outputs, gradients, computed={each: np.zeros(like.shape, bool) for each, like in others.items()})


def shape_in(text: str) -> Shape:
    """Read the sizes that an error message lists."""
    return tuple(int(size) for size in text.split(",") if size.strip())


def same_inputs(first: Request, second: Request) -> bool:
    """Whether two requests differ in their upstreams at most."""
    if any(getattr(first, field) != getattr(second, field) for field in ("wrt", "mode", "threads", "aliases")):
        return False
    return _spelt_out(first) == _spelt_out(second)


def snapshot(request: Request) -> Request:
    """Copy the inputs, so that the request can be remembered while its owner reuses the arrays."""
    inputs = {name: given and given._replace(values=given.values.copy()) for name, given in request.inputs.items()}
    return request._replace(inputs=inputs)


def _spelt_out(request: Request) -> list[object]:
    return [
        given and (name, given.dtype, given.layout, given.values.shape, given.values.tobytes())
        for name, given in request.inputs.items()
    ]


def graph_to_run(spec: SubjectSpec, calls: CallList | None) -> CallList:
    if calls is None:
        hint = f"give the case a graph, or name a function: {{{spec.kind}: FILE.py:NAME}}"
        kind = Unsupported if spec.from_option else GauditError
        raise kind(f"the subject '{spec.kind}' runs a graph, and this case has none", spec.location, hint)
    return calls
