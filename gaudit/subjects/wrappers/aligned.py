"""The user's code, with the vectors of its decompositions turned to the signs that the case's graph gives."""

from collections.abc import Sequence

import numpy as np

from gaudit.engine.signs import sign_labels
from gaudit.problems.problem import Problem
from gaudit.problems.recording import record
from gaudit.records.dtypes import Array
from gaudit.records.errors import Refusal
from gaudit.subjects.protocol import Request, Response, Subject, Wrapper


class Aligned(Wrapper):
    """A vector that is negated gets a negated upstream too, so the gradient is that of the turned function."""

    def __init__(self, inner: Subject, problem: Problem) -> None:
        super().__init__(inner)
        self.problem = Problem(
            problem.case._replace(loss=None), problem.dtype, {name: problem.inputs.get(name) for name in problem.order}
        )

    def run(self, request: Request) -> Response:
        kept = {name: each and each._replace(is_spare=False) for name, each in request.inputs.items()}
        response = self.inner.run(request := request._replace(inputs=kept))
        if not (signs := self._signs(request, response.outputs)):
            return response
        if request.upstream:
            pairs = zip(request.upstream, signs, strict=True)
            turned = [given and given._replace(values=given.values * sign) for given, sign in pairs]
            response = self.inner.run(request._replace(upstream=turned))
        of_upstreams = zip(response.second_upstream_gradients, signs, strict=False)
        return response._replace(
            turned=True,
            outputs=[output * sign.astype(output.dtype) for output, sign in zip(response.outputs, signs, strict=True)],
            second_upstream_gradients=[None if each is None else each * sign for each, sign in of_upstreams],
        )

    def _signs(self, request: Request, outputs: Sequence[Array]) -> list[Array] | None:
        """A factor for each element of each output, or None if there is nothing to turn."""
        inputs = self.problem.inputs
        moved = {name: inputs[name]._replace(values=each.values) for name, each in request.inputs.items() if each}
        try:
            recording = record(self.problem.changed(moved))
        except Refusal:
            return None
        ours = [recording.graph.adopt(output) for output in recording.outputs.values()]
        if [output.shape for output in ours] != [output.shape for output in outputs]:
            return None
        labels = [np.maximum(each, 0) for each in sign_labels(recording.graph, [output.index for output in ours])]
        products = [np.nan_to_num(our.value * 1.0 * their).ravel() for our, their in zip(ours, outputs, strict=True)]
        agreement = np.bincount(np.concatenate([each.ravel() for each in labels]), np.concatenate(products), 1)
        signs = np.where((agreement < 0) & (np.arange(len(agreement)) > 0), -1, 1)
        return [np.asarray(signs[each]) for each in labels] if (signs < 0).any() else None
