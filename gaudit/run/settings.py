"""Settings that the command, the Python API and the pytest plugin all read from text."""

import os
import shlex

from gaudit.records.case import SubjectSpec
from gaudit.records.errors import GauditError

_YES = ("1", "true", "yes", "on")
_NO = ("", "0", "false", "no", "off")


def code_is_allowed_by_environment() -> bool:
    setting = os.environ.get("GAUDIT_ALLOW_CODE", "").strip().lower()
    if setting not in (*_YES, *_NO):
        raise GauditError(f"GAUDIT_ALLOW_CODE is '{setting}'", hint="set it to 1 or 0")
    return setting in _YES


def subject_named(text: str) -> SubjectSpec:
    """Read `torch`, `jax` or `command:PROGRAM`, where the program may have arguments, quoted as in a shell."""
    match text.partition(":"):
        case ("torch" | "jax" as framework, "", ""):
            return SubjectSpec(framework, from_option=True)
        case ("command", _, program) if program.strip():
            return SubjectSpec("command", command=_command(program), from_option=True)
    raise GauditError(f"the subject '{text}' is not torch, jax or command:PROGRAM")


def _command(program: str) -> tuple[str, ...]:
    if os.path.isfile(program):  # Its path may hold spaces.
        return (program,)
    try:
        first, *rest = shlex.split(program)
    except ValueError:
        raise GauditError(f"the quotes in '{program}' do not match") from None
    return (os.path.expanduser(first), *rest)
