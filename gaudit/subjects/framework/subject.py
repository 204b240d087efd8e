"""The case's graph on a Python framework that one file describes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gaudit.problems.tensors import lay_out
from gaudit.records.calls import CallList
from gaudit.records.case import Case, SubjectSpec
from gaudit.records.dtypes import Array
from gaudit.records.errors import SubjectError, Unsupported
from gaudit.subjects.framework.file import framework_in
from gaudit.subjects.in_python import python_calls
from gaudit.subjects.in_python.device_faults import device_faults
from gaudit.subjects.in_python.user_code import load_module, own_traceback
from gaudit.subjects.protocol import Given, Request, Response, Subject
from gaudit.subjects.tables.graph_runner import GraphRunner
from gaudit.subjects.wrappers.natural_form import in_natural_form


class FrameworkSubject(Subject):
    sets_threads = False
    ways = ("frozen", "aliases")  # One vjp runs both passes, so no other call can come between them.

    def __init__(self, spec: SubjectSpec, case: Case, calls: CallList | None) -> None:
        self.case = case
        self.file = framework_in(load_module(spec))
        self.graph = GraphRunner(python_calls.graph_to_run(spec, calls), self.file.framework)

    @in_natural_form
    def run(self, request: Request) -> Response:
        if request.mode != "eager":
            raise Unsupported(f"a framework file has no '{request.mode}' mode")
        if request.second_upstream is not None and not self.file.nests:
            raise Unsupported(f"{self.file.name} does not say that its vjp can be nested, with SECOND_ORDER = True")
        try:
            with device_faults():
                return self._run(request)
        except SubjectError as error:
            cause = error.__cause__ or error
            if isinstance(cause, NotImplementedError):
                reason = str(cause).strip().partition("\n")[0] or "it is not implemented"
                raise Unsupported(f"{self.file.name} cannot run this: {reason}", error.location) from error
            error.hint = error.hint or own_traceback(cause)
            raise

    def _run(self, request: Request) -> Response:
        dtype = self.file.dtype_named(python_calls.working_dtype(request, self.case))

        def evaluate(tensors: dict[str, Any]) -> list[Any]:
            return self.graph.run(tensors | {name: tensors[first] for name, first in request.aliases.items()}, dtype)

        outputs = evaluate(self._tensors(request.inputs))
        arrays = [self.file.read(output) for output in outputs]
        response = Response(arrays, dtypes=[self.file.name_of(output.dtype) for output in outputs])
        if request.upstream is None:
            return response
        fed = {
            at: given._replace(dtype=response.dtypes[at])
            for at in python_calls.audited_positions(request, [array.shape for array in arrays])
            if (given := request.upstream[at]) and arrays[at].dtype.kind == given.values.dtype.kind
        }
        if not (fed and request.wrt):
            return response._replace(gradients=dict.fromkeys(request.wrt))
        inputs = self._tensors(request.inputs)  # Afresh, as a framework may keep its record of a run in the tensors.

        def function(*varied: Any) -> list[Any]:
            outputs = evaluate(inputs | dict(zip(request.wrt, varied, strict=True)))
            return [outputs[at] for at in fed]

        gradients = self.file.vjp(function, [inputs[name] for name in request.wrt], [*map(self._tensor, fed.values())])
        response = response._replace(gradients=dict(zip(request.wrt, self._arrays(gradients), strict=True)))
        return response if request.second_upstream is None else self._add_second_order(request, function, fed, response)

    def _add_second_order(
        self, request: Request, function: Callable[..., list[Any]], fed: Mapping[int, Given], response: Response
    ) -> Response:
        count, stated = len(request.wrt), request.second_upstream or {}
        varied = {name: given for name in request.wrt if (given := request.inputs[name])}
        weights = {
            at: self._tensor(stated[name]._replace(dtype=given.dtype))
            for at, (name, given) in enumerate(varied.items())
            if name in stated and response.gradients[name] is not None
        }

        def gradients(*tensors: Any) -> list[Any]:
            found = self.file.vjp(function, list(tensors[:count]), list(tensors[count:]))
            return [found[at] for at in weights]

        tensors = [*map(self._tensor, [*varied.values(), *fed.values()])]
        found = self._arrays(
            self.file.vjp(gradients, tensors, [*weights.values()]) if weights else [None] * len(tensors)
        )
        of_upstreams = dict(zip(fed, found[count:], strict=True))
        return response._replace(
            second_gradients=dict(zip(request.wrt, found[:count], strict=True)),
            second_upstream_gradients=[of_upstreams.get(at) for at in range(len(request.upstream or ()))],
        )

    def _tensors(self, inputs: Mapping[str, Given | None]) -> dict[str, Any]:
        return {name: self._tensor(given) for name, given in inputs.items() if given}

    def _tensor(self, given: Given) -> Any:
        return self.file.tensor(np.asarray(lay_out(given.values, given.values.dtype.name, given.layout)), given.dtype)

    def _arrays(self, tensors: Sequence[Any]) -> list[Array | None]:
        return [None if tensor is None else self.file.read(tensor) for tensor in tensors]
