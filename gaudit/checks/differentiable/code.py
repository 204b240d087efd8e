"""A subject as a differentiable function, called one point at a time."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np

from gaudit.checks.comparison import finite, rms, typical_sizes
from gaudit.checks.differentiable.base import FURTHER, Differentiable, Moving, Place, second_order_domain
from gaudit.checks.differentiable.tensors import Results, Tensors
from gaudit.checks.policy import COINCIDENCE
from gaudit.problems.problem import Problem
from gaudit.problems.recording import audited_outputs
from gaudit.problems.space import Space
from gaudit.records.case import Layout, Mode
from gaudit.records.dtypes import FLOAT64, PRECISIONS, Array, Precision, Shape, round_to
from gaudit.records.errors import SubjectError, Unsupported
from gaudit.records.pairs import held_shape, is_complex
from gaudit.records.tensors import Tensor, to_numpy
from gaudit.subjects.protocol import Given, Order, Request, Response, Subject, check_outputs, default_names
from gaudit.subjects.wrappers.aliases import run_with_aliases

_LAYOUTS = {"far-strided": "has rows that lie far apart"}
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
    is_reference: bool = False


class Answer(NamedTuple):
    """A response, in the terms of the function's spaces."""

    value: Array
    gradients: Mapping[str, Tensor]  # Flat, with zeros for those that the subject did not give.
    computed: Mapping[str, Array] = {}  # Where it gave only some components, a flat mask of those.
    absent: Sequence[str] = ()
    misshapen: Mapping[str, Shape] = {}
    mutated: Sequence[str] = ()
    turned: bool = False


