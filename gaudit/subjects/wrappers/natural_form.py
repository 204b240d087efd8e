"""The boundary at which pairs become complex arrays for a subject, and its complex arrays become pairs."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, TypeVar

import numpy as np

from gaudit.records.dtypes import Array, complex_dtype, real_dtype
from gaudit.records.pairs import as_complex, as_pairs
from gaudit.subjects.protocol import Given, Request, Response, WrongKindOfGradient

Owner = TypeVar("Owner")
Held = TypeVar("Held")


def in_natural_form(run: Callable[[Owner, Request], Response]) -> Callable[[Owner, Request], Response]:
    """Let a subject's `run` take and give complex arrays. A `Given` then has a complex `dtype`, and no flag."""

    @wraps(run)
    def converting(subject: Owner, request: Request) -> Response:
        return _in_pairs(run(subject, naturally(request)), request)

    return converting


def naturally(value: Held) -> Held:
    """Convert each `Given` in a request."""
    converted: Any = value
    if isinstance(value, Given):
        if value.is_complex:
            converted = value._replace(
                values=as_complex(value.values), dtype=complex_dtype(value.dtype), is_complex=False
            )
    elif isinstance(value, Mapping):
        converted = {name: naturally(each) for name, each in value.items()}
    elif isinstance(value, list):
        converted = list(map(naturally, value))
    elif isinstance(value, Request):
        converted = Request._make(map(naturally, value._replace(tape=None)))._replace(tape=value.tape)
    return converted  # type: ignore[no-any-return]


def check_kind(is_complex: bool, should_be: bool, name: str) -> None:
    """A cast would hide that half of a gradient is lost, or that it has a part which its input lacks."""
    if is_complex != should_be:
        found, due = ("complex", "real") if is_complex else ("real", "complex")
        hint = "keep its real part only" if is_complex else "usually a buffer of a real dtype, or a cast to one"
        raise WrongKindOfGradient(f"the gradient of {name} is {found}, although {name} is {due}", hint=hint)


def _in_pairs(response: Response, request: Request) -> Response:
    def paired(gradient: Array | None, of: Given | None, name: str) -> Array | None:
        if gradient is None or of is None:
            return gradient
        check_kind(is_complex := "complex" in str(gradient.dtype), of.is_complex, name)
        return as_pairs(gradient) if is_complex else gradient

    def by_input(gradients: Mapping[str, Array | None]) -> dict[str, Array | None]:
        return {name: paired(each, request.inputs[name], name) for name, each in gradients.items()}

    upstreams = zip(response.second_upstream_gradients, request.upstream or (), strict=False)
    return response._replace(
        outputs=list(map(as_pairs, response.outputs)),
        complex=[position for position, output in enumerate(response.outputs) if output.dtype.kind == "c"],
        dtypes=list(map(real_dtype, response.dtypes)),
        gradients=by_input(response.gradients),
        second_gradients=by_input(response.second_gradients),
        second_upstream_gradients=[paired(each, given, "the upstream") for each, given in upstreams],
        computed={
            name: np.stack([mask, mask], -1) if (given := request.inputs[name]) and given.is_complex else mask
            for name, mask in response.computed.items()
        },
    )
