"""What the checks ask of a subject, and what it answers."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from gaudit.problems.problem import Problem
from gaudit.records.case import Layout, Mode
from gaudit.records.dtypes import PRECISIONS, Array, Shape, real_dtype
from gaudit.records.errors import Location, SubjectError
from gaudit.records.pairs import flagged, is_complex, kind_in_words, natural, natural_shape
from gaudit.records.tensors import Tensor
from gaudit.subjects.in_python.allocations import traced

if TYPE_CHECKING:
    from gaudit.subjects.in_python.signatures import Signature


# Where a call's backward pass stands: after another through the same graph, before or after that of a second call,
# after the random generators have moved on, or outside the `vmap` that its forward pass ran under.
Order: TypeAlias = Literal["alone", "twice", "first", "last", "between", "reseeded", "outside"]


class Given(NamedTuple):
    """Values that the subject must receive, in a fresh copy, with this dtype and memory layout."""

    values: Array  # float64, int64 or bool, already rounded to the dtype.
    dtype: str
    layout: Layout = "contiguous"  # "broadcast" gives stride 0 to each axis along which the values are constant.
    is_complex: bool = False  # Then the values are pairs, and `dtype` is that of the parts.
    is_spare: bool = False  # Whether no one reads the array again, so that it may itself be the fresh copy.

    @property
    def shape(self) -> Shape:
        return flagged(self.values.shape, self.is_complex)


class Request(NamedTuple):
    inputs: Mapping[str, Given | None]  # In call order, then a module's parameters.
    wrt: Sequence[str]
    upstream: Sequence[Given | None] | None = None  # One for each output, None where not audited; None for no backward.
    second_upstream: Mapping[str, Given] | None = None  # One for each gradient, to differentiate the backward pass.
    mode: Mode = "eager"
    threads: int | None = None
    stays_wide: bool = False  # Whether casts to narrower types are to be left out, where the subject can do that.
    order: Order = "alone"
    other_inputs: Mapping[str, Given] = {}  # Where the second call differs from this one.
    frozen: Collection[str] = ()  # Not in `wrt`, and to need no gradient even if they are a module's parameters.
    aliases: Mapping[str, str] = {}  # Each of these inputs is the very same tensor as an earlier one.
    watches_writes: bool = True  # Whether `Response.mutated` is wanted, which costs a copy of each input.
    # Requests that share one differ only in their upstreams. A subject may keep its forward pass there.
    tape: list[Any] | None = None
    is_probe: bool = False  # Whether it is one of many runs in float64 beside the point, whose last bits do not matter.

    @classmethod
    def for_outputs(cls, problem: Problem) -> "Request":
        """Ask for the outputs alone, at the problem's own inputs."""
        given = {
            name: Given(each.values, each.dtype, each.layout, each.is_complex) for name, each in problem.inputs.items()
        }
        return cls({name: given.get(name) for name in problem.order}, problem.wrt, watches_writes=False)


class Response(NamedTuple):
    """Arrays are float64, int64 or bool copies, in whatever shape the subject gave.

    A large, real gradient of first order may instead be the subject's own tensor, on its device.
    """

    outputs: Sequence[Array]
    gradients: Mapping[str, Tensor | None] = {}
    second_gradients: Mapping[str, Array | None] = {}  # Of sum(gradient * second_upstream), for each of `wrt`...
    second_upstream_gradients: Sequence[Array | None] = ()  # ...and for each upstream.
    mutated: Sequence[str] = ()  # The inputs that the call wrote to, and "upstream".
    computed: Mapping[str, Array] = {}  # Where only some components of a gradient were computed, a mask of those.
    dtypes: Sequence[str] = ()  # Of the outputs as the subject gave them, where a forward pass alone tells.
    operations: int = 0  # How many its backward pass has, where a forward pass alone tells.
    constant: Sequence[int] = ()  # The positions of the outputs that the subject marks as having no gradient.
    complex: Sequence[int] = ()  # The positions of the outputs that are pairs. A gradient is if its input is.
    turned: bool = False  # Whether some of its vectors were given the signs of the case's graph.

    @property
    def shapes(self) -> list[Shape]:
        return [flagged(output.shape, position in self.complex) for position, output in enumerate(self.outputs)]

    @property
    def natural_outputs(self) -> list[Array]:
        return list(map(natural, self.outputs, self.shapes))


