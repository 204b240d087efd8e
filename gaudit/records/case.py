"""A case as its spec states it, with defaults, sweep variables and options applied but nothing computed."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

from gaudit.records.dtypes import Array, Shape, real_dtype
from gaudit.records.errors import Location
from gaudit.records.findings import Finding
from gaudit.records.kinds import KINDS, Abilities, SubjectKind


class Strides(tuple[int, ...]):
    """A layout that is spelt out: how many elements apart the neighbours along each axis lie."""

    def __str__(self) -> str:
        return f"laid out with strides {list(self)}"


Layout: TypeAlias = (
    Literal["contiguous", "transposed", "channels-last", "strided", "broadcast", "far-strided"] | Strides
)
Structure: TypeAlias = Literal["symmetric", "positive-definite", "lower", "upper"]
Mode: TypeAlias = Literal["eager", "compiled", "forward", "autocast", "vmap"]
EdgeKind: TypeAlias = Literal[
    "zeros", "ties", "kinks", "large", "tiny", "indices", "matrices", "masks",
    "upstreams", "layouts", "calls", "frozen", "outputs", "aliases", "sizes",
]  # fmt: skip
OutputKey: TypeAlias = str | int  # An output's name or position.

LIBRARY_MARK = "gaudit:"  # Starts the file's name, and so the id, of a case that `--library` has brought.


class Source(NamedTuple):
    """Expression text, with the place in its file where each of its lines starts."""

    text: str
    starts: tuple[Location, ...] = ()
    folds: tuple[tuple[int, int, Location], ...] = ()  # (line, offset, place) where a line goes on further down.

    def locate(self, line: int, offset: int) -> Location:
        """Return the place of the character at `offset` (from 0) in a `line` (from 1) of the text."""
        if not self.starts:
            lines = self.text.splitlines() or [""]
            return Location("<graph>", line, offset + 1, lines[min(line, len(lines)) - 1])
        start = self.starts[min(line, len(self.starts)) - 1]
        passed = [(at, place) for folded, at, place in self.folds if folded == line and at <= offset]
        at, start = passed[-1] if passed else (0, start)
        return start._replace(column=start.column + offset - at)


class TensorSpec(NamedTuple):
    """How to make one tensor. At most one of `value`, `file` and `fill` is set."""

    value: Array | None = None
    decimals: Array | None = None  # Of typed expected values: the place of each one's last digit, if 4 or more.
    file: Path | None = None
    key: str | None = None
    shape: Shape | None = None
    fill: Source | None = None  # An expression; `normal`, `uniform` and `ramp` are names that it may use.
    range: tuple[float, float] | None = None
    structure: Structure | None = None
    dtype: str | None = None
    grad: bool = True
    layout: Layout = "contiguous"
    location: Location | None = None
    exact: Array | None = None  # If `value` is still this array, it needs no rounding to `dtype`.


Stated: TypeAlias = TensorSpec | Source  # An upstream or expected tensor: given, or an expression.
PerOutput: TypeAlias = Mapping[OutputKey | None, Stated]  # The key None stands for "the only output", or for each.


class Expect(NamedTuple):
    output: Mapping[OutputKey | None, Stated] = {}
    grad: Mapping[str, Stated | None] = {}  # None means "receives no gradient".
    error: str | None = None


class Tolerance(NamedTuple):
    rtol: float
    atol: float


class Edges(NamedTuple):
    keep: tuple[str, ...] = ()  # Globs of the inputs that stay as they are.
    skip: tuple[EdgeKind, ...] = ()


class SubjectSpec(NamedTuple):
    """The implementation under audit. A `torch` or `jax` subject with no `target` runs the case's graph."""

    kind: SubjectKind
    target: str | Callable[..., Any] | None = None  # `FILE.py:NAME`, `module:NAME`, an ONNX file, or a live function.
    command: tuple[str, ...] = ()
    formulas: Mapping[str, Source] = {}
    folder: Path = Path()  # Where relative paths in `target`, `command` and `file` start.
    state: Any = None  # Of a live PyTorch function: the modules and parameters that it was seen to read.
    from_option: bool = False  # Named by `--subject`, not by the spec.
    location: Location | None = None
    file: str | None = None  # The one that describes a `framework`.

    @property
    def can(self) -> Abilities:
        return KINDS[self.kind]

    @property
    def names_a_function(self) -> bool:
        return self.can.has_forward and self.target is not None

    @property
    def runs_users_code(self) -> bool:
        return self.can.is_users_code or self.names_a_function

    @property
    def runs_graph(self) -> bool:
        """Whether it is given the case's graph, if there is one."""
        return self.can.runs_graph and self.target is None

    @property
    def needs_graph(self) -> bool:
        return self.can.needs_graph and self.target is None

    @property
    def stands_alone(self) -> bool:
        """Whether it has a forward pass of its own, so that the case needs no graph."""
        return self.can.has_forward and not self.needs_graph


