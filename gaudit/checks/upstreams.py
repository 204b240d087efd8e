"""The gradients that are fed into the outputs."""

import math
from typing import NamedTuple

import numpy as np

from gaudit.checks.policy import COMPONENTS_FOR_TWO_UPSTREAMS, SPREAD_OF_ROWS
from gaudit.problems.problem import Problem
from gaudit.problems.space import Space
from gaudit.problems.stated import by_output, place_of, stated_values
from gaudit.records.case import Case, Layout, TensorSpec
from gaudit.records.dtypes import Array, Shape, round_to
from gaudit.records.errors import GauditError
from gaudit.records.pairs import as_pairs, held_shape, is_complex, natural_shape


class Upstreams(NamedTuple):
    """The case's own upstream, then ones if that is another, then random ones.

    Ones alone miss a scaled softmax, whose gradient is then 0. Random ones alone miss a long sum kept in bfloat16.
    """

    rows: Array
    ones: int  # Which row that is.
    stated: Array  # The case's own, whole even where `rows` leave outputs out.

    def only_at(self, outputs: Array) -> "Upstreams":
        return self if outputs.all() else self._replace(rows=self.rows * outputs)

    @property
    def random(self) -> slice:
        return slice(self.ones + 1, None)


def draw_upstreams(
    codomain: Space, components: int, dtype: str, seed: int, stated: Array | None = None, *, exact: bool = False
) -> Upstreams:
    """With `exact` they are multiples of 1/8, whose short sums no dtype rounds, so that a tolerance of 0 can hold."""
    count = 1 if max(components, codomain.size) > COMPONENTS_FOR_TWO_UPSTREAMS else 2
    uniform = np.random.default_rng([seed, 1]).uniform(-1, 1, (count, codomain.size))
    random = round_to(uniform + np.copysign(0.5, uniform), dtype)  # Away from 0, so that every output counts.
    if count == 1 and not exact:
        _scale_rows(codomain, random[0], np.random.default_rng([seed, 8]))
    random = np.rint(8 * random) / 8 if exact else random
    if count > 1 and not exact:
        random[0] = round_to(_with_a_range(codomain, np.random.default_rng([seed, 8])), dtype)
    ones = codomain.ones()
    own = [] if stated is None or (stated == ones).all() else [stated]
    rows = np.vstack([*own, ones, random])
    return Upstreams(rows, len(own), rows[0])


def _scale_rows(codomain: Space, values: Array, generator: np.random.Generator) -> None:
    """Halve some rows and double others, which rounds nothing. A lone random upstream must have some range too."""
    for view in codomain.unpack(values).values():
        view *= 2.0 ** generator.integers(-1, 2, (*view.shape[:-1], 1) if view.ndim > 1 else view.shape)


def _with_a_range(codomain: Space, generator: np.random.Generator) -> Array:
    """Normal values, in rows of very different scales, as training gives. Only there does a stale scale show."""

    def drawn(shape: Shape) -> Array:
        rows = natural_shape(shape)[:-1] or natural_shape(shape)
        scales = generator.lognormal(0, SPREAD_OF_ROWS, (*rows, *[1] * (len(shape) - len(rows))))
        return np.asarray(generator.standard_normal(shape) * scales / scales.max(initial=0.0))

    return codomain.vector(map(drawn, codomain.shapes.values()))


def stated_layout(case: Case) -> Layout:
    layouts = (each.layout for each in case.upstream.values() if isinstance(each, TensorSpec))
    return next((layout for layout in layouts if layout != "contiguous"), "contiguous")


def stated_upstream(problem: Problem, codomain: Space, value: Array, output_names: list[str]) -> Array | None:
    """Return the case's `upstream`, rounded to its dtype, with ones for the outputs that it leaves out."""
    case = problem.case
    if not case.upstream:
        return None
    flat = codomain.ones()
    views = codomain.unpack(flat)
    for name, stated in by_output(case.upstream, output_names, list(views), case.places.get("upstream")).items():
        if name not in views:
            raise GauditError(f"the output '{name}' is not audited, so it takes no upstream", place_of(stated))
        shape = codomain.shapes[name]
        label = "upstream" if len(views) == 1 else f"upstream.{name}"
        values = stated_values(problem, stated, label, shape, output=codomain.natural(value))
        if is_complex(held_shape(values)) != is_complex(shape):
            raise GauditError(f"the {label} is complex, and the output is real", place_of(stated))
        if values.shape != (due := natural_shape(shape)) and not values.size == math.prod(due) == 1:
            message = f"the {label} has shape {list(values.shape)}, and the output has {list(due)}"
            raise GauditError(message, place_of(stated))
        views[name][...] = round_to(as_pairs(values).astype(float).reshape(shape), problem.dtype)
        if not np.isfinite(views[name]).all():
            raise GauditError(f"the {label} is not finite in {problem.dtype}", place_of(stated))
    return flat
