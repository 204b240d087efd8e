"""A module under the names of its ONNX export, in which weights may be renamed, transposed, or folded away."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gaudit.records.dtypes import Array, widen
from gaudit.subjects.protocol import Given, Request, Response, Subject, Wrapper


class Twin(NamedTuple):
    """The parameter that an initializer came from."""

    name: str
    is_transposed: bool = False


def twins(
    initializers: Mapping[str, Array], parameters: Mapping[str, Array], paths: Mapping[str, str]
) -> dict[str, Twin]:
    """Pair them by name, and else by value. An exporter merges equal weights, so those are paired with none."""
    found = {}
    for name, values in parameters.items():
        is_merged = any(
            np.array_equal(values, other) and paths[key] not in initializers
            for key, other in parameters.items()
            if key != name
        )
        if is_merged:
            continue
        if paths[name] in initializers and initializers[paths[name]].shape == values.shape:
            found[paths[name]] = Twin(name)
            continue
        for key in (key for key in initializers if key not in paths.values()):
            for is_transposed in (False, True)[: 1 + (values.ndim == 2)]:
                if np.array_equal(widen(initializers[key]), values.T if is_transposed else values):
                    found[key] = Twin(name, is_transposed)
    names = [twin.name for twin in found.values()]
    return {
        key: twin for key, twin in found.items() if names.count(twin.name) == 1
    }  # A split one has no whole gradient.


class Exported(Wrapper):
    """`twins` has the model's inputs too, by the names that the module's call gives them."""

    def __init__(self, inner: Subject, twins: Mapping[str, Twin]) -> None:
        super().__init__(inner)
        self.twins, self.ways = twins, ()  # Those ways name inputs, which have other names inside.

    def run(self, request: Request) -> Response:
        def inwards(tensors: Mapping[str, Given | None]) -> dict[str, Given]:
            pairs = ((twin, given) for key, twin in self.twins.items() if (given := tensors.get(key)))
            return {
                twin.name: given._replace(values=given.values.T) if twin.is_transposed else given
                for twin, given in pairs
            }

        def outwards(tensors: Mapping[str, Array | None]) -> dict[str, Array | None]:
            pairs = ((key, twin, tensors[twin.name]) for key, twin in self.twins.items() if twin.name in tensors)
            return {key: each.T if twin.is_transposed and each is not None else each for key, twin, each in pairs}

        wrt = [self.twins[key].name for key in request.wrt if key in self.twins]
        second = request.second_upstream and inwards(request.second_upstream)
        response = self.inner.run(request._replace(inputs=inwards(request.inputs), wrt=wrt, second_upstream=second))
        computed = {key: mask for key, mask in outwards(response.computed).items() if mask is not None}
        return response._replace(
            gradients=outwards(response.gradients),
            second_gradients=outwards(response.second_gradients),
            computed=computed,
        )
