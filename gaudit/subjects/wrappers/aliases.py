"""One tensor in two places of a call. Its gradient is the sum over both."""

from collections.abc import Mapping

import numpy as np

from gaudit.records.dtypes import Array
from gaudit.records.errors import Unsupported
from gaudit.records.tensors import Tensor, to_numpy
from gaudit.subjects.protocol import Request, Response, Subject


def run_with_aliases(subject: Subject, request: Request) -> Response:
    """Ask for the gradient of each place. A subject that makes them one tensor gives it all at the first."""
    if not (aliases := request.aliases):
        return subject.run(request)
    weights = request.second_upstream
    if weights is not None:
        weights = {**weights, **{name: weights[first] for name, first in aliases.items() if first in weights}}
    wrt = [name for name in request.inputs if aliases.get(name, name) in request.wrt]
    response = subject.run(request._replace(wrt=wrt, second_upstream=weights))
    if {*aliases, *aliases.values()}.intersection(response.mutated):
        raise Unsupported("a subject that writes to a tensor cannot be given it twice")

    def summed(gradients: Mapping[str, Array | None]) -> dict[str, Array | None]:
        totals = {name: each for name, each in gradients.items() if name not in aliases}
        for name, first in aliases.items():
            if first in totals:
                totals[first] = total(totals[first], gradients.get(name))
        return totals

    return response._replace(gradients=summed(response.gradients), second_gradients=summed(response.second_gradients))


def total(own: Tensor | None, other: Tensor | None) -> Tensor | None:
    """A gradient of the wrong shape stays as it is, for the audit to report."""
    if own is None or other is None:
        return other if own is None else own
    return np.asarray(to_numpy(own) + to_numpy(other)) if own.shape == other.shape else own
