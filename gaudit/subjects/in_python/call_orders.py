"""A backward pass among other calls, as a training loop makes them."""

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

import numpy as np

from gaudit.records.generators import reseed
from gaudit.subjects.protocol import Given, Request

Gradients = TypeVar("Gradients")
Upstream: TypeAlias = Sequence[Given | None]


def pull_back_in_order(
    request: Request,
    pull_back: Callable[[Upstream], Gradients],
    forward: Callable[[Request], Callable[[Upstream], object]],
) -> Gradients:
    """Finish the request's own call, whose forward pass has run. `forward` starts another, and gives its pullback.

    The gradients must be the subject's own tensors, uncopied, so that a later write to them shows.
    """
    assert request.upstream is not None
    other_upstream = other_upstream_of(request)
    if request.order == "twice":
        pull_back(other_upstream)
    elif request.order == "reseeded":
        reseed(1)
    elif request.order == "last":
        forward(other_call_of(request))(other_upstream)
    elif request.order == "between":
        forward(other_call_of(request))
    elif request.order == "first":
        pull_back_other = forward(other_call_of(request))
        gradients = pull_back(request.upstream)
        pull_back_other(other_upstream)
        return gradients
    return pull_back(request.upstream)


def other_call_of(request: Request) -> Request:
    inputs = {name: request.other_inputs.get(name, given) for name, given in request.inputs.items()}
    return request._replace(inputs=inputs, upstream=other_upstream_of(request), order="alone")


def other_upstream_of(request: Request) -> Upstream:
    return [given and given._replace(values=np.asarray(-np.flip(given.values))) for given in request.upstream or ()]


def other_sample(given: Given) -> Given:
    """What stands beside these values in a batch. Shrinking stays inside the usual domains."""
    return given._replace(values=np.asarray(0.75 * given.values))
