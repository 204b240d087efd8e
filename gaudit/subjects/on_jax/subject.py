"""A JAX function, with or without `custom_vjp`, or the case's graph on JAX's own operators."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from gaudit.records.calls import CallList
from gaudit.records.case import Case, DtypeArgument, SubjectSpec
from gaudit.records.dtypes import ARITHMETICS, COMPLEX, INEXACT, Array, Shape, numpy_dtype, real_dtype, widen
from gaudit.records.errors import GauditError, SubjectError, Unsupported
from gaudit.records.generators import reseed
from gaudit.records.tensors import LARGE, Tensor
from gaudit.subjects.in_python import python_calls
from gaudit.subjects.in_python.call_orders import Upstream, other_sample, pull_back_in_order
from gaudit.subjects.in_python.device_faults import device_faults
from gaudit.subjects.in_python.nests import map_leaves
from gaudit.subjects.in_python.signatures import Signature
from gaudit.subjects.in_python.user_code import last_own_line, load_target, users_frames
from gaudit.subjects.protocol import Given, Request, Response, Subject
from gaudit.subjects.wrappers.forward_mode import ForwardMode
from gaudit.subjects.wrappers.natural_form import in_natural_form

Arrays: TypeAlias = dict[str, jax.Array]
Fed: TypeAlias = dict[int, jax.Array]  # By position.
Pullback: TypeAlias = Callable[[Upstream], list[jax.Array]]

_LACKS = re.compile(
    r"can't apply forward-mode autodiff|Unsupported dtype|[Dd]ifferentiation rule .* not implemented|[Bb]atching rule"
)
_NEEDS_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)
_WRONG_SHAPE = re.compile(
    r"but (?:at output\[(\d+)\])?.*?bwd rule.*? \w+\[([\d,]*)\] corresponding to.*? \w+\[([\d,]*)\]", re.S
)
_EAGER_PROBES = 8
_QUICK_TO_COMPILE = {"xla_backend_optimization_level": 0}


class _Setting(NamedTuple):
    """What a compiled call depends on, beside the shapes and dtypes of its arrays."""

    names: tuple[str, ...]
    dtype: str
    is_widened: bool
    wrt: tuple[str, ...]
    has_backward: bool


class JaxSubject(Subject):
    sets_threads = False  # JAX fixes their number when it starts.
    ways = ("calls", "frozen", "aliases")

    def __init__(self, spec: SubjectSpec, case: Case, calls: CallList | None) -> None:
        self.case = case
        is_for_jax = (
            not case.subject or case.subject.kind == "jax"
        )  # Else the device has the name of another framework.
        self.device = _find_device(case if is_for_jax else case._replace(device=None))
        self.graph = _graph_runner(spec, calls) if spec.target is None else None
        # With x64, so that the constants of the user's module keep their digits.
        with jax.enable_x64(True), jax.default_device(self.device):
            self.function = load_target(spec)
        self.signature: Signature = Signature.of(self.function)
        self.args = python_calls.keywords_for(spec, case, self.function, case.args) if self.function else {}
        self.jitted = jax.jit(self._evaluate, static_argnums=(0, 1, 2))
        self.quickly_jitted = jax.jit(self._all_passes, static_argnums=(0,), compiler_options=_QUICK_TO_COMPILE)
        self.own_shapes: list[Shape] | None = None
        self.probes, self.can_be_traced = 0, True
        self.forward_mode = ForwardMode(self._product)
        self.latest: tuple[Request, list[jax.Array], Pullback] | None = None  # Tracing costs more than running.
        self.tell: Callable[[int], object] | None = None

    @in_natural_form
    def run(self, request: Request) -> Response:
        wide = self.graph or any(_needs_x64(given) for given in request.inputs.values() if given)
        width = jax.enable_x64(True) if wide else nullcontext()
        precision = nullcontext() if self.case.compute in ARITHMETICS else jax.default_matmul_precision("highest")
        with device_faults(), width, jax.default_device(self.device), precision:
            if request.upstream is None and not request.is_probe and self._would_hang(request):
                raise Unsupported("JAX's SVD never returns from a matrix that holds an infinity")
            if self.tell:
                function, primals = self._close_over(request, request.wrt)
                with suppress(SubjectError), users_frames():  # Code that needs values cannot be traced.
                    self.tell(_largest_array(jax.make_jaxpr(function)(primals).jaxpr))
            if not self._repays_compiling(request):
                return self._run(request)
            with suppress(SubjectError, Unsupported):
                return self._compiled(request)
            response = self._run(request)  # Which raises too, unless it was the tracing that failed.
            self.can_be_traced = False
            return response

    def _would_hang(self, request: Request) -> bool:
        if self.device.platform == "cpu" and any(
            each and np.isinf(each.values).any() for each in request.inputs.values()
        ):
            function, primals = self._close_over(request, request.wrt)
            with suppress(SubjectError, Unsupported), self._guard(request):
                return " svd[" in str(jax.make_jaxpr(function)(primals))
        return False

    def _repays_compiling(self, request: Request) -> bool:
        """Run eagerly, JAX compiles each operator anew for other shapes, and traces each rule anew in every call."""
        shapes = [given.values.shape for given in request.inputs.values() if given]
        is_one_of_many = request.is_probe or request.second_upstream is not None
        self.own_shapes, self.probes = self.own_shapes or shapes, self.probes + is_one_of_many
        is_plain = self.can_be_traced and request.mode == "eager" and request.order == "alone" and not request.aliases
        return is_plain and (shapes != self.own_shapes or (is_one_of_many and self.probes > _EAGER_PROBES))

    def _compiled(self, request: Request) -> Response:
        setting = _Setting(*self._static(request), tuple(request.wrt), request.upstream is not None)
        inputs = {name: _to_jax(given) for name, given in request.inputs.items() if given}
        fed = {at: _to_jax(given) for at, given in enumerate(request.upstream or ()) if given}
        weights = None
        if (stated := request.second_upstream) is not None:
            weights = {at: _to_jax(stated[name]) for at, name in enumerate(request.wrt) if name in stated}
        with self._guard(request):
            outputs, gradients, (by_input, by_output) = self.quickly_jitted(setting, inputs, fed, weights)
            upstreams = dict(zip(by_output, _to_arrays(list(by_output.values())), strict=True))
            return Response(
                _to_arrays(outputs),
                dict(zip(request.wrt, _to_arrays(gradients), strict=False)),
                dict(zip(request.wrt, _to_arrays(by_input), strict=False)),
                [upstreams.get(at) for at in range(len(request.upstream or ()) if weights else 0)],
                dtypes=[output.dtype.name for output in outputs],
            )

    def _all_passes(self, setting: "_Setting", inputs: Arrays, fed: Fed, weights: Fed | None) -> Any:
        """The outputs, the gradients, and those of second order for the inputs and for the upstreams."""

        def forward(primals: list[jax.Array]) -> list[jax.Array]:
            outputs = self._evaluate(*setting[:3], inputs | dict(zip(setting.wrt, primals, strict=True)))
            return [output if at in fed else jax.lax.stop_gradient(output) for at, output in enumerate(outputs)]

        def backward(primals: list[jax.Array], fed: Fed) -> Any:
            outputs, pullback = jax.vjp(forward, primals)
            return _pull(pullback, outputs, fed)[0], outputs

        primals, nothing = [inputs[name] for name in setting.wrt], (list[jax.Array](), Fed())
        if not setting.has_backward:
            return forward(primals), [], nothing
        if not weights:
            return *backward(primals, fed)[::-1], nothing
        gradients, pullback, outputs = jax.vjp(backward, primals, fed, has_aux=True)
        return outputs, gradients, _pull(pullback, gradients, weights)

    @contextmanager
    def allocations(self, tell: Callable[[int], object]) -> Iterator[None]:
        self.tell = tell
        try:
            yield
        finally:
            self.tell = None

    def _run(self, request: Request) -> Response:
        if request.mode == "autocast":
            raise Unsupported("JAX has no autocast")
        if request.mode == "vmap":
            return self._in_a_batch(request)
        if request.upstream is None:
            function, primals = self._close_over(request, request.wrt)
            with self._guard(request):
                outputs = function(primals)
                return Response(_to_arrays(outputs), dtypes=[output.dtype.name for output in outputs])
        if request.mode == "forward":
            return self.forward_mode.add_gradients(request, self._run(request._replace(upstream=None)))
        return self._backward(request, request.upstream)

    def _backward(self, request: Request, upstream: Upstream) -> Response:
        if self.latest is None or not _is_same_call(self.latest[0], request):
            self.latest = python_calls.snapshot(request), *self._linearized(request)
        _, outputs, pullback = self.latest
        arrays, fed = _to_arrays(outputs), _fed(request, outputs, upstream)
        try:
            found = pull_back_in_order(request, pullback, lambda other: self._linearized(other)[1])
            with self._guard(request):
                gradients = list(map(_to_gradient, found)) if request.second_upstream is None else _to_arrays(found)
        except SubjectError as error:
            if not (culprit := _wrong_shape(error.message, request)):
                raise
            return python_calls.refused_gradient(request, arrays, *culprit)
        response = Response(arrays, dict(zip(request.wrt, gradients, strict=True)))
        return response if request.second_upstream is None else self._add_second_order(request, fed, response)

    def _linearized(self, request: Request) -> tuple[list[jax.Array], Pullback]:
        function, primals = self._close_over(request, request.wrt)

        def with_unused_outputs_cut_off(primals: list[jax.Array]) -> list[jax.Array]:
            """A rule then gets symbolic zeros for those, if it has asked for them."""
            pairs = zip_longest(function(primals), request.upstream or ())
            return [output if given else jax.lax.stop_gradient(output) for output, given in pairs if output is not None]

        with self._guard(request):
            outputs, vjp = jax.vjp(with_unused_outputs_cut_off, primals)

        def pullback(upstream: Upstream) -> list[jax.Array]:
            with self._guard(request):
                return list(_pull(vjp, outputs, _fed(request, outputs, upstream))[0])

        return outputs, pullback

    def _in_a_batch(self, request: Request) -> Response:
        """The request is the second of two samples, along the last axis."""
        function, _ = self._close_over(request, request.wrt)

        def batch(given: Given) -> jax.Array:
            return jnp.stack([_to_jax(other_sample(given)), _to_jax(given)], -1)

        def one_sample(primals: list[jax.Array], fed: dict[int, jax.Array]) -> Any:
            if not fed:
                return function(primals), []
            outputs, pullback = jax.vjp(function, primals)
            return outputs, _pull(pullback, outputs, fed)[0]

        primals = [batch(given) for name in request.wrt if (given := request.inputs[name])]
        fed = {at: batch(given) for at, given in enumerate(request.upstream or ()) if given}
        with self._guard(request):
            if request.order == "outside":
                results, pullback = jax.vjp(jax.vmap(function, in_axes=-1, out_axes=-1, axis_size=2), primals)
                found = jax.tree.map(
                    lambda each: jnp.moveaxis(each, -1, 0), (results, _pull(pullback, results, fed)[0])
                )
            else:
                found = jax.vmap(one_sample, in_axes=-1, axis_size=2)(primals, fed)
            outputs, gradients = (_to_arrays([each[1] for each in group]) for group in found)
        return Response(outputs, dict(zip(request.wrt, gradients, strict=False)))

    def _add_second_order(self, request: Request, fed: dict[int, jax.Array], response: Response) -> Response:
        function, primals = self._close_over(request, request.wrt)

        def gradients(primals: list[jax.Array], fed: dict[int, jax.Array]) -> Any:
            outputs, pullback = jax.vjp(function, primals)
            return _pull(pullback, outputs, fed)[0]

        stated = request.second_upstream or {}
        weights = {at: _to_jax(stated[name]) for at, name in enumerate(request.wrt) if name in stated}
        with self._guard(request):
            first, pullback = jax.vjp(gradients, primals, fed)
            by_input, by_output = _pull(pullback, first, weights)
        upstreams = dict(zip(by_output, _to_arrays(list(by_output.values())), strict=True))
        return response._replace(
            second_gradients=dict(zip(request.wrt, _to_arrays(by_input), strict=True)),
            second_upstream_gradients=[upstreams.get(at) for at in range(len(request.upstream or ()))],
        )

    def _product(self, request: Request, name: str, tangent: Array) -> list[Array | None]:
        function, primals = self._close_over(request, [name])
        with self._guard(request):
            _, slopes = jax.jvp(function, (primals,), ([jnp.asarray(tangent, primals[0].dtype)],))
            return [None if slope.dtype == jax.dtypes.float0 else _to_arrays([slope])[0] for slope in slopes]

    def _close_over(self, request: Request, varied: Sequence[str]) -> tuple[Callable[..., Any], list[jax.Array]]:
        """Return the outputs as a function of a list of the varied inputs, and that list."""
        inputs = {name: _to_jax(given) for name, given in request.inputs.items() if given}
        evaluate = partial(self.jitted if request.mode == "compiled" else self._evaluate, *self._static(request))
        primals = [inputs[name] for name in varied]

        def function(values: list[jax.Array]) -> Any:
            arrays = inputs | dict(zip(varied, values, strict=True))
            return evaluate(arrays | {name: arrays[first] for name, first in request.aliases.items()})

        return function, primals

    def _static(self, request: Request) -> tuple[tuple[str, ...], str, bool]:
        dtype = python_calls.working_dtype(request, self.case)
        return tuple(request.inputs), dtype, python_calls.is_widened(request, self.case)

    def _evaluate(self, names: tuple[str, ...], dtype: str, widened: bool, inputs: Arrays) -> list[jax.Array]:
        if self.graph:
            return self.graph(inputs, numpy_dtype(dtype))
        in_order = {name: inputs.get(name) for name in names}
        positional, keywords = self.signature.arrange(in_order, _with_dtypes(self.args, widened))
        return python_calls.flatten_outputs(self.function(*positional, **keywords), jax.Array, jnp.asarray)

    @contextmanager
    def _guard(self, request: Request) -> Iterator[None]:
        """Reseed, and tell what JAX lacks from what went wrong."""
        if not self.graph:
            reseed(self.case.seed)
        try:
            with users_frames():
                yield
        except SubjectError as error:
            cause = error.__cause__ or error
            reason = str(cause).strip().partition("\n")[0]
            if request.mode in ("compiled", "vmap") and isinstance(cause, _NEEDS_VALUES):
                place = last_own_line(cause)
                message = f"JAX cannot trace {place or 'this'}, which needs the values of an array: {reason}"
                raise Unsupported(message, error.location) from error
            graph_lacks = self.graph and isinstance(cause, (NotImplementedError, *_NEEDS_VALUES))
            if not (graph_lacks or _LACKS.search(str(cause))) or self.case.expect.error:
                raise
            raise Unsupported(f"JAX cannot run this: {reason}", error.location) from error


def _graph_runner(spec: SubjectSpec, calls: CallList | None) -> Callable[[Arrays, Any], list[jax.Array]]:
    from gaudit.subjects.on_jax.functions import JAX
    from gaudit.subjects.tables.graph_runner import GraphRunner

    return GraphRunner(python_calls.graph_to_run(spec, calls), JAX).run


def _largest_array(jaxpr: Any) -> int:
    """The most elements that one result has, in this program or in those that it calls."""
    results = (each.aval for equation in jaxpr.eqns for each in equation.outvars if hasattr(each.aval, "size"))
    values = [each for equation in jaxpr.eqns for value in equation.params.values() for each in jax.tree.leaves(value)]
    inner = (_largest_array(each) for each in values if hasattr(each, "eqns"))
    return int(max([0, *(each.size for each in results), *inner]))


def _needs_x64(given: Given) -> bool:
    """With x64 on, `jnp.zeros(n)` in the user's code is float64, so a narrow case runs with it off."""
    return real_dtype(given.dtype) == "float64" or (
        given.dtype.endswith("int64") and np.abs(given.values).max(initial=0) >= 2**31
    )


