"""A subject as a differentiable function, called one point at a time."""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np

from gaudit.checks.comparison import finite, rms, typical_sizes
from gaudit.checks.policy import COINCIDENCE
from gaudit.checks.truth.differentiable import Differentiable, second_order_domain
from gaudit.problems.problem import Problem
from gaudit.problems.space import Space
from gaudit.records.case import Layout, Mode
from gaudit.records.dtypes import FLOAT64, PRECISIONS, Array, Precision, Shape, round_to
from gaudit.records.errors import SubjectError, Unsupported
from gaudit.records.pairs import is_complex
from gaudit.subjects.aliases import run_with_aliases
from gaudit.subjects.protocol import Given, Order, Request, Response, Subject, check_outputs

_ELEMENTS_PER_CALL = 6_000  # What the call itself costs.
# A deep model or a long loop costs far more than its tensors show.
_ELEMENTS_PER_OPERATION, _OPERATIONS_OF_A_KERNEL = 10_000, 100
_FOURTH_DIFFERENCE_GAIN = math.sqrt(70)  # Of independent errors.


class Setting(NamedTuple):
    """How a subject is run."""

    dtype: str | None = None  # In place of every floating-point input's own.
    mode: Mode = "eager"
    threads: int | None = None
    layout: Layout | None = None  # In place of every input's own.
    upstream_layout: Layout = "contiguous"
    stays_wide: bool = False
    order: Order = "alone"
    other_inputs: Mapping[str, Array] = {}
    frozen: Collection[str] = ()
    watches_writes: bool = False


class Answer(NamedTuple):
    """A response, laid out in the function's spaces."""

    value: Array
    gradient: Array
    computed: Array  # The components of the gradient that the subject gave.
    absent: Sequence[str]
    misshapen: Mapping[str, Shape]
    mutated: Sequence[str]
    operations: int


