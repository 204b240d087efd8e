"""An ONNX model that takes the inputs and `upstream`, and gives `NAME_grad` for each."""

import re
from collections.abc import Mapping, Sequence

from gaudit.engine import Graph, Tensor, as_tensor
from gaudit.onnx_import import ModelInput, load_model, record_model
from gaudit.records.case import Case, SubjectSpec
from gaudit.records.dtypes import Shape
from gaudit.records.errors import GauditError, did_you_mean
from gaudit.subjects import Forward
from gaudit.subjects.on_engine.backward_only import BackwardOnly, Operands

_SUFFIX = "_grad"


class GradientGraphSubject(BackwardOnly):
    """With several outputs it takes `upstream_0`, `upstream_1` and so on. It may take `output` in the same way."""

    def __init__(self, spec: SubjectSpec, case: Case, forward: Forward | None) -> None:
        self.model = load_model(spec.folder / str(spec.target))
        uses_output = any(re.fullmatch(r"output(_\d+)?", each.name) for each in self.model.inputs)
        super().__init__("gradient graph", forward, uses_output)
        # The gradient of a loss needs no upstream.
        self.is_of_loss = bool(case.loss) and "upstream" not in self.model.dtypes
        self.seed = case.seed
        self.location = spec.location

    def state(self, operands: Operands, wrt: Sequence[str]) -> dict[str, Tensor | None]:
        inputs, upstreams, outputs = operands
        self._check_outputs([name + _SUFFIX for name in inputs])
        # The case's values come last: a weight that both models hold is the one being varied.
        offered = {
            **{name: as_tensor(values) for name, values in self.model.initializers.items() if inputs.get(name) is None},
            **_numbered("upstream", upstreams),
            **_numbered("output", outputs),
            **{name: tensor for name, tensor in inputs.items() if tensor is not None},
        }
        for declared in self.model.inputs:
            self._check_input(declared, offered)
        graph = upstreams[0].graph if upstreams else None
        first = len(graph.nodes) if graph else 0
        results = record_model(self.model.giving([name + _SUFFIX for name in wrt]), offered, graph, seed=self.seed)
        if graph:
            self._leave_wide(graph, first)
        if self.is_of_loss and upstreams and upstreams[0].size == 1:
            results = {name: each * upstreams[0].reshape(()) for name, each in results.items()}
        return {name: results.get(name + _SUFFIX) for name in wrt}

    def _leave_wide(self, graph: Graph, first: int) -> None:
        """What the model casts to a wider type than its narrowest is not rounded to the case's dtype."""
        narrowest = self.model.narrowest_float
        graph.stored = {at: dtype for at, dtype in graph.stored.items() if at < first or dtype == narrowest}

    def _check_outputs(self, valid: Sequence[str]) -> None:
        # Further outputs do no harm, but a misspelt gradient would be taken for an absent one.
        for name in [name for name in self.model.outputs if name.endswith(_SUFFIX)] or self.model.outputs:
            if name not in valid:
                message = f"the gradient graph gives '{name}', which is not an input's name followed by '{_SUFFIX}'"
                raise GauditError(message, self.location, did_you_mean(name, valid))

    def _check_input(self, declared: ModelInput, offered: Mapping[str, Tensor]) -> None:
        name, _, dims = declared
        if name not in offered:
            message = f"the gradient graph takes '{name}', which is neither an input of the case nor its upstream"
            raise GauditError(message, self.location, did_you_mean(name, offered))
        shape = offered[name].shape
        if dims is not None and not _fits(shape, dims):
            message = f"the gradient graph takes '{name}' with shape {list(dims)}, but the case's is {list(shape)}"
            raise GauditError(message, self.location)


def _fits(shape: Shape, dims: Sequence[int | str | None]) -> bool:
    """A dynamic axis takes any size."""
    pairs = zip(dims, shape, strict=False)
    return len(dims) == len(shape) and all(dim == size for dim, size in pairs if isinstance(dim, int))


def _numbered(name: str, tensors: Sequence[Tensor]) -> dict[str, Tensor]:
    if len(tensors) == 1:
        return {name: tensors[0]}
    return {f"{name}_{position}": tensor for position, tensor in enumerate(tensors)}
