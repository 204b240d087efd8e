"""The implementations under audit, a file or a folder for each kind, behind one small protocol."""

from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import TypeAlias

from gaudit.problems.recording import Recording
from gaudit.records.calls import CallList
from gaudit.records.case import Case, SubjectSpec
from gaudit.records.dtypes import Array
from gaudit.records.errors import GauditError, NotInstalled
from gaudit.subjects.protocol import Subject

# Runs the case's graph, model or reference at these inputs. The recording has the audited outputs alone.
Forward: TypeAlias = Callable[[Mapping[str, Array]], Recording]


def open_subject(spec: SubjectSpec, case: Case, calls: CallList | None, forward: Forward | None) -> Subject:
    """Return the subject that `spec` names. Each kind is imported on first use, as the frameworks take seconds."""
    check_may_run(spec, case)
    match spec.kind:
        case "torch":
            from gaudit.subjects.on_torch.subject import TorchSubject

            return TorchSubject(spec, case, calls)
        case "jax":
            from gaudit.subjects.on_jax.subject import JaxSubject

            return JaxSubject(spec, case, calls)
        case "framework":
            from gaudit.subjects.framework.subject import FrameworkSubject

            return FrameworkSubject(spec, case, calls)
        case "numpy":
            from gaudit.subjects.on_numpy import NumpySubject

            return NumpySubject(spec, case)
        case "formula":
            from gaudit.subjects.on_engine.formula import FormulaSubject

            return FormulaSubject(spec, case, forward)
        case "onnx":
            from gaudit.subjects.on_engine.gradient_graph import GradientGraphSubject

            return GradientGraphSubject(spec, case, forward)
        case "command":
            from gaudit.subjects.command.subject import CommandSubject

            return CommandSubject(spec, case, calls)


def check_may_run(spec: SubjectSpec, case: Case) -> None:
    if spec.runs_users_code and not case.allow_code:
        hint = "if you trust that code, pass --allow-code or set GAUDIT_ALLOW_CODE=1"
        raise GauditError(f"this case runs {_code_named(spec)}, which needs --allow-code", spec.location, hint)
    if spec.can.library and find_spec(spec.kind) is None:
        hint = f"install it with: pip install {spec.kind}"
        raise NotInstalled(f"this case needs {spec.can.library}, which is not installed", spec.location, hint)


def _code_named(spec: SubjectSpec) -> str:
    if spec.command:
        return f"the program '{' '.join(spec.command)}'"
    return f"the Python code '{getattr(spec.target, '__name__', spec.target or spec.file)}'"
