"""The user's code with the case's `loss` after it. The code gets the loss's gradient as its upstream."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager

import numpy as np

from gaudit.engine import Tensor, as_tensor
from gaudit.expressions import names_read
from gaudit.problems.problem import Problem
from gaudit.problems.recording import Recording
from gaudit.records.case import Case
from gaudit.records.dtypes import Array, Shape, round_to
from gaudit.records.pairs import is_complex
from gaudit.records.tensors import to_numpy
from gaudit.subjects.protocol import (
    Given,
    Layer,
    LossOutOfRange,
    Request,
    Response,
    Subject,
    Wrapper,
    check_outputs,
    default_names,
)
from gaudit.subjects.wrappers.aliases import total
from gaudit.subjects.wrappers.loss import Loss


class WithLoss(Wrapper):
    """`shapes` names the outputs that the code must give, and `reads` the inputs that the case's graph reads."""

    def __init__(
        self,
        inner: Subject,
        case: Case,
        shapes: Mapping[str, Shape] | None = None,
        reads: Collection[str] | None = None,
    ) -> None:
        super().__init__(inner)
        self.case, self.shapes = case, shapes
        self.labels = _labels(inner, case, reads)

    def record(self, problem: Problem) -> Recording:
        """Record the loss alone, which shows the inputs that it uses as indices or conditions."""
        return _Run(self, Request.for_outputs(problem)).loss.recording

    def run(self, request: Request) -> Response:
        return _Run(self, request).response()

    def layers(self, request: Request) -> AbstractContextManager[Sequence[Layer]]:
        inputs = {name: given for name, given in request.inputs.items() if name not in self.labels}
        return self.inner.layers(
            request._replace(inputs=inputs, wrt=[name for name in request.wrt if name in inputs], upstream=None)
        )

    def by_autograd(self, problem: Problem) -> Subject | None:
        inputs = {name: problem.inputs.get(name) for name in problem.order if name not in self.labels}
        return super().by_autograd(Problem(problem.case._replace(wrt=None), problem.dtype, inputs))


