"""A subject under a loss scaler: its upstream is multiplied by a factor, and its gradients are divided by that."""

import numpy as np

from gaudit.records.tensors import to_numpy
from gaudit.subjects.protocol import Request, Response, Subject, Wrapper


class LossScaled(Wrapper):
    """A power of two rounds nothing, so a right backward pass gives the same bits with it as without."""

    def __init__(self, inner: Subject, factor: float) -> None:
        super().__init__(inner)
        self.factor = factor

    def run(self, request: Request) -> Response:
        upstream = request.upstream and [
            given and given._replace(values=np.asarray(given.values * self.factor)) for given in request.upstream
        ]
        response = self.inner.run(request._replace(upstream=upstream))
        gradients = {
            name: None if each is None else np.asarray(to_numpy(each) / self.factor)
            for name, each in response.gradients.items()
        }
        return response._replace(gradients=gradients)
