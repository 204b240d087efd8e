"""What the caller asks of a run. An option beats the spec."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gaudit.records.case import SubjectSpec
from gaudit.records.errors import GauditError


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    keyword: str | None = None
    seed: int | None = None
    dtype: str | None = None
    rtol: float | None = None
    atol: float | None = None
    subject: SubjectSpec | None = None
    allow_code: bool = False
    allow_inconclusive: bool = False
    device: str | None = None
    edges: bool = False
    dims: Mapping[str, int] = field(default_factory=dict)
    inputs: Mapping[str, Path] = field(default_factory=dict)
    wrt: tuple[str, ...] = ()
    repro: Path | None = None
    timeout: float = 300.0
    max_memory: int | None = None
    jobs: int | None = None
    shard: tuple[int, int] | None = None  # (I, N), with I from 1.
    scheduler: str | None = None
    fail_fast: bool = False
    tracebacks: bool = False  # Whether a bug in gaudit is reported with its traceback.


def subject_named(text: str) -> SubjectSpec:
    """Read the value of `--subject`."""
    match text.partition(":"):
        case ("torch" | "jax" as framework, "", ""):
            return SubjectSpec(framework, from_option=True)
        case ("command", _, program) if program.strip():
            return SubjectSpec("command", command=_command(program), from_option=True)
    raise GauditError(f"'{text}' is not torch, jax or command:PROGRAM")


def code_is_allowed_by_environment() -> bool:
    return os.environ.get("GAUDIT_ALLOW_CODE", "").strip().lower() in ("1", "true", "t", "yes", "y", "on")


def _command(program: str) -> tuple[str, ...]:
    if os.path.isfile(program):  # Its path may hold spaces.
        return (program,)
    try:
        first, *rest = shlex.split(program)
    except ValueError:
        raise GauditError(f"the quotes in '{program}' do not match") from None
    return (os.path.expanduser(first), *rest)