class _Run:
    """One request: a forward pass of the code, and then one backward pass, or two for second order."""

    def __init__(self, subject: WithLoss, request: Request) -> None:
        self.inner, self.case, self.request = subject.inner, subject.case, request
        inputs = {name: given for name, given in request.inputs.items() if name not in subject.labels}
        wrt = [name for name in request.wrt if name in inputs]
        aliases = {name: first for name, first in request.aliases.items() if name in inputs and first in inputs}
        inputs = {
            name: given and given._replace(is_spare=False) for name, given in inputs.items()
        }  # The loss reads them.
        self.forward = request._replace(inputs=inputs, wrt=wrt, upstream=None, second_upstream=None, aliases=aliases)
        self.mutated: list[str] = []

        first = self._ask(self.forward)
        self.dtypes = first.dtypes
        self.loss = Loss(subject.case, request.inputs, _named(first, subject.shapes))

    def response(self) -> Response:
        values = list(self.loss.values(self.loss.results).values())
        backward = Response(()) if self.request.upstream is None else self._backward(self.request.upstream)
        return backward._replace(
            outputs=values,
            mutated=list(dict.fromkeys(self.mutated)),
            dtypes=self.dtypes,
            constant=(),
            complex=[at for at, each in enumerate(self.loss.results.values()) if is_complex(each.shape)],
        )

    def _backward(self, stated: Sequence[Given | None]) -> Response:
        loss, weights = self.loss, self.request.second_upstream
        upstreams = {at: loss.graph.input("upstream", given.values) for at, given in enumerate(stated) if given}
        results = list(loss.results.values())
        leaves = [*loss.outputs.values(), *(loss.inputs[name] for name in self.request.wrt)]
        gradients = loss.pull_back([(results[at], upstream) for at, upstream in upstreams.items()], leaves)
        first = self._chain(loss.values(gradients), weights)
        if weights is None:
            return first

        # `first` covers second order within the code's backward pass. The rest goes through the loss's own gradients:
        # the direct ones, and those that the code got as its upstream.
        weight_of: dict[Tensor, Array | None] = {loss.inputs[name]: given.values for name, given in weights.items()}
        weight_of.update(zip(loss.outputs.values(), first.second_upstream_gradients, strict=False))
        weighted = {leaf: as_tensor(weight) for leaf, weight in weight_of.items() if weight is not None}
        seeds = [(gradient, weighted[leaf]) for leaf, gradient in gradients.items() if leaf in weighted]
        second = loss.values(loss.pull_back(seeds, [*leaves, *upstreams.values()]))
        through_loss = self._chain(second).gradients
        of_inputs = {name: total(first.second_gradients.get(name), through_loss[name]) for name in self.request.wrt}
        of_upstreams = [second.get(upstreams[at]) if at in upstreams else None for at in range(len(stated))]
        return first._replace(second_gradients=of_inputs, second_upstream_gradients=of_upstreams)

    def _chain(self, gradients: Mapping[Tensor, Array], weights: Mapping[str, Given] | None = None) -> Response:
        """Pull the gradients of the outputs back through the code, and add the direct ones of the inputs."""
        upstream = [self._as_upstream(gradients.get(output), output.shape) for output in self.loss.outputs.values()]
        response = Response(())
        if self.forward.wrt and any(upstream):
            own_weights = weights and {name: given for name, given in weights.items() if name in self.forward.wrt}
            response = self._ask(self.forward._replace(upstream=upstream, second_upstream=own_weights))
            self._check_loss_survives(upstream, response)
        totals = {
            name: total(response.gradients.get(name), gradients.get(self.loss.inputs[name]))
            for name in self.request.wrt
        }
        return response._replace(gradients=totals)

    def _check_loss_survives(self, upstream: Sequence[Given | None], response: Response) -> None:
        """An output may rightly round to 0, where `log` has a pole. Only a graph can put that down to the dtype."""
        fed = [given for given in upstream if given]
        if self.case.graph or self.case.onnx or fed[0].dtype == "float64":
            return
        is_spoilt = not _are_finite(given.values for given in fed) and not _are_finite(response.gradients.values())
        if is_spoilt and _are_finite(response.outputs):
            message = f"the gradient of the loss is not finite in {fed[0].dtype} at the subject's output"
            raise LossOutOfRange(message, self.case.places.get("loss"), "add a 'graph', or use a wider dtype")

    def _as_upstream(self, gradient: Array | None, shape: Shape) -> Given | None:
        like = next(filter(None, self.request.upstream or ()), None)
        if gradient is None or like is None:
            return None
        return like._replace(values=np.asarray(round_to(gradient, like.dtype)), is_complex=is_complex(shape))

    def _ask(self, request: Request) -> Response:
        response = self.inner.run(request)
        self.mutated += response.mutated
        return response


def _labels(inner: Subject, case: Case, graph_reads: Collection[str] | None) -> set[str]:
    """Return the inputs that are for the loss alone, and so do not go to the code."""
    signature, parameters = inner.signature, inner.parameters()
    inputs = [name for name in case.inputs if name not in parameters]
    read = names_read(case.loss)
    unnamed = [name for name in inputs if name in read and not (signature and name in signature.names)]
    if graph_reads is not None:
        return set(unnamed).difference(graph_reads)
    if signature is None:  # A program picks its inputs by name, so one too many does no harm.
        return set()
    # A function may call its inputs by other names: the first of these fill the places that would stay empty.
    required = [name for name in signature.required if name not in case.args]
    placed = [name for name in inputs if name not in unnamed and name not in signature.keyword_only]
    vacancies = (len(required) if signature.names else 1) - len(placed)
    return set(unnamed[max(vacancies, 0) :])


def _named(response: Response, shapes: Mapping[str, Shape] | None) -> dict[str, Array]:
    """Name the outputs. Their shapes are checked here, as the loss might hide a wrong one by broadcasting."""
    outputs = response.natural_outputs
    if shapes is None:
        return dict(zip(default_names(len(outputs)), outputs, strict=True))
    check_outputs(response, list(shapes), shapes)
    return dict(zip(shapes, outputs, strict=True))


def _are_finite(arrays: Iterable[Array | None]) -> bool:
    return all(np.isfinite(to_numpy(array)).all() for array in arrays if array is not None)
