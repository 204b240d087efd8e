"""A PyTorch function, `autograd.Function` or module, or the case's graph on PyTorch's own operators."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from gaudit.records.calls import CallList
from gaudit.records.case import Case, SubjectSpec
from gaudit.records.dtypes import Array
from gaudit.records.errors import GauditError, SubjectError, Unsupported
from gaudit.subjects import frameworks
from gaudit.subjects.forward_mode import ForwardMode
from gaudit.subjects.protocol import Given, Request, Response, Subject
from gaudit.subjects.torch_rounding import Disturbed, Rehearsal, Widened
from gaudit.subjects.torch_targets import Target, Tensors, open_target
from gaudit.subjects.torch_tensors import Lender, to_array, to_tensor, torch_dtype
from gaudit.subjects.user_code import reseed, users_frames

_LACKS = re.compile(
    r"not implemented for '\w+'|[Ll]ow precision dtypes not supported|with arguments from the '\w+' backend"
    r"|forward AD|forward mode AD|does not currently support double backward|No working C\+\+ compiler"
)
_GRAPH_LACKS = re.compile(r"derivative for .* is not implemented|is not differentiable with respect to argument")
_WRITES_TO_ZERO_STRIDE = "refers to a single memory location"
_WRONG_SHAPE = re.compile(r"Function (\S+) returned an invalid gradient at index (\d+) - got \[([\d, ]*)\]")
_MOST_COMPILATIONS = 64  # Past its limit, torch.compile runs eagerly and hardly says so.


class TorchSubject(Subject):
    def __init__(self, spec: SubjectSpec, case: Case, calls: CallList | None) -> None:
        self.case = case
        self.is_reference = spec is case.reference
        self.runs_graph = spec.target is None
        self.device = _find_device(case)
        self.target = (
            _graph_target(spec, calls, self.device) if self.runs_graph else open_target(spec, case, self.device)
        )
        self.forward_mode = ForwardMode(self._product)

    def parameters(self) -> dict[str, Array]:
        return {name: to_array(tensor) for name, tensor in self.target.parameters().items()}

    def run(self, request: Request) -> Response:
        with _settings(self.device, request.threads):
            try:
                return self._run(request)
            except SubjectError as error:
                if _WRITES_TO_ZERO_STRIDE not in error.message:
                    raise
            return self._run(_without_zero_strides(request))  # So that the write is reported as one.

    def _run(self, request: Request) -> Response:
        dtype = torch_dtype(self.case.dtype or "float64")
        if request.disturbance:
            self._run_once(request, rehearsal := Rehearsal(dtype))
            return self._run_once(request, Disturbed(rehearsal, request.disturbance))
        if request.mode != "forward" or request.upstream is None:
            return self._run_once(request, Widened(dtype) if self.is_reference else nullcontext())
        if request.second_upstream is not None:
            raise Unsupported("second order is not checked in forward mode")
        return self.forward_mode.add_gradients(request, self._run(request._replace(upstream=None)))

    def _run_once(self, request: Request, arithmetic: AbstractContextManager[object]) -> Response:
        inputs: dict[str, torch.Tensor | None] = {}
        lender, leaves = Lender(self.device), {}
        for name, given in request.inputs.items():
            if given and name in request.wrt:
                inputs[name], leaves[name] = lender.lend_tracked(name, given)
            else:
                inputs[name] = given and lender.lend(name, given)[0]
        with self._guard(), arithmetic:
            outputs = self._call(request, inputs)
        arrays = [to_array(output) for output in outputs]  # At once, since the backward pass may reuse them.
        if request.upstream is None:
            return Response(arrays, mutated=lender.mutated())

        twice = request.second_upstream is not None
        lend_upstream = lender.lend_tracked if twice else lender.lend
        fed = {
            at: lend_upstream("upstream", given, outputs[at])
            for at in frameworks.audited_positions(request, [array.shape for array in arrays])
            if outputs[at].requires_grad and (given := request.upstream[at])
        }
        try:
            with self._guard(), arithmetic:
                found = _pull_back([(outputs[at], fed[at][0]) for at in fed], list(leaves.values()), twice)
        except SubjectError as error:
            if not (culprit := _wrong_shape(error.message, outputs, leaves)):
                raise
            return frameworks.refused_gradient(request, arrays, *culprit)
        gradients = dict(zip(leaves, found, strict=True))
        # A kernel owes a frozen parameter no gradient.
        excused = [name for name in leaves if name in self.target.frozen and gradients[name] is None]
        computed = {name: np.zeros(leaves[name].shape, bool) for name in excused}
        response = Response(arrays, dict(zip(leaves, _to_arrays(found), strict=True)), computed=computed)

        if request.second_upstream is not None:
            pairs = [
                (gradient, to_tensor(given, gradient.dtype, gradient.device))
                for name, given in request.second_upstream.items()
                if (gradient := gradients.get(name)) is not None and gradient.requires_grad
            ]
            with self._guard(), arithmetic:
                found = _pull_back(pairs, [*leaves.values(), *(leaf for _, leaf in fed.values())], False)
            second = _to_arrays(found)
            by_output = dict(zip(fed, second[len(leaves) :], strict=True))
            response = response._replace(
                second_gradients=dict(zip(leaves, second, strict=False)),
                second_upstream_gradients=[by_output.get(at) for at in range(len(request.upstream))],
            )
        return response._replace(mutated=lender.mutated())

    def _product(self, request: Request, name: str, tangent: Array) -> list[Array | None]:
        inputs = {
            each: given and to_tensor(given, torch_dtype(given.dtype), self.device)
            for each, given in _without_zero_strides(request).inputs.items()
        }
        primal = inputs[name]
        assert primal is not None
        with self._guard(), forward_ad.dual_level():
            inputs[name] = forward_ad.make_dual(primal, primal.new_tensor(tangent))
            outputs = self._call(request, inputs)
            return _to_arrays([forward_ad.unpack_dual(output).tangent for output in outputs])

    def _call(self, request: Request, inputs: Tensors) -> list[torch.Tensor]:
        dtype = torch_dtype(frameworks.working_dtype(request, self.case))
        positional, keywords = self.target.arrange(inputs, dtype, frameworks.is_widened(request, self.case))
        if not self.runs_graph:
            reseed(self.case.seed)
        function = self._compiled if request.mode == "compiled" else self.target.function
        return frameworks.flatten_outputs(function(*positional, **keywords), torch.Tensor, _as_tensor)

    @cached_property
    def _compiled(self) -> Callable[..., Any]:
        function = self.target.function

        def call(*positional: Any, **keywords: Any) -> Any:
            return function(*positional, **keywords)

        torch.compiler.reset()  # Earlier cases count against the limit on compilations too.
        # With `fallback_random`, dropout draws the mask that it draws when run eagerly.
        compiled = torch.compile(call, dynamic=False, options={"fallback_random": True})
        limit: Callable[..., Any] = torch._dynamo.config.patch(cache_size_limit=_MOST_COMPILATIONS)(compiled)
        return limit

    @contextmanager
    def _guard(self) -> Iterator[None]:
        """Tell what PyTorch lacks from what went wrong."""
        try:
            with users_frames():
                yield
        except SubjectError as error:
            reason = str(error.__cause__ or error)
            lacks = _LACKS.search(reason) or (self.runs_graph and _GRAPH_LACKS.search(reason))
            if not lacks or self.is_reference or self.case.expect.error:
                raise
            raise Unsupported(f"PyTorch cannot run this: {reason.strip().splitlines()[0]}", error.location) from error


def _graph_target(spec: SubjectSpec, calls: CallList | None, device: torch.device) -> Target:
    from gaudit.subjects.torch_functions import GraphTarget

    return GraphTarget(frameworks.graph_to_run(spec, calls), device)


def _find_device(case: Case) -> torch.device:
    try:
        probe = torch.zeros((), device=case.device or "cpu")
        probe.item()  # The meta device holds no values.
        return probe.device
    except (RuntimeError, AssertionError, ImportError) as error:
        message = f"PyTorch cannot use the device '{case.device}': {str(error).strip().splitlines()[0]}"
        raise GauditError(message, case.places.get("device")) from None


@contextmanager
def _settings(device: torch.device, threads: int | None) -> Iterator[None]:
    """Set what a call needs, whatever the caller's own settings, and put those back."""
    with ExitStack() as stack:
        if torch.is_inference_mode_enabled():
            stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        if threads:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
        if device.type == "cuda":  # TF32 keeps 11 of float32's 24 bits, and the bound counts on sums in float32.
            matmul = torch.backends.cuda.matmul
            for owner, switch in (
                (torch.backends.cudnn, "allow_tf32"),
                (matmul, "allow_tf32"),
                (matmul, "allow_fp16_reduced_precision_reduction"),
                (matmul, "allow_bf16_reduced_precision_reduction"),
            ):
                with suppress(RuntimeError):  # It cannot be read once `fp32_precision` has been set.
                    stack.callback(setattr, owner, switch, getattr(owner, switch))
                setattr(owner, switch, False)
        yield


