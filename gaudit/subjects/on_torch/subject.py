"""A PyTorch function, `autograd.Function` or module, or the case's graph on PyTorch's own operators."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from copy import copy
from functools import cached_property, partial
from typing import Any

import torch
from torch.autograd import forward_ad

from gaudit.problems.problem import Problem
from gaudit.records.calls import CallList
from gaudit.records.case import Case, SubjectSpec
from gaudit.records.dtypes import Array
from gaudit.records.errors import GauditError, SubjectError, Unsupported
from gaudit.records.generators import has_drawn_since, reseed
from gaudit.subjects.in_python import python_calls
from gaudit.subjects.in_python.device_faults import device_faults
from gaudit.subjects.in_python.nests import input_name
from gaudit.subjects.in_python.user_code import users_frames
from gaudit.subjects.on_torch.allocations import Allocations, KeptUntouched
from gaudit.subjects.on_torch.custom import as_written, by_autograd, intercepted
from gaudit.subjects.on_torch.device import Placement, as_current, find_device, placement_for, running_on
from gaudit.subjects.on_torch.layers import recording
from gaudit.subjects.on_torch.passes import Passes
from gaudit.subjects.on_torch.targets import AutogradTarget, Target, Tensors, open_target
from gaudit.subjects.on_torch.tensors import is_inexact, to_array, to_arrays, to_tensor, torch_dtype, with_parts
from gaudit.subjects.on_torch.vmap import run_in_a_batch
from gaudit.subjects.on_torch.widening import Widened
from gaudit.subjects.protocol import Given, Layer, Request, Response, Subject
from gaudit.subjects.wrappers.forward_mode import ForwardMode
from gaudit.subjects.wrappers.natural_form import in_natural_form, naturally

_LACKS_A_KERNEL = re.compile(
    r"not implemented for '\w+'|[Ll]ow precision dtypes not supported|with arguments from the '\w+' backend"
    r"|of float, double, cfloat or cdouble types|must be either float or double dtype"
)
_LACKS = re.compile(r"forward AD|forward mode AD|does not currently support double backward|No working C\+\+ compiler")
_LACKS_A_DERIVATIVE = re.compile(r"derivative for .* is not implemented|is not differentiable with respect to argument")
_CANNOT_BE_MAPPED = re.compile(r"vmap|functorch transforms|Batching rule|torch\.func|Tensor that doesn't have storage")
_WRITES_TO_ZERO_STRIDE = "refers to a single memory location"
_MOST_COMPILATIONS = 64  # Past its limit, torch.compile runs eagerly and hardly says so.


class TorchSubject(Subject):
    can_stay_wide = True
    ways = ("calls", "frozen", "aliases", "far-strided")
    leaves_out_backward = False  # Whether autograd takes the place of each hand-written backward pass.

    def __init__(self, spec: SubjectSpec, case: Case, calls: CallList | None) -> None:
        self.case = case
        self.is_reference = spec is case.reference
        self.runs_graph = spec.target is None
        self.device = find_device(case)
        if self.runs_graph:
            self.target = _graph_target(spec, calls)
        else:
            with as_current(self.device):
                self.target = open_target(spec, case)
        self.signature = self.target.signature
        self.forward_mode = ForwardMode(self._product)
        self._guarded: set[tuple[bool, ...]] = set()

    def parameters(self) -> dict[str, Array]:
        return {input_name(path): _in_numpy(tensor) for path, tensor in self.target.state.inputs.items()}

    def paths(self) -> dict[str, str]:
        return {input_name(path): path for path in self.target.state.inputs}

    def ties(self) -> dict[str, str]:
        return self.target.state.ties

    @contextmanager
    def layers(self, request: Request) -> Iterator[Sequence[Layer]]:
        request = naturally(request)
        with (
            running_on(self._placement(request).device, request.threads, self.case.compute),
            self._passes(request) as run,
        ):
            with recording(self.target.state.layers) as found:
                run()
            # A lone function is the subject itself.
            yield () if isinstance(self.target, AutogradTarget) else found

    def by_autograd(self, problem: Problem) -> "TorchSubject | None":
        seen = []

        def see(owner: type, context: Any, arguments: tuple[Any, ...]) -> Any:
            seen.append(owner)
            return as_written(owner, context, arguments)

        with suppress(GauditError), intercepted(see):
            if not self.runs_graph:
                self.run(Request.for_outputs(problem))
        if not seen:
            return None
        other = copy(self)
        other.is_reference = other.leaves_out_backward = True
        return other

    @in_natural_form
    def run(self, request: Request) -> Response:
        with device_faults(), running_on(self._placement(request).device, request.threads, self.case.compute):
            self._require_far_rows_untouched(request)
            try:
                return self._run(request)
            except SubjectError as error:
                if _WRITES_TO_ZERO_STRIDE not in error.message:
                    raise
            return self._run(_without_zero_strides(request))  # So that the write is reported as one.

    def _require_far_rows_untouched(self, request: Request) -> None:
        """Try each kind of call once under a guard. Its result is not used, as operators work otherwise under that."""
        givens = (*request.inputs.values(), *(request.upstream or ()))
        far = tuple(bool(given and given.layout == "far-strided") for given in givens)
        if any(far) and far not in self._guarded:
            with suppress(SubjectError), KeptUntouched():  # type: ignore[no-untyped-call]
                self._run(request._replace(tape=None))
            self._guarded.add(far)

    def _run(self, request: Request) -> Response:
        if request.mode == "forward" and request.upstream is not None:
            return self.forward_mode.add_gradients(request, self._run(request._replace(upstream=None)))
        if request.mode == "vmap":
            return self._in_a_batch(request)
        with self._passes(request) as run:
            return run()

    @contextmanager
    def _passes(self, request: Request) -> Iterator[Callable[[], Response]]:
        is_wide = request.stays_wide or (
            self.is_reference and python_calls.working_dtype(request, self.case) == "float64"
        )
        arithmetic = Widened(torch_dtype(self.case.real_dtype)) if is_wide else None
        if request.tape and request.second_upstream is None:
            passes, target = request.tape[0], self.target
            passes.request = request._replace(tape=None)
        else:
            passes, target = Passes(request, self._placement(request), partial(self._guard, arithmetic)), self.target
        held = {
            name: tensor
            for name in request.inputs
            if (tensor := target.state.parameters.get(target.paths.get(name, ""))) is not None
        }
        with self._holding(request, passes.inputs), ExitStack() as stack:
            for name in held.keys() & request.frozen:
                stack.callback(held[name].requires_grad_, held[name].requires_grad)
                held[name].requires_grad_(False)
            self._reseed()
            yield partial(passes.run, partial(self._call, request), held, target.state)
        if passes.kept and request.tape is not None:
            request.tape[:] = [passes]

    def _holding(self, request: Request, inputs: Tensors) -> AbstractContextManager[None]:
        """Tensors that are no inputs are rounded to the case's type first, so that a wider run has the same values."""
        dtype, stated = (
            torch_dtype(name) for name in (python_calls.working_dtype(request, self.case), self.case.real_dtype)
        )
        device = self._placement(request).device

        def convert(tensor: torch.Tensor) -> torch.Tensor:
            if not is_inexact(tensor) or (self.case.keeps_dtypes and dtype == stated):
                return tensor if self.case.keeps_dtypes and device.type != "cpu" else tensor.to(device)
            rounded = tensor if self.case.keeps_dtypes else tensor.to(with_parts(tensor.dtype, stated))
            return rounded.to(device).to(with_parts(tensor.dtype, dtype))

        paths = self.target.paths
        values = {paths[name]: tensor for name, tensor in inputs.items() if name in paths and tensor is not None}
        return self.target.state.holding(values, convert)

    def _plain_inputs(self, request: Request) -> dict[str, torch.Tensor | None]:
        place = self._placement(request).of
        return {
            name: given and to_tensor(given, torch_dtype(given.dtype), place(name))
            for name, given in _without_zero_strides(request).inputs.items()
        }

    def _in_a_batch(self, request: Request) -> Response:
        inputs = self._plain_inputs(request)
        self._reseed()
        try:
            with self._holding(request, inputs), self._guard():
                return run_in_a_batch(
                    request, inputs, self._placement(request), self.target, partial(self._call, request)
                )
        except SubjectError as error:
            if not _CANNOT_BE_MAPPED.search(error.message):
                raise
            raise Unsupported(f"PyTorch cannot run this under vmap: {error.message}", error.location) from error

    def _product(self, request: Request, name: str, tangent: Array) -> list[Array | None]:
        inputs = self._plain_inputs(request)
        self._reseed()
        primal = inputs[name]
        assert primal is not None
        with self._holding(request, inputs), self._guard(), forward_ad.dual_level():
            inputs[name] = forward_ad.make_dual(
                primal, torch.tensor(tangent, dtype=primal.dtype, device="cpu").to(primal.device)
            )
            with self.target.state.replacing(self.target.paths.get(name), inputs[name]):
                outputs = self._call(request, inputs)
            return to_arrays([forward_ad.unpack_dual(output).tangent for output in outputs])

    def drew_random_numbers(self) -> bool:
        return not self.runs_graph and has_drawn_since(self.case.seed)

    @contextmanager
    def allocations(self, tell: Callable[[int], object]) -> Iterator[None]:
        with super().allocations(tell), Allocations(tell):  # A kernel may compute in NumPy.
            yield

    def _reseed(self) -> None:
        if not self.runs_graph:
            reseed(self.case.seed)

    def _placement(self, request: Request) -> Placement:
        return placement_for(request, self.case, self.device, self.is_reference)

    def _call(self, request: Request, inputs: Tensors) -> list[torch.Tensor]:
        dtype = torch_dtype(python_calls.working_dtype(request, self.case))
        device = self._placement(request).device
        positional, keywords = self.target.arrange(inputs, dtype, python_calls.is_widened(request, self.case), device)
        function = self._compiled if request.mode == "compiled" else self.target.function
        narrowing = torch.autocast(device.type, torch.bfloat16) if request.mode == "autocast" else nullcontext()
        with narrowing, intercepted(by_autograd) if self.leaves_out_backward else nullcontext():
            return python_calls.flatten_outputs(function(*positional, **keywords), torch.Tensor, _as_tensor)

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
    def _guard(
        self, arithmetic: AbstractContextManager[object] | None = None, is_backward: bool = False
    ) -> Iterator[None]:
        """Tell what PyTorch lacks from what went wrong. A backward pass must take the dtype that its forward took."""
        try:
            with users_frames(), arithmetic or nullcontext():
                yield
        except SubjectError as error:
            reason = str(error.__cause__ or error)
            lacks_a_kernel = (self.runs_graph or not is_backward) and _LACKS_A_KERNEL.search(reason)
            lacks = lacks_a_kernel or _LACKS.search(reason) or _LACKS_A_DERIVATIVE.search(reason)
            if not lacks or self.is_reference or self.case.expect.error:
                raise
            raise Unsupported(f"PyTorch cannot run this: {reason.strip().splitlines()[0]}", error.location) from error


def _in_numpy(parameter: torch.Tensor) -> Array:
    """A float32 parameter is not copied, and not widened yet."""
    is_shared = parameter.dtype is torch.float32 and parameter.layout is torch.strided
    return parameter.numpy(force=True) if is_shared else to_array(parameter)


def _graph_target(spec: SubjectSpec, calls: CallList | None) -> Target:
    from gaudit.subjects.on_torch.functions import GraphTarget

    return GraphTarget(python_calls.graph_to_run(spec, calls))


def _without_zero_strides(request: Request) -> Request:
    def filled(given: Given | None) -> Given | None:
        return given._replace(layout="contiguous") if given and given.layout == "broadcast" else given

    inputs = {name: filled(given) for name, given in request.inputs.items()}
    return request._replace(inputs=inputs, upstream=request.upstream and [*map(filled, request.upstream)])


def _as_tensor(number: complex) -> torch.Tensor:
    return torch.tensor(
        number,
        dtype=None if isinstance(number, int) else torch.float64 if isinstance(number, float) else torch.complex128,
    )