class SubjectFunction(Differentiable):
    """`outputs` names all of the subject's outputs, in order. Those in `codomain` are audited."""

    first: Response  # Of the forward pass at `point`, once `at` has run that.

    def __init__(
        self,
        subject: Subject,
        problem: Problem,
        outputs: Sequence[str],
        codomain: Space,
        limited: Collection[str] | None = None,
    ) -> None:
        """At an edge, only the inputs that were `limited` at the case's own values keep limits."""
        self.subject, self.problem = subject, problem
        self.setting = Setting(threads=next(iter(problem.case.threads), None) if subject.sets_threads else None)
        self.domain, self.point, self.limits = problem.space, problem.point, _limits_of(problem, limited)
        self.varied = self.domain  # Still the inputs when the function is a derivative.
        self._give(outputs, codomain)
        self._forget()

    def _give(self, outputs: Sequence[str], codomain: Space) -> None:
        self.outputs, self.codomain = outputs, codomain
        self.audited = codomain  # Still the outputs when the function is a derivative.
        self.widest = self.domain.size + codomain.size
        self.cost = 4 * self.widest + _ELEMENTS_PER_CALL

    def _forget(self) -> None:
        """Drop the runs at `point` that are kept so as not to be made twice."""
        self._tape: list[Any] | None = None
        self._under_ones: Answer | None = None
        self._ahead: dict[float, Array] = {}

    def _copy(self) -> Self:
        other = copy(self)
        other._forget()
        return other

    @property
    def dtype(self) -> str | None:
        return self.setting.dtype

    @property
    def odd_layouts(self) -> list[str]:
        """The tensors that are not contiguous, in words."""
        layouts = {name: each.layout for name, each in self.problem.inputs.items()}
        layouts["the upstream"] = self.setting.upstream_layout
        return [
            f"{name} {_LAYOUTS.get(str(layout), f'is {layout}')}"
            for name, layout in layouts.items()
            if layout != "contiguous"
        ]

    @property
    def is_as_stated(self) -> bool:
        """Whether it is the subject, in the case's own dtype."""
        return not self.setting.is_reference and self.setting.dtype in (None, self.problem.dtype)

    def with_setting(self, **changes: Any) -> Self:
        other = self._copy()
        other.setting = self.setting._replace(**changes)
        return other

    def at(self, point: Array) -> Self:
        """The same function around `point`, with its value there. If its outputs were not known, they are now."""
        other = self._moved_to(point)
        other._tape = None if self.is_as_stated else []
        other.first = response = other._respond(point, None, other._tape)
        if not other.outputs:
            found = dict(zip(default_names(len(response.outputs)), response.natural_outputs, strict=True))
            names = audited_outputs(self.problem.case, {name: each.dtype.kind in "fc" for name, each in found.items()})
            other._give(list(found), Space({name: held_shape(found[name]) for name in names}))
        other.value = other._value(response)
        other.cost = max(other.cost, _ELEMENTS_PER_OPERATION * (response.operations - _OPERATIONS_OF_A_KERNEL))
        return other

    def _moved_to(self, point: Array) -> Self:
        other = self._copy()
        other.point = point
        for cached in ("scale", "typical"):
            vars(other).pop(cached, None)
        return other

    def only(self, names: Collection[str]) -> Self:
        if self.codomain is not self.audited:
            return self
        other = self._moved_to(self.domain.part_of(self.point, names))
        other.domain = other.varied = self.domain.only(names)
        other.limits = {name: each for name, each in self.limits.items() if name in names}
        return other

    def without_limits(self) -> Self | None:
        other = self._copy()
        other.limits = {}
        return other if self.problem.case.device in (None, "cpu") else None

    def derivative(self, upstream: Array) -> Self:
        other = copy(self)
        other.domain = second_order_domain(self)
        other.codomain = Space({f"grad.{name}": shape for name, shape in self.domain.shapes.items()})
        return other.at(np.concatenate([self.point, upstream]))

    def in_dtype(self, precision: Precision) -> Self:
        return self.with_setting(dtype=None if precision.name == self.problem.dtype else precision.name)

    def values(self, points: Array) -> Array:
        return np.array([self._value_near(self.inside(point)) for point in points])

    def ahead(self, step: float, moving: Moving) -> Array:
        is_plain = len(moving) == len(self.domain.shapes) and all(mask is None for mask in moving.values())
        if is_plain and step in self._ahead:
            return self._ahead[step]
        point, values = np.empty(self.domain.size), np.empty((2, self.codomain.size))
        for value, size in zip(values, (step, FURTHER * step), strict=True):
            for name, part in self.domain.slices.items():
                if name in moving:
                    self.moved(name, size, moving[name], point[part])
                else:
                    point[part] = self.point[part]
            value[...] = self._value_near(point, is_spare=True)
        return self._ahead.setdefault(step, values) if is_plain else values

    def gradients(self, upstreams: Array) -> Array:
        rounded = round_to(upstreams, self.setting.dtype or self.problem.dtype)
        return Tensors(self.domain, [each.gradients for each in self.answers(rounded)]).flat

    def gradients_at(self, points: Array, upstream: Array) -> Array:
        rounded = round_to(upstream[None], self.setting.dtype or self.problem.dtype)
        rows = [each.gradients.flat for each in self.runs((self.inside(point), rounded) for point in points)]
        return rows[0] if len(rows) == 1 else np.concatenate(rows)

    def runs(self, places: Iterable[Place]) -> Iterator[Results]:
        """A step may leave the subject's domain, or its dtypes. That gives NaN."""
        for point, upstreams in places:
            try:
                tape = None if self.is_as_stated or len(upstreams) == 1 else list[Any]()
                answers = [self.ask(point, upstream, tape) for upstream in upstreams]
                found = Results(
                    Tensors(self.codomain, answers[0].value[None]),
                    Tensors(self.domain, [each.gradients for each in answers]),
                )
                del tape, answers
            except (SubjectError, Unsupported):
                nothing = np.broadcast_to(np.nan, (len(upstreams), self.domain.size))
                found = self.results(np.full(self.codomain.size, np.nan), nothing)
            yield found

    def answers(self, upstreams: Array, *, is_last: bool = True) -> list[Answer]:
        """Run it at `point`. Only the subject as it is stated gets a forward pass of its own for each upstream."""
        tape, ones = None if self.is_as_stated else self._tape or [], self._under_ones
        self._tape, self._under_ones = (None, None) if is_last else (tape, ones)
        return [
            ones if ones and np.array_equal(row, self.codomain.ones()) else self.ask(self.point, row, tape)
            for row in upstreams
        ]

    def try_backward(self) -> None:
        """Raise if its backward pass does."""
        (self._under_ones,) = self.answers(self.codomain.ones()[None], is_last=False)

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
        way = spacing * self.scale * np.random.default_rng(0).uniform(0.5, 1, self.domain.size)
        for name in self.limits:
            way[self.domain.slices[name]] *= self.inwards(name)
        return np.array([self._value_near(self.inside(self.point + (1 + at) * way)) for at in range(count)])

    def forward(self) -> Response:
        return self._run(self.point, None)

    def ask(self, point: Array, upstream: Array, tape: list[Any] | None = None) -> Answer:
        """Run both passes. The upstream is rounded to the dtype already."""
        response = self._respond(point, upstream, tape)
        if self.codomain is self.audited:
            return self._answer(response.gradients, response)
        by_output = dict(zip(self.outputs, response.second_upstream_gradients, strict=False))
        upstream_names = list(self.domain.shapes)[len(self.varied.shapes) :]
        of_upstreams = dict(zip(upstream_names, map(by_output.get, self.audited.shapes), strict=True))
        return self._answer({**response.second_gradients, **of_upstreams}, response)

    def _value_near(self, point: Array, *, is_spare: bool = False) -> Array:
        try:
            return self._value(self._respond(point, None, is_spare=is_spare))
        except (SubjectError, Unsupported):
            return np.full(self.codomain.size, np.nan)

    def _respond(
        self, point: Array, upstream: Array | None, tape: list[Any] | None = None, *, is_spare: bool = False
    ) -> Response:
        """A derivative's value is the subject's gradient, and its gradient the subject's second order."""
        if self.codomain is self.audited:
            return self._run(point, upstream, tape=tape, is_spare=is_spare)
        first = round_to(point[self.varied.size :], self.setting.dtype or self.problem.dtype)
        return self._run(
            point[: self.varied.size], first, None if upstream is None else self._givens(self.varied, upstream)
        )

    def _run(
        self,
        point: Array,
        upstream: Array | None,
        second: Mapping[str, Given] | None = None,
        *,
        tape: list[Any] | None = None,
        is_spare: bool = False,
    ) -> Response:
        problem, setting, space = self.problem, self.setting, self.varied
        wider = PRECISIONS.get(setting.dtype or "", PRECISIONS[problem.dtype])
        is_barred = problem.case.stays_narrow and not setting.is_reference
        if is_barred and wider.roundoff < PRECISIONS[problem.dtype].roundoff:
            raise Unsupported(f"the subject crashes in {wider.name}")
        moved = space.unpack(space.project(point.copy()) if space.structures else point)
        aliases = {name: each.same_as for name, each in problem.inputs.items() if each.same_as}
        inputs: dict[str, Given | None] = dict.fromkeys(problem.order)
        for name, each in problem.inputs.items():
            dtype = (setting.dtype or each.dtype) if each.is_float else each.dtype
            is_rounded = name not in moved or (point is problem.point and dtype in (each.dtype, "float64"))
            values = each.values if is_rounded else np.asarray(round_to(moved[name], dtype))
            is_handed_over = is_spare and not (is_rounded or aliases)
            given = Given(values, dtype, setting.layout or each.layout, each.is_complex, is_handed_over)
            inputs[name] = inputs[each.same_as] if each.same_as else given
        upstreams = None if upstream is None else list(map(self._givens(self.audited, upstream).get, self.outputs))
        request = Request(
            inputs,
            [name for name in space.shapes if name not in setting.frozen],
            upstreams,
            second,
            setting.mode,
            setting.threads,
            setting.stays_wide,
            setting.order,
            {name: own._replace(values=each) for name, each in setting.other_inputs.items() if (own := inputs[name])},
            setting.frozen,
            aliases,
            setting.watches_writes or bool(aliases),
            tape,
            (setting.dtype or problem.dtype) == "float64" and not np.may_share_memory(point, self.point),
        )
        return self._despite_wrong_shapes(request)

    def _despite_wrong_shapes(self, request: Request) -> Response:
        """A framework stops at the first gradient of the wrong shape, so the others are asked for without that one."""
        response, shapes = run_with_aliases(self.subject, request), self.varied.shapes
        wrong = {
            name: each for name, each in response.gradients.items() if each is not None and each.shape != shapes[name]
        }
        if wrong and response.computed and (others := [name for name in request.wrt if name not in wrong]):
            with suppress(SubjectError):
                rest = self._despite_wrong_shapes(request._replace(wrt=others, tape=None))
                return rest._replace(gradients={**rest.gradients, **wrong})
        return response

    def _givens(self, space: Space, flat: Array) -> dict[str, Given]:
        dtype, layout = self.setting.dtype or self.problem.dtype, self.setting.layout or self.setting.upstream_layout
        parts = space.unpack(flat).items()
        return {name: Given(part, dtype, layout, is_complex(space.shapes[name])) for name, part in parts}

    def _value(self, response: Response) -> Array:
        if self.codomain is not self.audited:
            gradients = (_if_shaped(response.gradients.get(name), shape) for name, shape in self.varied.shapes.items())
            return self.varied.vector(None if each is None else to_numpy(each) for each in gradients)
        if not self.subject.has_forward:
            return np.full(self.codomain.size, np.nan)
        check_outputs(response, self.outputs, self.codomain.shapes)
        outputs = [dict(zip(self.outputs, response.outputs, strict=True))[name] for name in self.codomain.shapes]
        return np.ravel(outputs[0]).astype(float, copy=False) if len(outputs) == 1 else self.codomain.vector(outputs)

    def _answer(self, given: Mapping[str, Tensor | None], response: Response) -> Answer:
        gradients, computed, absent, misshapen = {}, {}, [], {}
        for name, shape in self.domain.shapes.items():
            gradient, size = given.get(name), self.domain.sizes[name]
            if gradient is not None and gradient.shape != shape:
                misshapen[name], gradient = tuple(gradient.shape), None
            if name in misshapen or name in self.setting.frozen or not (name in given or self.subject.has_forward):
                computed[name] = np.zeros(size, bool)
            elif name in response.computed:
                computed[name] = np.ravel(response.computed[name])
            if gradient is None:
                absent += [name] * (name not in computed or bool(computed[name].any()))
                gradient = np.broadcast_to(0.0, size)
            elif name in self.domain.structures:
                gradient = self.domain.projected(name, to_numpy(gradient))
            gradients[name] = gradient.reshape(-1)
        return Answer(self._value(response), gradients, computed, absent, misshapen, response.mutated, response.turned)


def _limits_of(problem: Problem, names: Collection[str] | None) -> dict[str, tuple[float, float]]:
    """Values that all lie from 0 to 1, or are all positive, may have to: on a GPU an assertion ends the process."""
    limits = dict[str, tuple[float, float]]()
    for name in (name for name in problem.wrt if names is None or name in names):
        if not ((each := problem.inputs[name]).is_weight or each.is_complex or each.structure or not each.values.size):
            low, high = problem.extremes[name]
            limits |= {name: (0.0, 1.0)} if 0 <= low <= high <= 1 else {name: (0.0, math.inf)} if low > 0 else {}
    return limits


def roughness(line: Array) -> Array:
    """The RMS rounding error of values at even steps."""
    error: Array = np.hypot.reduce(np.diff(line, 4, axis=0)) / math.sqrt(len(line) - 4) / _FOURTH_DIFFERENCE_GAIN
    return error


def _if_shaped(gradient: Tensor | None, shape: Shape) -> Tensor | None:
    return gradient if gradient is not None and gradient.shape == shape else None