def _pull_back(
    fed: Sequence[tuple[torch.Tensor, torch.Tensor]], leaves: Sequence[torch.Tensor], keep_graph: bool
) -> Sequence[torch.Tensor | None]:
    if not (fed and leaves):
        return [None] * len(leaves)
    outputs, upstreams = zip(*fed, strict=True)
    return torch.autograd.grad(outputs, leaves, upstreams, create_graph=keep_graph, allow_unused=True)


def _wrong_shape(message: str, outputs: Sequence[torch.Tensor], leaves: Tensors) -> tuple[str, tuple[int, ...]] | None:
    """Where autograd refused a gradient for its shape, return the one input that it was meant for, and the shape."""
    if not (match := _WRONG_SHAPE.search(message)):
        return None
    index, shape = int(match[2]), frameworks.shape_in(match[3])
    refusing = [node for node in _nodes_behind([output.grad_fn for output in outputs]) if node.name() == match[1]]
    behind = _nodes_behind([edge[0] for node in refusing for edge in node.next_functions[index : index + 1]])
    reached = {id(node.variable) for node in behind if hasattr(node, "variable")}
    names = [name for name, leaf in leaves.items() if leaf is not None and id(leaf) in reached and leaf.shape != shape]
    return (names[0], shape) if len(names) == 1 else None


def _nodes_behind(pending: list[Any]) -> set[Any]:
    found = set()
    while pending:
        if (node := pending.pop()) is not None and node not in found:
            found.add(node)
            pending.extend(earlier for earlier, _ in node.next_functions)
    return found


def _without_zero_strides(request: Request) -> Request:
    def filled(given: Given | None) -> Given | None:
        return given._replace(layout="contiguous") if given and given.layout == "broadcast" else given

    inputs = {name: filled(given) for name, given in request.inputs.items()}
    return request._replace(inputs=inputs, upstream=request.upstream and [*map(filled, request.upstream)])


def _to_arrays(tensors: Sequence[torch.Tensor | None]) -> list[Array | None]:
    return [None if tensor is None else to_array(tensor) for tensor in tensors]


def _as_tensor(number: float) -> torch.Tensor:
    return torch.tensor(number, dtype=torch.float64 if isinstance(number, float) else None)