class SubjectFunction(Differentiable):
    """`outputs` names all of the subject's outputs, in order. Those in `codomain` are audited."""

    is_reference = False

    def __init__(self, subject: Subject, problem: Problem, outputs: Sequence[str], codomain: Space) -> None:
        self.subject, self.problem, self.outputs = subject, problem, outputs
        self.setting = Setting(threads=next(iter(problem.case.threads), None) if subject.sets_threads else None)
        self.domain, self.codomain, self.point = problem.space, codomain, problem.point
        self.audited = codomain  # Still the outputs when the function is a derivative.
        self.widest = self.domain.size + codomain.size
        self.cost = 4 * self.widest + _ELEMENTS_PER_CALL

    @property
    def dtype(self) -> str | None:
        return self.setting.dtype

    @property
    def odd_layouts(self) -> list[str]:
        """The tensors that are not contiguous, in words."""
        layouts = {name: each.layout for name, each in self.problem.inputs.items()}
        layouts["the upstream"] = self.setting.upstream_layout
        return [f"{name} is {layout}" for name, layout in layouts.items() if layout != "contiguous"]

    def with_setting(self, **changes: Any) -> Self:
        other = copy(self)
        other.setting = self.setting._replace(**changes)
        return other

    def at(self, point: Array) -> Self:
        """The same function around `point`, with its value there."""
        other = copy(self)
        vars(other).pop("scale", None)
        vars(other).pop("typical", None)
        answer = other.ask(point, None)
        other.point, other.value = point, answer.value
        other.cost = max(other.cost, _ELEMENTS_PER_OPERATION * (answer.operations - _OPERATIONS_OF_A_KERNEL))
        return other

    def derivative(self, upstream: Array) -> Self:
        other = copy(self)
        other.domain = second_order_domain(self)
        other.codomain = Space({f"grad.{name}": shape for name, shape in self.domain.shapes.items()})
        return other.at(np.concatenate([self.point, upstream]))

    def values(self, points: Array) -> Array:
        return np.array([self._try(point, None)[0] for point in points])

    def gradients(self, upstreams: Array) -> Array:
        return _stacked([self.ask(self.point, upstream).gradient for upstream in upstreams])

    def gradients_at(self, points: Array, upstream: Array) -> Array:
        return _stacked([self._try(point, upstream)[1] for point in points])

    def run_at(self, points: Array, upstreams: Array) -> tuple[Array, Array]:
        values, gradients = zip(*map(self._try, points, upstreams), strict=True)
        return np.array(values), _stacked(gradients)

    def in_dtype(self, precision: Precision) -> Self:
        return self.with_setting(dtype=None if precision.name == self.problem.dtype else precision.name)

    def noise_in(self, precision: Precision, upstream: Array | None = None) -> Array:
        """This is measured from outside: from how rough the function is, and how much it reacts to its inputs."""
        if upstream is None and precision is self.precision:
            line = self.line({"float64": 2.0**-20, "float32": 2.0**-16}.get(precision.name, 2.0**-6))
            # An output that does not move may be stuck on a rounding of terms as large as the inputs, or as 1.
            terms = typical_sizes(self.codomain, self.value) + (line == line[0]).all(0) * max(rms(self.point), 1.0)
            rough = roughness(line)
            if precision is FLOAT64 and (rough > COINCIDENCE * terms).any():  # A jump on the way is no rounding.
                finer = self.line(2.0**-32)
                rough = np.where(np.diff(finer, axis=0).all(0), np.fmin(rough, roughness(finer)), rough)
            return np.ravel(np.fmax(rough, precision.roundoff * terms))
        normal = np.random.default_rng(0).standard_normal((6, self.domain.size))
        points = np.vstack([self.point, self.point * (1 + precision.roundoff * normal)])
        exact, *moved = self.values(points) if upstream is None else self.gradients_at(points, upstream)
        sizes = typical_sizes(self.codomain if upstream is None else self.domain, exact)
        noise: Array = precision.roundoff * sizes + np.median(np.abs(finite(moved - exact)), 0)
        return noise

    def line(self, spacing: float, count: int = 10) -> Array:
        """Values at even steps to one side, so that a kink at the point itself does not look like noise."""
        points = self.moved(self.uniform(0.5, 1), spacing * np.arange(1, count + 1))
        return np.array([self._try(point, None)[0] for point in points])

    def forward(self) -> Response:
        return self._run(self.point, None, None)

    def ask(self, point: Array, upstream: Array | None, out: Array | None = None) -> Answer:
        """The gradient is written to `out`, if that is given."""
        wrt = self.problem.space
        if self.codomain is self.audited:
            response = self._run(point, upstream, None)
            if upstream is None:
                return Answer(
                    self._value(response), point[:0], point[:0], (), {}, response.mutated, response.operations
                )
            return self._answer(self._value(response), response.gradients, response, out)
        second = None if upstream is None else self._givens(wrt, upstream)
        response = self._run(point[: wrt.size], point[wrt.size :], second)
        value = wrt.pack(_if_shaped(response.gradients.get(name), shape) for name, shape in wrt.shapes.items())[0]
        by_output = dict(zip(self.outputs, response.second_upstream_gradients, strict=False))
        upstream_names = list(self.domain.shapes)[len(wrt.shapes) :]
        of_upstreams = dict(zip(upstream_names, map(by_output.get, self.audited.shapes), strict=True))
        return self._answer(value, {**response.second_gradients, **of_upstreams}, response, out)

    def _try(self, point: Array, upstream: Array | None) -> tuple[Array, Array]:
        """The value and the gradient. A step may leave the subject's domain, or its dtypes: that gives NaN."""
        try:
            return self.ask(point, upstream)[:2]
        except (SubjectError, Unsupported):
            return np.full(self.codomain.size, np.nan), np.full(0 if upstream is None else self.domain.size, np.nan)

    def _run(self, point: Array, upstream: Array | None, second: Mapping[str, Given] | None) -> Response:
        problem, setting = self.problem, self.setting
        space, wider = problem.space, PRECISIONS.get(setting.dtype or "", PRECISIONS[problem.dtype])
        is_barred = problem.case.stays_narrow and not self.is_reference
        if is_barred and wider.roundoff < PRECISIONS[problem.dtype].roundoff:
            raise Unsupported(f"the subject crashes in {wider.name}")
        moved = space.unpack(space.project(point.copy()) if space.structures else point)
        is_own = point.shape == problem.point.shape and point.ctypes.data == problem.point.ctypes.data
        inputs: dict[str, Given | None] = dict.fromkeys(problem.order)
        for name, each in problem.inputs.items():
            dtype = (setting.dtype or each.dtype) if each.is_float else each.dtype
            is_rounded = name not in moved or (is_own and dtype == each.dtype)
            values = each.values if is_rounded else np.asarray(round_to(moved[name], dtype))
            given = Given(values, dtype, setting.layout or each.layout, each.is_complex)
            inputs[name] = inputs[each.same_as] if each.same_as else given
        upstreams = None if upstream is None else list(map(self._givens(self.audited, upstream).get, self.outputs))
        request = Request(
            inputs,
            [name for name in problem.wrt if name not in setting.frozen],
            upstreams,
            second,
            setting.mode,
            setting.threads,
            setting.stays_wide,
            setting.order,
            {name: own._replace(values=each) for name, each in setting.other_inputs.items() if (own := inputs[name])},
            setting.frozen,
            {name: each.same_as for name, each in problem.inputs.items() if each.same_as},
            watches_writes=setting.watches_writes or any(each.same_as for each in problem.inputs.values()),
        )
        return self._despite_wrong_shapes(request)

    def _despite_wrong_shapes(self, request: Request) -> Response:
        """A framework stops at the first gradient of the wrong shape, so the others are asked for without that one."""
        response, shapes = run_with_aliases(self.subject, request), self.problem.space.shapes
        wrong = {
            name: each for name, each in response.gradients.items() if each is not None and each.shape != shapes[name]
        }
        if wrong and response.computed and (others := [name for name in request.wrt if name not in wrong]):
            with suppress(SubjectError):
                rest = self._despite_wrong_shapes(request._replace(wrt=others))
                return rest._replace(gradients={**rest.gradients, **wrong})
        return response

    def _givens(self, space: Space, flat: Array) -> dict[str, Given]:
        dtype, layout = self.setting.dtype or self.problem.dtype, self.setting.layout or self.setting.upstream_layout
        return {
            name: Given(part, dtype, layout, is_complex(space.shapes[name]))
            for name, part in space.unpack(round_to(flat, dtype)).items()
        }

    def _value(self, response: Response) -> Array:
        if not self.subject.has_forward:
            return np.full(self.codomain.size, np.nan)
        check_outputs(response, self.outputs, self.codomain.shapes)
        by_name = dict(zip(self.outputs, response.outputs, strict=True))
        value: Array = self.codomain.pack(by_name[name] for name in self.codomain.shapes)[0]
        return value

    def _answer(
        self, value: Array, gradients: Mapping[str, Array | None], response: Response, out: Array | None
    ) -> Answer:
        shapes = self.domain.shapes
        usable = {name: _if_shaped(gradients.get(name), shape) for name, shape in shapes.items()}
        misshapen = {
            name: given.shape for name in shapes if usable[name] is None and (given := gradients.get(name)) is not None
        }
        left_out = {*misshapen, *self.setting.frozen}
        is_stated = {name: (name in gradients or self.subject.has_forward) and name not in left_out for name in shapes}
        computed = self.domain.vector(
            (np.asarray(response.computed.get(name, True)) & is_stated[name] for name in shapes), bool
        )
        absent = [
            name
            for name in shapes
            if is_stated[name] and usable[name] is None and np.any(response.computed.get(name, True))
        ]
        gradient = self.domain.project(
            self.domain.fill(np.empty(self.domain.size) if out is None else out, usable.values())
        )
        return Answer(value, gradient, computed, absent, misshapen, response.mutated, response.operations)


def _stacked(rows: Sequence[Array]) -> Array:
    return rows[0][None] if len(rows) == 1 else np.array(rows)


def roughness(line: Array) -> Array:
    """The RMS rounding error of values at even steps."""
    error: Array = np.hypot.reduce(np.diff(line, 4, axis=0)) / math.sqrt(len(line) - 4) / _FOURTH_DIFFERENCE_GAIN
    return error


def _if_shaped(gradient: Array | None, shape: Shape) -> Array | None:
    return gradient if gradient is not None and gradient.shape == shape else None
