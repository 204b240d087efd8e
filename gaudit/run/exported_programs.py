"""A saved `torch.export` program as a case, at the example inputs that it stores."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gaudit.records.case import Case, SubjectSpec
from gaudit.records.errors import GauditError, Location
from gaudit.records.findings import Finding
from gaudit.records.options import Options
from gaudit.spec.overrides import apply_options

_NOTE = Finding(
    "unchecked",
    "note",
    "an export does not keep hand-written backward passes, so autograd's gradient of the exported operators is audited",
    hint="to audit those passes, give the module itself to gaudit.assert_gradients, or run it under 'gaudit watch'",
)


def is_exported_program(path: Path) -> bool:
    return path.suffix.lower() == ".pt2"


def load_program_cases(path: Path, options: Options) -> Iterator[Case]:
    from gaudit.subjects import check_may_run

    subject = SubjectSpec("torch", path.name, folder=path.parent, location=Location(str(path)))
    check_may_run(subject, Case(file=str(path), name=path.stem, allow_code=options.allow_code))  # It holds pickles.

    from gaudit.subjects.live.cases import cases_of_call
    from gaudit.subjects.nests import Nest
    from gaudit.subjects.on_torch.targets import load_program

    program = load_program(subject)
    if not program.example_inputs:
        hint = f"state the inputs in a spec, with subject: {{torch: {path.name}}}"
        raise GauditError("the program stores no example inputs", subject.location, hint)
    positional, named = program.example_inputs
    (live,) = cases_of_call(program, positional, named, {"dtype": options.dtype} if options.dtype else {})
    if any(isinstance(each, Nest) for each in live.args.values()):
        hint = "load it, and give it with its inputs to gaudit.assert_gradients"
        raise GauditError("the program takes tensors inside lists or dictionaries", subject.location, hint)
    fields: dict[str, Any] = {key: getattr(live, key) for key in ("inputs", "args", "dtype", "device", "keeps_dtypes")}
    fields |= {"subject": subject, "places": {}}
    apply_options(fields, options)
    yield Case(file=str(path), name=path.stem, remarks=(_NOTE,), **fields)