def _find_device(case: Case) -> Any:
    platform, _, number = (case.device or "cpu").partition(":")
    try:
        return jax.devices(platform)[int(number or 0)]
    except (RuntimeError, IndexError, ValueError) as error:
        message = f"JAX cannot use the device '{case.device}': {str(error).strip().splitlines()[0]}"
        raise GauditError(message, case.places.get("device")) from None


def _to_jax(given: Given) -> jax.Array:
    """`jnp.asarray` would compile a copy for each new shape."""
    array: jax.Array = jax.device_put(given.values.astype(numpy_dtype(given.dtype)))
    return array


def _to_arrays(values: Sequence[jax.Array]) -> list[Array]:
    return [widen(np.array(value)) for value in values]


def _to_gradient(value: jax.Array) -> Tensor:
    """A large one stays where it is. On the CPU NumPy reads it in place, and has nothing to compile."""
    if value.size <= LARGE or value.dtype.kind == "c" or len(value.devices()) > 1:
        return widen(np.array(value))
    return np.asarray(value) if next(iter(value.devices())).platform == "cpu" else value.block_until_ready()


def _pull(pullback: Callable[[Any], Any], outputs: Sequence[jax.Array], fed: Mapping[int, jax.Array]) -> Any:
    """JAX's cotangents are the conjugates of PyTorch's, in which gaudit states gradients."""

    def conjugates(tree: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf.conj() if leaf.dtype.kind == "c" else leaf, tree)

    return conjugates(pullback(conjugates(_cotangents(outputs, fed))))