class DtypeArgument(NamedTuple):
    """`{dtype: float32}` among a subject's `args`: each subject turns it into its framework's own dtype."""

    name: str


class Case(NamedTuple):
    file: str
    name: str
    params: Mapping[str, Any] = {}  # This point of the sweep.
    line: int = 0
    places: Mapping[str, Location] = {}  # By key path: "wrt", "expect.grad.x".

    inputs: Mapping[str, TensorSpec | None] = {}
    graph: Source | None = None
    onnx: Path | None = None
    dims: Mapping[str, int] = {}
    test_data: Path | None = None  # A `test_data_set_N` folder of the model.
    outputs: tuple[OutputKey, ...] | None = None
    loss: Source | None = None
    wrt: tuple[str, ...] | None = None
    dtype: str | None = None  # None is float64 for a graph, and its own types for a model.
    wide: tuple[str, ...] = ()  # Globs of the nodes of a model that stay in float32.
    compute: str | None = None  # The coarsest arithmetic inside the subject.
    upstream: Mapping[OutputKey | None, Stated] = {}
    expect: Expect = Expect()
    same_as: Source | Path | None = None  # A second graph, or a second model.

    subject: SubjectSpec | None = None
    reference: SubjectSpec | None = None
    args: Mapping[str, Any] = {}
    init: Mapping[str, Any] = {}
    allow: frozenset[str] = frozenset()
    device: str | None = None
    input_devices: Mapping[str, str] = {}  # Of live tensors that are not on that device, such as `lengths` on the CPU.
    modes: tuple[Mode, ...] = ()

    tolerance: Tolerance | None = None
    step: float | None = None
    edges: Edges | None = None
    order: int = 1
    threads: tuple[int, ...] = ()
    require: Literal["no-mismatch"] | None = None
    xfail: str | None = None
    xfail_is_strict: bool = True  # False when `--dtype` changed what the reason was written about.
    skip: str | None = None
    unsupported: str | None = None  # Why the options leave nothing to audit.
    seed: int = 0

    labels: Mapping[str, str] = {}  # How messages call the inputs that have a dotted path.
    keeps_dtypes: bool = False  # Whether a live module runs in the dtypes that it has.
    remarks: tuple[Finding, ...] = ()  # What became known while the case was made.
    stays_narrow: bool = False  # Whether the subject must not be run in a wider dtype, in which it has crashed.
    strict: bool = False  # Whether a warning fails the case.
    allow_code: bool = False
    max_memory: int | None = None  # Bytes.

    @property
    def real_dtype(self) -> str:
        """The type in which a graph or a subject computes: of a complex `dtype`, that of its parts."""
        return real_dtype(self.dtype or "float64")

    @property
    def constants(self) -> dict[str, Any]:
        """The plain values that its expressions may name."""
        return {**self.params, **({} if self.onnx else self.dims)}

    @property
    def reason_to_skip(self) -> str | None:
        return self.unsupported if self.skip is None else self.skip

    @property
    def second_graph(self) -> Source | None:
        return self.same_as if isinstance(self.same_as, Source) else None

    @property
    def id(self) -> str:
        point = ",".join(f"{name}={spell_value(value)}" for name, value in self.params.items())
        return f"{self.file}::{self.name}[{point}]" if point else f"{self.file}::{self.name}"


def spell_value(value: object) -> str:
    return f"[{','.join(map(spell_value, value))}]" if isinstance(value, list | tuple) else str(value)
