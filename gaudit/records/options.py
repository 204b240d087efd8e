"""What the caller asks of a run. An option beats the spec."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from gaudit.records.case import Case, SubjectSpec
from gaudit.records.errors import Location
from gaudit.records.results import CaseResult


class KnownEntry(NamedTuple):
    glob: str  # Of case names or ids.
    fields: Mapping[str, Any]  # Those of a `Case` that it sets.
    location: Location
    dtypes: tuple[str, ...] = ()  # It holds only in these, if there are any...
    edges: bool | None = None  # ...and only with or without edges, if this is set.


class Known(NamedTuple):
    """The file that `--known` names."""

    path: Path
    entries: tuple[KnownEntry, ...]
    matching: Callable[[Case | CaseResult], list[int]]  # The positions of the entries whose globs match.


class Options(NamedTuple):
    keyword: tuple[str, ...] = ()
    library: bool = False
    seed: int | None = None
    dtype: str | None = None
    compute: str | None = None
    rtol: float | None = None
    atol: float | None = None
    subject: SubjectSpec | None = None
    allow_code: bool = False
    allow_inconclusive: bool = False
    strict: bool = False
    known: Known | None = None
    device: str | None = None
    edges: bool = False
    dims: Mapping[str, int] = {}
    inputs: Mapping[str, Path] = {}
    wrt: tuple[str, ...] = ()
    wide: tuple[str, ...] = ()
    same_as: Path | None = None
    repro: Path | None = None
    timeout: float = 300.0
    max_memory: int | None = None
    jobs: int | None = None
    shard: tuple[int, int] | None = None  # (I, N), with I from 1.
    scheduler: str | None = None
    fail_fast: bool = False
    write_known: Path | None = None
    calls: int | None = None
    save: Path | None = None
    steps: int = 2
    tracebacks: bool = False  # Whether a bug in gaudit is reported with its traceback.