def _is_same_call(first: Request, second: Request) -> bool:
    """Whether one linearization serves both. A call among others is made anew, as that is what it tests."""
    used = [[bool(given) for given in each.upstream or ()] for each in (first, second)]
    return first.order == second.order == "alone" and used[0] == used[1] and python_calls.same_inputs(first, second)


def _fed(request: Request, outputs: Sequence[jax.Array], upstream: Upstream) -> dict[int, jax.Array]:
    return {
        at: jax.device_put(given.values.astype(outputs[at].dtype))
        for at in python_calls.audited_positions(request, [output.shape for output in outputs])
        if jnp.issubdtype(outputs[at].dtype, jnp.inexact) and (given := upstream[at])
        if jnp.iscomplexobj(outputs[at]) == np.iscomplexobj(given.values)  # Else the outputs are at fault.
    }


def _cotangents(outputs: Sequence[jax.Array], fed: Mapping[int, jax.Array]) -> list[Any]:
    def zero(output: jax.Array) -> Array:
        return np.zeros(output.shape, output.dtype if jnp.issubdtype(output.dtype, jnp.inexact) else jax.dtypes.float0)

    return [fed[at].astype(output.dtype) if at in fed else zero(output) for at, output in enumerate(outputs)]


def _wrong_shape(message: str, request: Request) -> tuple[str, tuple[int, ...]] | None:
    """Where JAX refused a gradient for its shape, return the input that it was meant for, and the shape."""
    if not (match := _WRONG_SHAPE.search(message)):
        return None
    shape, expected = python_calls.shape_in(match[2]), python_calls.shape_in(match[3])
    fitting = {
        str(position): name
        for position, (name, given) in enumerate(request.inputs.items())
        if given and name in request.wrt and given.values.shape == expected != shape
    }
    name = next(iter(fitting.values())) if len(fitting) == 1 else fitting.get(match[1])
    return (name, shape) if name else None


def _with_dtypes(arguments: Mapping[str, Any], widened: bool) -> dict[str, Any]:
    def convert(value: Any) -> Any:
        if isinstance(value, DtypeArgument):
            value = getattr(jnp, value.name)
        is_dtype = isinstance(value, np.dtype | type(jnp.float32))
        if widened and is_dtype and (name := jnp.dtype(value).name) in INEXACT:
            return jnp.complex128 if name in COMPLEX else jnp.float64
        return value

    return {name: map_leaves(convert, value) for name, value in arguments.items()}
