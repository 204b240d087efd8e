"""The user's code, with the vectors of its decompositions turned to the signs of what it is compared with."""

from collections.abc import Sequence

import numpy as np

from gaudit.engine.signs import sign_labels
from gaudit.problems.problem import Problem
from gaudit.problems.recording import record
from gaudit.records.dtypes import Array
from gaudit.records.errors import Refusal
from gaudit.subjects.factors import factors_among
from gaudit.subjects.protocol import Request, Response, Subject


class _Turned(Subject):
    """A vector that is negated gets a negated upstream too, so the gradient is that of the turned function."""

    def __init__(self, inner: Subject) -> None:
        self.inner, self.ways = inner, inner.ways
        self.sets_threads, self.can_stay_wide, self.signature = inner.sets_threads, inner.can_stay_wide, inner.signature

    def run(self, request: Request) -> Response:
        response = self.inner.run(request)
        if not (signs := self._signs(request, response.outputs)):
            return response
        if request.upstream:
            pairs = zip(request.upstream, signs, strict=True)
            turned = [given and given._replace(values=given.values * sign) for given, sign in pairs]
            response = self.inner.run(request._replace(upstream=turned))
        of_upstreams = zip(response.second_upstream_gradients, signs, strict=False)
        return response._replace(
            outputs=[output * sign.astype(output.dtype) for output, sign in zip(response.outputs, signs, strict=True)],
            second_upstream_gradients=[None if each is None else each * sign for each, sign in of_upstreams],
        )

    def drew_random_numbers(self) -> bool:
        return self.inner.drew_random_numbers()

    def _signs(self, request: Request, outputs: Sequence[Array]) -> list[Array] | None:
        """A factor for each element of each output, or None if there is nothing to turn."""
        raise NotImplementedError


class Aligned(_Turned):
    """It takes the signs that the case's graph gives."""

    def __init__(self, inner: Subject, problem: Problem) -> None:
        super().__init__(inner)
        self.problem = Problem(
            problem.case._replace(loss=None), problem.dtype, {name: problem.inputs.get(name) for name in problem.order}
        )

    def _signs(self, request: Request, outputs: Sequence[Array]) -> list[Array] | None:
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


class Anchored(_Turned):
    """With no graph, it keeps the signs that the truth's vectors have at the case's own inputs, in every dtype."""

    def __init__(self, inner: Subject, anchor: Array) -> None:
        super().__init__(inner)
        self.anchor = anchor

    def has_other_signs(self, problem: Problem) -> bool:
        request = Request.for_outputs(problem)
        return bool(self._signs(request, self.inner.run(request).outputs))

    def _signs(self, request: Request, outputs: Sequence[Array]) -> list[Array] | None:
        if not (factors := factors_among(outputs)):
            return None
        vectors = outputs[factors.vectors]
        # At other inputs any weights will do, if no pattern is at right angles to them.
        weights = np.sin(np.arange(1, vectors.shape[-2] + 1))[:, None] / (2 * vectors.shape[-2])
        weights = weights + (self.anchor if self.anchor.shape == vectors.shape else 0)
        keys = np.where((weights * vectors).sum(-2) < 0, -1, 1)
        signs = [np.ones(each.shape, int) for each in outputs]
        signs[factors.vectors] *= keys[..., None, :]
        if factors.rows is not None:
            count = min(keys.shape[-1], outputs[factors.rows].shape[-2])
            signs[factors.rows][..., :count, :] *= keys[..., :count, None]
        return signs if (keys < 0).any() else None