class Layer(NamedTuple):
    """One call of a submodule, or of a hand-written function within the submodule at `path`."""

    path: str
    kind: str  # The name of its class.
    alone: Callable[..., Any]  # The same call, as a function of `inputs`.
    inputs: Mapping[str, Any]  # Live tensors.
    outputs: Sequence[Array]
    gradients: dict[int, Array]  # Of the outputs, by position, as they arrive.
    children: Sequence[Any]  # The layers that it calls.
    place: Location | None = None  # Of a hand-written backward pass.

    @property
    def roundoff(self) -> float:
        names = (str(each.dtype).removeprefix("torch.") for each in self.inputs.values())
        return max((PRECISIONS[name].roundoff for name in map(real_dtype, names) if name in PRECISIONS), default=0.0)


class Subject:
    """An implementation under audit. It raises `SubjectError` when it fails, and `Unsupported` for a `skip`."""

    # Whether its outputs are its own. A formula or gradient graph states only a backward pass, and gives none.
    has_forward = True
    sets_threads = True  # Whether it can be asked to run on a number of threads.
    can_stay_wide = False  # Whether it heeds `Request.stays_wide`.
    ways: Collection[str] = ()  # Which of "calls", "frozen", "aliases" and "far-strided" it heeds in a request.
    signature: "Signature | None" = None  # Of the user's Python function.

    def parameters(self) -> dict[str, Array]:
        """The values of a module's parameters, which join the inputs."""
        return {}

    def paths(self) -> dict[str, str]:
        """The dotted path of each parameter."""
        return {}

    def ties(self) -> dict[str, str]:
        """For each further path under which a module holds a parameter, the first."""
        return {}

    def layers(self, request: Request) -> AbstractContextManager[Sequence[Layer]]:
        """Run it, and give its outermost layers. They can be called again until the context ends."""
        return nullcontext(())

    def by_autograd(self, problem: Problem) -> "Subject | None":
        """The same code with its hand-written backward passes left to the framework, if it has any."""
        return None

    def run(self, request: Request) -> Response:
        raise NotImplementedError

    def drew_random_numbers(self) -> bool:
        """Whether its latest run is known to have used a random generator."""
        return False

    def allocations(self, tell: Callable[[int], object]) -> AbstractContextManager[object]:
        """Within this context, tell how many elements the tensors have that its runs allocate."""
        return traced(tell)

    def close(self) -> None:
        """Release what the case held."""


class Wrapper(Subject):
    """A subject around another, which can do whatever that one can."""

    def __init__(self, inner: Subject) -> None:
        self.inner, self.ways, self.signature = inner, inner.ways, inner.signature
        self.sets_threads, self.can_stay_wide = inner.sets_threads, inner.can_stay_wide
        self.has_forward = inner.has_forward

    def by_autograd(self, problem: Problem) -> Subject | None:
        if (inner := self.inner.by_autograd(problem)) is None:
            return None
        other = copy(self)
        other.inner = inner
        return other

    def drew_random_numbers(self) -> bool:
        return self.inner.drew_random_numbers()

    def allocations(self, tell: Callable[[int], object]) -> AbstractContextManager[object]:
        return self.inner.allocations(tell)


class WrongOutputs(SubjectError):
    """The subject's outputs are not those of the graph, in number or in shape."""


class WrongKindOfGradient(SubjectError):
    """A gradient is real where a complex one is due, or the reverse."""


class LossOutOfRange(SubjectError):
    """The loss that follows the subject has no finite gradient in its dtype, which is no fault of the subject."""


def default_names(count: int) -> list[str]:
    """The names of outputs that no graph names."""
    return ["output"] if count == 1 else [str(position) for position in range(count)]


def check_outputs(response: Response, names: Sequence[str], shapes: Mapping[str, Shape]) -> None:
    """There must be an output for each name, and those in `shapes` must have that shape, and be real or complex."""
    outputs = response.shapes
    if len(outputs) != len(names):
        raise WrongOutputs(f"the subject gives {len(outputs)} outputs, and there should be {len(names)}")
    for name, output in zip(names, outputs, strict=True):
        label, due = "output" if len(outputs) == 1 else f"output {name}", shapes.get(name, output)
        if is_complex(output) != is_complex(due):
            raise WrongOutputs(f"the {label} is {kind_in_words(output)}, and should be {kind_in_words(due)}")
        if output != due:
            raise WrongOutputs(
                f"the {label} has shape {list(natural_shape(output))}, and should have {list(natural_shape(due))}"
            )
